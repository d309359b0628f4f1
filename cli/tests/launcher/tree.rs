//! Jobs whose hosts start each other. Seven hosts and a width of two give three levels:
//!
//! ```text
//! launcher ─┬─ h1 ─┬─ h2 ── h3
//!           │      └─ h4
//!           └─ h5 ─┬─ h6
//!                  └─ h7
//! ```

use rustix::process::{Pid, Signal, kill_process};

use crate::{Outcome, Run, wait_until};

/// A mock of ssh, which notes who calls whom. A host that `$WALLED` names can log in nowhere, and one that `$MUTE`
/// names never answers.
const TREE: &str = r#"
printf '%s\n' '#!/bin/bash' 'host=${@: -2:1}; echo "${WHERE-.}>$host" >>calls; echo $$ >$host.pid' \
    '[ "${WHERE-.}" != "$WALLED" ] || { echo Permission denied >&2; exit 255; }' \
    'echo Warning: a new host >&2; [ $host != "$MUTE" ] || exec sleep 1000' \
    'exec env -i PATH=/usr/bin:/bin WHERE=$host sh -c "exec ${!#}"' >ssh
chmod +x ssh
export WEFT_SSH=./ssh WEFT_LAUNCH_WIDTH=2
set -- "$WEFT" run -H h1,h2,h3,h4,h5,h6,h7
"#;

/// `"$@"` in `line` is the launcher with its hosts.
fn start(line: &str, script: &str) -> Run {
    Run::shell(&[TREE, line].concat(), script)
}

