#!/bin/bash
# Runs a command on the head of a throw-away cluster that has real SLURM and real sshd.
#
#   cluster.sh NODES COMMAND...
#   cluster.sh 2 srun -N2 -n4 --mpi=pmix ./program
#
# The hosts are `head` and node1, node2 and so on, each of which claims 16 CPUs. They have their own
# names, networks and /dev/shm, and share all other files. Plain `ssh node1` logs in. Nothing routes
# outside, and all of it ends with the command. It needs root. With CLUSTER_IPV6=1 the network has
# only IPv6, and node1 is fd77::1.
#
# The exit status is the command's, or 125 if the cluster did not come up.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [[ -n ${CLUSTER_IPV6:-} ]]; then
    readonly NETWORK=fd77:: PREFIX_BITS=64 FAMILIES=CommunicationParameters=EnableIPv6,DisableIPv4
else
    readonly NETWORK=10.77.0. PREFIX_BITS=24 FAMILIES=
fi

if (($$ != 1)); then
    declare -a as_root=()
    ((EUID == 0)) || as_root=(sudo --preserve-env "PATH=$PATH")
    # `unshare` ignores SIGTERM, so it is killed when this script goes.
    "${as_root[@]}" setpriv --pdeathsig KILL env --default-signal=INT,QUIT \
        unshare --pid --kill-child --mount-proc --net --uts --ipc "$0" "$@" <&0 &
    wait $!
    exit
fi

declare -ri nodes=$1
shift
readonly state=/run/cluster

fail() {
    tail -n 20 "$state"/*.log >&2 || true
    echo "cluster: $*" >&2
    exit 125
}
trap 'fail "failed at line $LINENO"' ERR

await() {
    local -ri deadline=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.1
    done
}

configure_slurm() {
    cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=/dev/shm/slurmd.pid
SlurmdSpoolDir=/dev/shm
TmpFS=/dev/shm
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
KillWait=2
$FAMILIES
NodeName=node[1-$nodes] CPUs=16
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
    # Unlike the second version, this one does without systemd.
    echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
    mungekey --create --keyfile="$state/munge.key"
}

# One key serves the hosts and the user. The login is chatty, as on real clusters.
configure_ssh() {
    mkdir /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f "$state/key"
    echo "* $(<"$state/key.pub")" >"$state/known_hosts"
    printf '%s\n' "HostKey $state/key" "AuthorizedKeysFile $state/key.pub" 'StrictModes no' 'UsePAM no' \
        'PasswordAuthentication no' 'KbdInteractiveAuthentication no' 'AllowUsers root' 'PidFile none' \
        "SetEnv HOME=$state" "ForceCommand printf 'Welcome'; eval \"\$SSH_ORIGINAL_COMMAND\"" >"$state/sshd_config"
    printf '%s\n' "IdentityFile $state/key" "UserKnownHostsFile $state/known_hosts" >"$state/ssh_config"
    mount --bind "$state/ssh_config" /etc/ssh/ssh_config
}

start_node() {
    local -r node=node$1
    ip netns add "$node"
    ip link add "to-$node" up master eth0 type veth peer eth0 netns "$node"
    ip -n "$node" address add "$NETWORK$1/$PREFIX_BITS" dev eth0 ${FAMILIES:+nodad}
    ip -n "$node" link set eth0 up
    ip -n "$node" link set lo up
    # shellcheck disable=SC2016 # the node's shell expands it
    ip netns exec "$node" unshare --uts --ipc sh -ec '
        hostname "$1"
        mount -t tmpfs none /dev/shm
        mount -t tmpfs none /sys/fs/cgroup
        /usr/sbin/sshd -e -f "$2/sshd_config"
        exec slurmd -D' sh "$node" "$state" &>"$state/$node.log" &
}

is_idle() { [[ $(sinfo --noheader --format='%D %t') == "$nodes idle" ]]; }

unset "${!SLURM_@}"
export SLURM_CONF=$state/slurm.conf
mount -t tmpfs -o exec none /run
mount -t tmpfs none /dev/shm
mkdir "$state"
hostname head
printf '%s\n' '127.0.0.1 localhost' "${NETWORK}254 head" "${NETWORK}200 unplugged" >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts
ip link set lo up
ip link add eth0 up type bridge
ip address add "${NETWORK}254/$PREFIX_BITS" dev eth0 ${FAMILIES:+nodad}
configure_slurm
configure_ssh

munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" &>"$state/munged.log" &
await munge --no-input --socket="$state/munge.socket"
for ((number = 1; number <= nodes; number++)); do echo "$NETWORK$number node$number" >>"$state/hosts"; done
slurmctld -D &>"$state/slurmctld.log" &
await scontrol show partition
for ((number = 1; number <= nodes; number++)); do start_node "$number"; done
await is_idle

trap - ERR
# It stays process 1, which reaps the orphans.
"$@" && exit
