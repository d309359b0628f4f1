//! The trees of the launcher and of the monitor, in MPI jobs on hosts that are network namespaces.

use std::time::Duration;

use weft_cluster_tests::{Abi, Job, Launcher, Outcome, compile, prefix, repository};

/// The hosts are behind a router. On one switch they would overflow the kernel's table of neighbours, which all
/// namespaces share.
const WIRING: &str = "routed eth0 1
    for ((h = 0; h < hosts; h++)); do ip -n h$h route add default via 10.1.$((h + 1)).254; done";

/// What a script can do with a job of `commanded.c`, which has `$PPN` ranks on each host.
const FUNCTIONS: &str = r#"
cd /run; mkfifo in out; ulimit -n 1024
start() {
    ranks=$((HOSTS * PPN))
    "$BIN/mpiexec" $OPTIONS -hosts "$(seq -s, -f 'h%.0f' 0 $((HOSTS - 1)))" -ppn $PPN -n $ranks \
        sh -c 'echo $$ >rank-$PMI_RANK; exec "$0" "$@"' "$PROGRAM" "$@" <in >out &
    launcher=$!
    exec 3>in 4<out
    order reduce
}
order() { echo $1 >&3; read -r line <&4; [ "$line" = "sum $((ranks * (ranks - 1) / 2))" ]; }

# Asks on the host $1 until the report, with its times left out, is the other arguments.
await_status() {
    for _ in $(seq 30); do
        ip netns exec $1 "$BIN/weft" status | sed -nE 's/ for [0-9].*//; s/^  (rank)/\1/p' | sort >report
        printf '%s\n' "${@:2}" | sort | cmp -s - report && return
        sleep 0.2
    done
    cat report >&2; false
}
await_rest() { await_status $1 'rank 0 on h0: outside MPI' "ranks 1-$((ranks - 1)) on $((HOSTS - 1)) hosts: in MPI_Bcast"; }

# Prints the descriptors and bytes of the launcher, of rank 0 and of h0's relay. Of the last two, only TCP's payload counts.
count() {
    echo $(ls /proc/$launcher/fd | wc -l) $(awk '/^[rw]char/ { n += $2 } END { print n }' /proc/$launcher/io)
    for pid in $(cat rank-0 login-h0); do
        ls /proc/$pid/fd | wc -l
        ss -N h0 -tinpO | grep pid=$pid, | grep -oE 'bytes_(acked|received):[0-9]+' | awk -F: '{ n += $2 } END { print n + 0 }'
    done
}

# Prints the job's exit code, and waits until none of its processes is left.
await_end() {
    wait $launcher && echo exit 0 || echo exit $?
    exec 3>&- 4<&-
    while pgrep 'weft|command' >/dev/null; do sleep 0.1; done
}
"#;

fn on_hosts(hosts: usize, ranks_per_host: usize, script: &str) -> Job {
    let rig = Job::new(repository().join("cluster-tests/hosts.sh")).launcher(Launcher::Alone);
    rig.args([&hosts.to_string(), WIRING, "bash", "-ec", &format!("{FUNCTIONS}{script}")])
        .without("UCX_NET_DEVICES")
        .env("HOSTS_LOGIN", "1")
        .env("HOSTS", hosts.to_string())
        .env("PPN", ranks_per_host.to_string())
        .env("BIN", prefix().join("bin"))
        .env("PROGRAM", compile("commanded", Abi::Standard))
        .limit(Duration::from_secs(600))
}

