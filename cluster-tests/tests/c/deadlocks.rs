//! A deadlock is proved and explained, and nothing else is taken for one.

use weft_cluster_tests::{Job, Launcher};

use crate::{TRANSPORTS, fault_job};

#[track_caller]
fn assert_deadlock(job: Job, parts: &[&str]) {
    let outcome = job.run();
    outcome.assert_stderr_has(parts);
    assert_eq!(
        (outcome.status.code(), outcome.stderr.matches("deadlock").count()),
        (Some(1), 1),
        "{outcome}"
    );
}

#[test]
fn report_gives_the_cycle_and_the_near_miss_on_each_transport_and_under_hydra() {
    let parts = [
        "rank 0 -> rank 1 -> rank 0",
        "in MPI_Recv",
        "for rank 1 to send a message with tag 7 on MPI_COMM_WORLD",
        "not received: from rank 1, a message with tag 8",
        "in MPI_Barrier",
    ];
    for transport in TRANSPORTS {
        assert_deadlock(fault_job(&[], "cycle").env("WEFT_TRANSPORT", transport), &parts);
    }
    assert_deadlock(fault_job(&[], "cycle").launcher(Launcher::Hydra), &parts);
}

#[test]
fn every_kind_of_wait_can_be_part_of_a_deadlock() {
    for (way, parts) in [
        ("long_sends", ["in MPI_Send", "for rank 0 to receive a message with tag 5 on \"ring\""]),
        ("the_others_finalize", ["in MPI_Finalize", "for any rank to send a message with any tag"]),
        ("nonblocking_collective", ["in MPI_Wait", "a message of a nonblocking barrier"]),
        ("skips_a_barrier", ["rank 0 -> rank 1 -> rank 0", "in MPI_Barrier"]),
        (
            "locks",
            [
                "for the lock of rank 1 in a window made by MPI_Win_allocate",
                "holds the lock of rank 1 in",
            ],
        ),
        ("never_posts", ["in MPI_Win_wait", "to call MPI_Win_complete in a window made by"]),
        ("idle_threads", ["in MPI_Recv", "with tag 2"]),
        ("threads_all_wait", ["with tag 1", "with tag 2"]),
    ] {
        assert_deadlock(fault_job(&[], way), &parts);
    }
    let alone = fault_job(&[], "long_sends").launcher(Launcher::Alone);
    assert_deadlock(alone, &["rank 0 -> rank 0"]);
}

#[test]
fn deadlock_among_spawned_jobs_is_proved_and_a_slow_grandchild_is_none() {
    let job = |way| fault_job(&["-usize", "8"], way);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(job("jobs_wait_for_a_slow_one").run().assert_success().stderr, "")
        });
        for transport in TRANSPORTS {
            let outcome = job("jobs_wait_for_each_other").env("WEFT_TRANSPORT", transport).run();
            outcome.assert_stderr_has(&["weft: deadlock: every rank waits", "in MPI_Recv"]);
            assert!(!outcome.status.success(), "{outcome}");
        }
    });
}

#[test]
fn synchronous_sends_expose_a_need_for_buffering() {
    fault_job(&[], "short_sends").run().assert_success();
    assert_deadlock(fault_job(&["--synchronous"], "short_sends"), &["in MPI_Send"]);
}

#[test]
fn report_setting_leaves_a_deadlocked_job_running() {
    let outcome = fault_job(&["--timeout", "6"], "cycle").env("WEFT_DEADLOCK", "report").run();
    assert_eq!(
        (outcome.status.code(), outcome.stderr.matches("deadlock").count()),
        (Some(124), 1),
        "{outcome}"
    );
}

#[test]
fn job_that_could_go_on_is_never_reported_as_deadlocked() {
    std::thread::scope(|scope| {
        for way in ["slow", "threads_help", "suspended", "threads_await_a_signal"] {
            scope.spawn(move || assert_eq!(fault_job(&[], way).run().assert_success().stderr, ""));
        }
        for way in ["awaits_its_alarm", "awaits_its_watchdog", "awaits_its_select"] {
            scope.spawn(move || assert_eq!(fault_job(&[], way).run().status.code(), Some(5)));
        }
        for (way, call) in [("generalized", "in MPI_Wait"), ("accepts", "in MPI_Comm_accept")] {
            scope.spawn(move || {
                let outcome = fault_job(&["--timeout", "5"], way).run();
                assert_eq!(
                    outcome.assert_stderr_has(&[call]).status.code(),
                    Some(124),
                    "{outcome}"
                );
            });
        }
        assert_deadlock(fault_job(&[], "debugged"), &["the debugger leaves\nweft: deadlock"]);
    });
}

#[test]
fn stall_that_cannot_be_proved_is_reported_once_and_ends_nothing() {
    let job = |options, way| fault_job(options, way).env("WEFT_SUSPICION", "1").run();
    let outcome = job(&["--timeout", "6"], "polls");
    outcome.assert_stderr_has(&[
        "possible deadlock: for 1 s",
        "rank 0 -> rank 1 -> rank 0",
        "in a loop of MPI_Test for",
        "in a loop of MPI_Iprobe for",
    ]);
    assert_eq!(
        (outcome.status.code(), outcome.stderr.matches("deadlock").count()),
        (Some(124), 1),
        "{outcome}"
    );
    for way in ["slow", "probes_between_collectives"] {
        assert_eq!(job(&[], way).assert_success().stderr, "");
    }
}
