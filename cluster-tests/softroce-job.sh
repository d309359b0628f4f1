#!/bin/bash
# Runs one job across the guests of softroce.sh. Both guests run this same line:
#
#   softroce-job.sh NAME SECONDS RANKS COMMAND...
#
# The job leaves NAME.stdout, NAME.stderr and NAME.status in $SHARE. Before it starts, a UDP
# datagram to port 9 puts NAME in the capture. The guests have no ssh, so Hydra prints the
# command of each host's proxy, and each guest runs its own, with its errors in NAME.proxy-N.
set -euo pipefail

readonly name=$1 files=$SHARE/$1
declare -ri seconds=$2 ranks=$3
shift 3

run_proxy() {
    local -ri host=$1
    local -a lines proxy
    until mapfile -t lines <"$files.stdout" && [[ ${lines[2]:-} == HYDRA_LAUNCH_END ]]; do
        [[ ! -e $files.status ]] || return 1
        sleep 0.1
    done 2>/dev/null
    read -ra proxy <<<"${lines[host]#HYDRA_LAUNCH:}"
    timeout -k 5 "$seconds" "${proxy[@]}" 2>"$files.proxy-$host"
}

run_hydra() {
    local -i status=0
    timeout -k 5 "$seconds" mpiexec.hydra -launcher manual -hosts guest-a,guest-b -n "$ranks" "$@" \
        >"$files.stdout" 2>"$files.stderr" || status=$?
    echo "$status" >"$files.status"
    return "$status"
}

if [[ $HOSTNAME == guest-a ]]; then
    printf %s "$name" >"/dev/udp/$PEER/9"
    # If there is a second cable, its capture gets the name too.
    [[ ! -e /sys/class/infiniband/rxe1 ]] || printf %s "$name" >/dev/udp/198.51.100.2/9
    run_hydra "$@" &
    run_proxy 0 || true # Hydra's status is the job's.
    wait $!
else
    run_proxy 1 || true
    until [[ -s $files.status ]]; do sleep 0.1; done
    exit "$(<"$files.status")"
fi