/// Asserts the jobs' exit codes, and that each line of their standard error has its part of `messages`.
#[track_caller]
fn assert_ends(outcome: &Outcome, codes: &str, messages: &[&str]) {
    assert_eq!(outcome.assert_success().stdout, codes, "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), messages.len(), "{outcome}");
    for (line, part) in outcome.stderr.lines().zip(messages) {
        assert!(line.contains(part), "{part}: {outcome}");
    }
}

/// With a width of 2, h1 is above h2 and h3, and h4 above h5 and h6. Rank 2 is the first of h1.
#[test]
fn monitor_passes_by_a_suspended_inner_rank_and_replaces_dead_ones() {
    let script = r#"WEFT_MONITOR_WIDTH=2 WEFT_GRACE=unlimited start survive
        kill -STOP $(<rank-2)
        for host in h0 h3; do
            await_status $host 'rank 0 on h0: outside MPI' 'ranks 1, 3-13 on 7 hosts: in MPI_Bcast' \
                'rank 2: no answer: suspended, or not between MPI_Init and MPI_Finalize'
        done
        kill -KILL $(<rank-2) $(<rank-3)
        await_status h6 'ranks 0-1, 4-13 on 6 hosts: outside MPI' 'ranks 2-3: lost'
        kill -KILL $(<rank-0) $(<rank-1)
        await_status h3 'ranks 4-13 on 5 hosts: outside MPI' 'ranks 0-3: lost'
        kill -KILL $(cat rank-{4..13}); await_end"#;
    assert_ends(&on_hosts(7, 2, script).run(), "exit 137\n", &["SIGKILL"; 14]);
}

/// The detour to rank 3 needs an address from the suspended proxy. The second query needs other addresses after that.
#[test]
fn lookup_on_a_suspended_host_holds_up_no_later_one() {
    let script = r#"WEFT_MONITOR_WIDTH=2 start
        kill -STOP $(cat login-h1 rank-{2,3})
        for query in first second; do
            await_status h0 'rank 0 on h0: outside MPI' 'ranks 1, 4-13 on 6 hosts: in MPI_Bcast' \
                'ranks 2-3: no answer: suspended, or not between MPI_Init and MPI_Finalize'
        done
        kill -CONT $(cat login-h1 rank-{2,3})
        order allreduce; exec 3>&-; await_end"#;
    assert_ends(&on_hosts(7, 2, script).run(), "exit 0\n", &[]);
}

/// Rank 0's monitor gets the addresses for its detours from the proxy that is asking it. A job that has not got
/// far enough by its time limit is run again with a longer one.
#[test]
fn report_at_the_time_limit_passes_by_a_suspended_rank() {
    let script = r#"for ((limit = 5; ; limit *= 2)); do
            SECONDS=0
            WEFT_MONITOR_WIDTH=2 OPTIONS="--timeout $limit" start 2>report && kill -STOP $(<rank-2) &&
                ((SECONDS < limit - 1)) && break
            await_end >/dev/null
        done
        await_end; cat report >&2"#;
    let outcome = on_hosts(7, 2, script).run();
    assert_eq!(outcome.assert_success().stdout, "exit 124\n", "{outcome}");
    outcome.assert_stderr_has(&["ranks 1, 3-13 on 7 hosts: in MPI_Bcast", "rank 2: no answer"]);
}

/// Ranks that cannot all reach each other have no barrier but the one through the monitor's tree.
#[test]
fn job_with_a_broken_connection_finalizes_through_a_narrow_tree() {
    let script = r#"WEFT_MONITOR_WIDTH=2 $BIN/mpiexec -hosts h0,h1,h2,h3,h4,h5,h6 -ppn 2 -n 14 "$PROGRAM" cannot_connect awaited"#;
    let outcome = on_hosts(7, 2, script).env("PROGRAM", compile("losses", Abi::Standard)).run();
    assert_eq!(outcome.assert_success().stdout.matches("finalized").count(), 14, "{outcome}");
}

/// With a width of 3, the launcher's children are the relays of h0, h2 and h4. In the second job h0 and h4 have no route
/// to each other, and what h2 sends to h4 vanishes. Each prints the values that the hosts fetch, and h4's connections.
#[test]
fn lookups_go_straight_to_a_sibling_or_else_through_the_launcher() {
    let script = r#"cat >rank <<'END'
            pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
            pmi init pmi_version=1 pmi_subversion=1
            for round in a b; do
                pmi put key=k scope=host value=$round$PMI_RANK; pmi barrier_in
                for host in {0..5}; do pmi get key=k host=$host; values+=${reply##*=}; done
                pmi barrier_in
            done
            [ $PMI_RANK != 4 ] || ss -Htn state established | wc -l >connections
            pmi barrier_in; echo $values; pmi finalize
END
        run() { WEFT_LAUNCH_WIDTH=3 $BIN/mpiexec -hosts h0,h1,h2,h3,h4,h5 -n 6 bash rank </dev/null | uniq; cat connections; }
        run
        ip -n h0 route add prohibit 10.1.5.1; ip -n h4 route add prohibit 10.1.1.1
        ip rule add from 10.1.3.1 to 10.1.5.1 blackhole
        run"#;
    let values = "a0a1a2a3a4a5b0b1b2b3b4b5";
    assert_ends(&on_hosts(6, 1, script).run(), &format!("{values}\n4\n{values}\n0\n"), &[]);
}

/// What a process holds after a step of a job, and what it has sent and received in that step.
#[derive(Clone, Copy, Debug)]
struct Cost {
    descriptors: usize,
    bytes: usize,
}

/// The costs at the launcher, at rank 0 and at h0's relay of three steps: the start with a broadcast and a reduction,
/// one `weft status`, and the first allreduce. The launcher's tree is narrow, so that its subtrees are as large as they
/// are by default in a job of eight times the hosts.
fn costs_on(hosts: usize) -> [[Cost; 3]; 3] {
    let script = "echo 0 0 0 0 0 0; WEFT_LAUNCH_WIDTH=8 start threaded; count
        await_rest h0; count; ip netns exec h0 $BIN/weft status >/dev/null; count
        count; order allreduce; count
        exec 3>&-; await_end";
    let outcome = on_hosts(hosts, 1, script).run();
    assert_eq!(outcome.assert_success().stderr, "");
    let counts = outcome.stdout.strip_suffix("exit 0\n").unwrap().split_whitespace();
    let counts = Vec::from_iter(counts.map(|it| it.parse::<usize>().unwrap()));
    let costs = [0, 12, 24].map(|step| {
        let cost = |at: usize| Cost {
            descriptors: counts[at + 6],
            bytes: counts[at + 7] - counts[at + 1],
        };
        [cost(step), cost(step + 2), cost(step + 4)]
    });
    for (step, [launcher, root, relay]) in ["start", "status", "allreduce"].iter().zip(costs) {
        println!(
            "{hosts} hosts, {step}: the launcher {launcher:?}, rank 0 {root:?}, the relay {relay:?}"
        );
    }
    costs
}

#[test]
#[ignore = "`make test-many-hosts` runs it"]
fn descriptors_and_bytes_stay_bounded_from_100_hosts_to_200() {
    let [few, many] = [100, 200].map(costs_on);
    // Rank 0 has more peers in a collective, as the logarithm grows.
    for ([launcher, root, _], [larger_launcher, larger_root, _]) in few.into_iter().zip(many) {
        assert_eq!(larger_launcher.descriptors, launcher.descriptors);
        assert!(larger_root.descriptors < root.descriptors * 4 / 3);
        assert!(larger_root.bytes < root.bytes * 3 / 2);
    }
    let per_host = |step: usize| many[step][0].bytes.saturating_sub(few[step][0].bytes) / 100;
    assert!(per_host(0) < 100 && per_host(1) < 10);
    // In an allreduce each host has peers in other subtrees. Ten of their addresses would exceed this.
    assert!(few[2][0].bytes.max(many[2][0].bytes) < 2000);
    // A relay carries addresses for its own 25 hosts: each has 8 peers, and gives and takes less than 400 bytes.
    assert!((1..25 * 8 * 2 * 400).contains(&many[2][2].bytes));
}

/// Rank 13 is above 11 other hosts in the monitor's tree, and h4 above 3 in the launcher's. h38 is an inner node of both.
#[test]
#[ignore = "`make test-many-hosts` runs it"]
fn job_on_200_hosts_loses_an_inner_node_of_either_tree_and_ends_with_one_message() {
    let script = "for victims in rank-13 login-h4 'login-h38 rank-38'; do
        start; await_rest h199; kill -KILL $(cat $victims); await_end
    done";
    let messages = [
        "rank 13 on h13 was killed by signal 9",
        "on h4: the `weft proxy` process was lost (signal: 9 (SIGKILL)), and with it the way to 3 more",
        "on h38: the `weft proxy` process was lost",
    ];
    assert_ends(&on_hosts(200, 1, script).run(), "exit 137\nexit 1\nexit 1\n", &messages);
}

#[test]
#[ignore = "`make test-many-hosts` runs it"]
fn deadlock_on_200_hosts_is_one_short_report() {
    let outcome = on_hosts(200, 1, "start; echo deadlock >&3; await_end").run();
    assert_eq!(outcome.assert_success().stdout, "exit 1\n", "{outcome}");
    outcome.assert_stderr_has(&[
        "rank 15 -> 184 more -> rank 0",
        "ranks 16-199 on 184 hosts: in MPI_Recv",
    ]);
    assert_eq!(outcome.stderr.lines().count(), 19, "{outcome}");
}
