//! Failures and signals.

use std::fs;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use weft_topology::host_name;

use crate::{Run, job, wait_until};

/// A job of three in which rank 1 does `deed` while the others wait for good.
fn rank_one_does(deed: &str) -> crate::Outcome {
    job(3, &format!("if [ $PMI_RANK = 1 ]; then {deed}; else exec sleep 100; fi"))
}

#[test]
fn failure_names_the_rank_and_gives_the_exit_code() {
    for (deed, code, what) in [
        ("exit 3", 3, "exited with code 3"),
        ("ulimit -c 0; kill -SEGV $$", 139, "was killed by signal 11 (SIGSEGV)"),
        ("init; pmi abort exitcode=42", 42, "aborted the job with code 42"),
        ("echo cmd=abort exitcode=512 >&$PMI_FD; exit 9", 1, "aborted the job with code 512"),
        ("init; pmi abort exitcode=0", 0, "aborted the job with code 0"),
        ("init", 1, "left without calling MPI_Finalize"),
        ("init; exec {PMI_FD}>&-; exec sleep 100", 1, "left without calling MPI_Finalize"),
        ("echo hello >&$PMI_FD", 1, "broke the PMI-1 protocol"),
    ] {
        let message = format!("weft: rank 1 on {} {what}", host_name());
        rank_one_does(deed).assert_failed(code, &message);
    }
}

#[test]
fn report_follows_the_ranks_last_words_on_a_line_of_its_own() {
    let outcome = rank_one_does("printf 'no input file' >&2; exit 1");
    assert!(outcome.err.starts_with("no input file\nweft: rank 1"), "{}", outcome.err);
}

#[test]
fn clean_exit_ends_nobody() {
    let script = r#"init; pmi finalize
                    if [ $PMI_RANK = 0 ]; then sleep 0.5; echo still here; fi"#;
    assert_eq!(job(3, script).lines(), ["still here"]);
}

#[test]
fn failure_ends_ranks_that_ignore_signals_and_all_that_they_started() {
    let script = "trap '' TERM; setsid sleep 100 & (sleep 100 &)
                  if [ $PMI_RANK = 0 ]; then touch ready; sleep 100; else await ready; exit 5; fi";
    job(2, script).assert_failed(5, "rank 1");
}

#[test]
fn successful_job_leaves_no_process() {
    assert_eq!(job(2, "setsid sh -c 'sleep 100 & sleep 100' & echo ran").lines(), ["ran"; 2]);
}

#[test]
fn signal_reaches_every_rank_once() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")] {
        let script = format!(
            "trap 'echo got it; touch $PMI_RANK' {name}; echo ready
             await 0 2> /dev/null; await 1 2> /dev/null; await 2 2> /dev/null"
        );
        let run = Run::job(3, &script);
        run.await_lines("out", 3);
        // As a terminal does it.
        kill_process_group(Pid::from_child(&run.child), signal).unwrap();
        let outcome = run.finish();
        outcome.assert_failed(128 + signal.as_raw(), &format!("(SIG{name})"));
        assert_eq!(outcome.out.matches("got it").count(), 3);
    }
}

#[test]
fn rank_that_ignores_the_signal_is_killed() {
    let run = Run::job(1, "trap '' INT; echo ready; sleep 100");
    run.await_lines("out", 1);
    run.signal(Signal::INT);
    run.finish().assert_failed(130, "SIGINT");
}

#[test]
fn user_signal_is_passed_on_and_nohup_is_respected() {
    let line = r#"exec nohup "$WEFT" run -n 2 bash -c "$RANK""#;
    let run = Run::shell(line, "trap 'exit 0' USR1; echo ready; await never 2> /dev/null");
    run.await_lines("out", 2);
    run.signal(Signal::HUP);
    run.signal(Signal::USR1);
    assert_eq!(run.finish().lines(), ["ready"; 2]);
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let run = Run::job(2, "echo $$; exec sleep 100");
    let mut pids = run.await_lines("out", 2);
    pids.push(run.child.id().to_string());
    let stopped = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT")
    };
    // Often, since the order to the ranks races with the launcher's own stop.
    for _ in 0..100 {
        run.signal(Signal::TSTP);
        wait_until("all to stop", || pids.iter().all(stopped));
        run.signal(Signal::CONT);
        wait_until("all to go on", || !pids.iter().any(stopped));
    }
    run.signal(Signal::TERM);
    run.finish().assert_failed(143, "SIGTERM");
}

#[test]
fn everything_dies_with_the_launcher() {
    let run = Run::job(3, "setsid sleep 100 & echo ready; sleep 100; :");
    run.await_lines("out", 3);
    kill_process_group(Pid::from_child(&run.child), Signal::KILL).unwrap();
    wait_until("no process to be left", || run.processes().is_empty());
}

#[test]
fn ranks_die_with_the_proxy() {
    let run = Run::job(2, "echo $PPID; exec sleep 100");
    let proxy = run.await_lines("out", 2)[0].parse().unwrap();
    kill_process(Pid::from_raw(proxy).unwrap(), Signal::KILL).unwrap();
    wait_until("no process to be left", || run.processes().is_empty());
    run.finish().assert_failed(1, "`weft proxy` process was lost");
}