fn job(options: &str, script: &str) -> Run {
    start(&format!(r#"exec "$@" {options} bash -c "$RANK""#), script)
}

fn calls(line: &str) -> Outcome {
    start(&format!("{line} true </dev/null && sort calls | paste -sd' '"), "").finish()
}

#[test]
fn hosts_start_each_other_unless_the_width_is_unlimited() {
    assert_eq!(calls(r#""$@""#).lines(), [".>h1 .>h5 h1>h2 h1>h4 h2>h3 h5>h6 h5>h7"]);
    for line in [
        r#"WEFT_LAUNCH_WIDTH=unlimited "$@""#,
        r#""$@" -branch-count -1"#,
        r#""$@" --mca plm_rsh_no_tree_spawn 1"#,
    ] {
        assert_eq!(calls(line).lines(), [".>h1 .>h2 .>h3 .>h4 .>h5 .>h6 .>h7"], "{line}");
    }
}

#[test]
fn host_logs_in_only_to_hosts_of_its_own_user() {
    let line = r#"printf '%s\n' 'h1 user=alice' h2 'h3 user=bob' alice@h4 h5 >hosts
        WEFT_LAUNCH_WIDTH=1 "$WEFT" run -f hosts"#;
    assert_eq!(calls(line).lines(), [".>alice@h1 .>bob@h3 .>h2 alice@h1>alice@h4 h2>h5"]);
}

#[test]
fn host_that_cannot_log_in_to_another_is_one_message_with_the_way_out() {
    let outcome = start(r#"WALLED=h2 "$@" sleep 100"#, "").finish();
    outcome.assert_failed(1, "cannot run the job on h3: ./ssh failed on");
    outcome.assert_failed(1, "(Permission denied)");
    outcome.assert_failed(1, "WEFT_LAUNCH_WIDTH=unlimited");
}

#[test]
fn input_reaches_its_readers_and_all_output_returns() {
    let line = r#"seq 50000 >data; "$@" -n 14 --map-by node -stdin 2,6,9 -l bash -c "$RANK" <data >all
        grep -c . all; sed -n 's/^\[9\] //p' all | cmp - data; grep -c '^\[6\]' all"#;
    let outcome = start(line, "if [ $PMI_RANK = 6 ]; then head -n 5; else cat; fi").finish();
    assert_eq!(outcome.lines(), ["100005", "5"]);
}

#[test]
fn failure_at_a_leaf_and_the_time_limit_end_all_hosts() {
    job("", "[ $WHERE != h3 ] || exit 5; exec sleep 100").finish().assert_failed(5, "rank 2 on");
    job("--timeout 0.2", "exec sleep 100").finish().assert_failed(124, "time limit");
}

#[test]
fn signals_reach_every_rank_once() {
    let run = job(
        "",
        "trap 'echo got it' USR1; trap 'echo bye; exit' TERM; echo ready; while :; do sleep 100 & wait; done 2>&-",
    );
    run.await_lines("out", 7);
    run.signal(Signal::USR1);
    run.await_lines("out", 14);
    run.signal(Signal::TERM);
    let outcome = run.finish();
    outcome.assert_failed(143, "SIGTERM");
    assert_eq!(["got it", "bye"].map(|word| outcome.out.matches(word).count()), [7, 7]);
}

#[test]
fn loss_of_a_relay_or_of_the_launcher_leaves_nothing() {
    for victim in ["h2", "launcher"] {
        let run = job("", "echo ready; exec sleep 100");
        run.await_lines("out", 7);
        let pid = run.text(&format!("{victim}.pid")).trim().parse().ok().and_then(Pid::from_raw);
        kill_process(pid.unwrap_or(Pid::from_child(&run.child)), Signal::KILL).unwrap();
        wait_until("no process to be left", || run.processes().is_empty());
        if pid.is_some() {
            let outcome = run.finish();
            outcome.assert_failed(1, "on h2: the `weft proxy` process was lost (signal: 9");
            outcome.assert_failed(1, "the way to 1 more of the job's hosts");
        }
    }
}

#[test]
fn login_that_hangs_below_a_relay_ends_with_the_launcher() {
    let run = start(r#"MUTE=h3 exec "$@" sh -c 'echo ready; exec sleep 100'"#, "");
    run.await_lines("out", 6);
    run.await_lines("h3.pid", 1);
    run.signal(Signal::KILL);
    wait_until("no process to be left", || run.processes().is_empty());
}

/// That is how a program with MPICH's own library exchanges addresses.
#[test]
fn key_with_no_host_is_found_on_every_host() {
    let script = "init; pmi put key=k$PMI_RANK value=$WHERE; pmi barrier_in
                  pmi get key=k$(((PMI_RANK + 4) % 7)); echo $WHERE:${reply##*=}; pmi finalize";
    assert_eq!(
        job("", script).finish().lines(),
        ["h1:h5", "h2:h6", "h3:h7", "h4:h1", "h5:h2", "h6:h3", "h7:h4"]
    );
}

/// h7 waits for an answer from h1's relay when that is killed.
#[test]
fn loss_of_a_sibling_with_a_lookup_open_is_one_message() {
    let script = r#"init; pmi put key=k scope=host value=v; pmi barrier_in
        if [ $WHERE = h7 ]; then
            pmi get key=k host=1; kill -STOP $(<h1.pid)
            echo cmd=get key=k host=2 >&$PMI_FD; pmi get_appnum; kill -KILL $(<h1.pid)
            read -r reply <&$PMI_FD && echo $reply >&2
        fi
        exec sleep 100"#;
    let run = job("", script);
    wait_until("no process to be left", || {
        !run.text("err").is_empty() && run.processes().is_empty()
    });
    run.finish().assert_failed(1, "on h1: the `weft proxy` process was lost");
}

#[test]
fn value_is_fetched_from_a_host_whose_ranks_have_ended() {
    let script = r#"init; [ $WHERE != h3 ] || pmi put key=k scope=host value=kept; pmi barrier_in
        if [ $WHERE = h7 ]; then
            for host in h{1..6}; do await $host.rank; while kill -0 $(<$host.rank) 2>&-; do sleep 0.01; done; done
            for host in 2 3; do pmi get key=k host=$host; echo ${reply##* }; done
        fi
        pmi finalize; echo $$ >$WHERE.new; mv $WHERE.new $WHERE.rank"#;
    assert_eq!(job("", script).finish().lines(), ["msg=no_such_key", "value=kept"]);
}
