#!/bin/bash
# Runs a job of one rank on each of several pretended hosts, which are network namespaces.
#
#   hosts.sh HOSTS SET-UP COMMAND...
#
# The hosts are h0, h1 and so on. SET-UP is a line of shell that wires them, with:
#
#   network NAME NUMBER [TYPE]   gives each host the interface NAME, with the address 10.NUMBER.0.x.
#                                It is a veth on a common switch, or with TYPE `bridge`, a bridge over one
#   decoy NAME NUMBER TYPE       the same, but it leads nowhere
#   ipv6 network ...             the same with only IPv6, and the address fd00:NUMBER::x
#   routed NAME NUMBER           as `network`, but host x is on the subnet 10.NUMBER.x.0, behind a router.
#                                Only packets from NAME's own address take that route
#   pretend FILE TEXT            puts a file in /sys/class on every host, as a driver would
#
# With HOSTS_LOGIN=1, COMMAND runs just once, on none of the hosts, and WEFT_SSH names a mock of ssh that logs in to them.
# The mock leaves its process id in /run/login-HOST. No other processes are then visible, and all end with COMMAND.
#
# All of it lives in namespaces of its own, and so needs no root and reaches no real network.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ -z ${INSIDE_HOSTS:-} ]]; then
    INSIDE_HOSTS=1 exec unshare --map-root-user --net --mount ${HOSTS_LOGIN:+--pid --kill-child --mount-proc} "$0" "$@"
fi
declare -ri hosts=$1
readonly set_up=$2
shift 2

raise() {
    local -r host=$1 name=$2 number=$3
    if [[ -n ${is_ipv6:-} ]]; then
        ip -n "h$host" address add "fd00:$number::$((host + 1))/64" dev "$name" nodad
    else
        ip -n "h$host" address add "10.$number.0.$((host + 1))/24" dev "$name"
    fi
    ip -n "h$host" link set "$name" up
}

ipv6() { is_ipv6=1 "$@"; }

network() {
    local -r name=$1 number=$2 type=${3:-veth}
    ip link add "switch$number" up type bridge
    for ((host = 0; host < hosts; host++)); do
        local port=$name
        [[ $type == veth ]] || port=port$number
        ip link add "h$host-$number" up master "switch$number" type veth peer "$port" netns "h$host"
        if [[ $type == bridge ]]; then
            ip -n "h$host" link add "$name" type bridge
            ip -n "h$host" link set "$port" up master "$name"
        fi
        raise "$host" "$name" "$number"
    done
}

decoy() {
    network "$@"
    for ((host = 0; host < hosts; host++)); do ip link set "h$host-$2" nomaster; done
}

routed() {
    local -r name=$1 number=$2
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for ((host = 0; host < hosts; host++)); do
        local subnet=10.$number.$((host + 1))
        ip link add "h$host-$number" up type veth peer "$name" netns "h$host"
        ip address add "$subnet.254/24" dev "h$host-$number"
        ip -n "h$host" -batch - <<EOF
address add $subnet.1/24 dev $name
link set $name up
route add default via $subnet.254 table $((100 + number))
rule add from $subnet.1 table $((100 + number))
EOF
    done
}

pretend() {
    mkdir -p "/run/class/${1%/*}"
    echo "$2" >"/run/class/$1"
}

mount -t tmpfs none /run
ip link set lo up
names=()
for ((host = 0; host < hosts; host++)); do
    ip netns add "h$host"
    ip -n "h$host" link set lo up
    names+=("127.0.0.$((host + 1))")
done
eval "$set_up"

# An interface runs a moment after it is set up.
for ((host = 0; host < hosts; host++)); do
    while ip -n "h$host" -brief link | grep -v '^lo ' | grep -qv ' UP '; do sleep 0.05; done
done

if [[ -n ${HOSTS_LOGIN:-} ]]; then
    cat >/run/ssh <<'SSH'
#!/bin/bash
host=${*: -2:1}
echo $$ >"/run/login-$host"
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; exec ${!#}"
SSH
    chmod +x /run/ssh
    # The script stays process 1, which reaps the orphans.
    WEFT_SSH=/run/ssh "$@" && exit
    exit
fi

# The pretended classes replace the real ones.
cat >/run/enter <<'ENTER'
hostname "h$PMI_RANK"
if [ -d /run/class ]; then
    # The links in the real class `net` are relative, and so still lead to the devices.
    own=/run/class-$PMI_RANK
    cp -a /run/class "$own" && mkdir "$own/net" && cp -P /sys/class/net/* "$own/net" &&
        mount --bind "$own" /sys/class || exit
fi
exec "$@"
ENTER
# shellcheck disable=SC2016 # each rank's shell expands it
enter='exec ip netns exec "h$PMI_RANK" unshare --uts sh /run/enter "$@"'
exec mpiexec.hydra -launcher fork -localhost 127.0.0.1 -hosts "$(IFS=,; echo "${names[*]}")" -n "$hosts" \
    sh -c "$enter" sh "$@"
