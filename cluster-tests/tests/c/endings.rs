//! The ways in which a process may end once it has finalized, and sessions that begin after that.

use weft_cluster_tests::{Abi, Job, Launcher, compile, on_cluster};
use weft_transport::sim::seeds;

use crate::TRANSPORTS;

const RANKS: usize = 3;

/// Each case is a way to use MPI and a way to end the process. Only the first five depend on the transport.
const CASES: [[&str; 2]; 13] = [
    ["sessions_after_the_world", "pthread_exit"],
    ["session", "last_thread"],
    ["first_rank_is_early", "mixed"],
    ["sessions_differ", "exec"],
    ["children_exit", "return"],
    ["world", "pthread_exit"],
    ["world", "_exit"],
    ["session", "pthread_exit"],
    ["session", "exec"],
    ["first_rank_is_early", "_exit"],
    ["sessions_after_the_world", "return"],
    ["child_outlives_the_world", "return"],
    ["descriptors_are_reused", "return"],
];

fn job(case: [&str; 2]) -> Job {
    Job::new(compile("endings", Abi::Standard)).args(case).ranks(RANKS)
}

#[track_caller]
fn assert_ends_well(job: Job, ranks: usize) {
    let folder = tempfile::tempdir().unwrap();
    let outcome = job.env("FOLDER", folder.path()).run();
    assert_eq!(outcome.assert_success().stdout, "ended\n".repeat(ranks), "{outcome}");
    // UCX warns if it connects to a rank that has only just gone.
    assert!(outcome.stderr.lines().all(|line| line.contains("ucx::log")), "{outcome}");
}

#[test]
fn every_ending_succeeds_on_each_transport() {
    for transport in TRANSPORTS {
        for case in CASES.into_iter().take(if transport == "shm" { CASES.len() } else { 5 }) {
            assert_ends_well(job(case).env("WEFT_TRANSPORT", transport), RANKS);
        }
    }
}

/// Some ranks exit just as the others begin to wait for them, so the monitor's tree must reconnect around
/// them.
#[test]
fn ranks_that_end_in_different_ways_at_once_all_succeed() {
    for _ in seeds(5) {
        assert_ends_well(job(["session", "mixed"]).ranks(7), 7);
    }
}

#[test]
fn every_ending_succeeds_under_hydra() {
    CASES.into_iter().for_each(|case| assert_ends_well(job(case).launcher(Launcher::Hydra), RANKS));
}

#[test]
fn program_that_runs_alone_ends_and_starts_again() {
    assert_ends_well(
        job(["sessions_after_the_world", "pthread_exit"]).launcher(Launcher::Alone),
        1,
    );
}

#[test]
fn endings_succeed_under_srun_on_two_hosts() {
    let script = r#"for plugin in pmi2 pmix; do
        for case in 'world pthread_exit' 'first_rank_is_early mixed' 'sessions_after_the_world pthread_exit'; do
            srun --quiet -N2 -n6 --mpi=$plugin $PROGRAM $case
        done
    done"#;
    assert_ends_well(
        on_cluster(2, script).env("PROGRAM", compile("endings", Abi::Standard)),
        6 * 6,
    );
}

#[test]
fn session_after_the_world_is_an_error_once_a_rank_has_ended() {
    for launcher in [Launcher::Weft, Launcher::Hydra] {
        for (stayers, ending) in [("0", "return"), ("12", "_exit"), ("01", "exec")] {
            let job = job(["some_start_again", ending]).env("STAYERS", stayers);
            assert_ends_well(job.launcher(launcher), RANKS);
        }
    }
}

/// All the ranks of one host end, and all those of the other go on.
#[test]
fn session_after_the_world_is_an_error_under_srun_once_a_host_has_ended() {
    let script = r#"for plugin in pmi2 pmix; do
        for stayers in 01 23; do
            STAYERS=$stayers srun --quiet -N2 --ntasks-per-node=2 --mpi=$plugin $PROGRAM some_start_again return
        done
    done
    srun --quiet -N2 -n4 --mpi=pmi2 $PROGRAM descriptors_are_reused return"#;
    assert_ends_well(
        on_cluster(2, script).env("PROGRAM", compile("endings", Abi::Standard)),
        5 * 4,
    );
}

#[test]
fn rank_that_ends_with_a_later_session_open_still_ends_the_job() {
    for launcher in [Launcher::Weft, Launcher::Hydra] {
        let outcome =
            job(["last_rank_vanishes_in_a_second_session", "return"]).launcher(launcher).run();
        assert!(outcome.stdout.lines().all(|line| line != "ended"), "{outcome}");
        assert!(!outcome.stderr.contains("barrier has"), "{outcome}");
        // Hydra kills the survivors too, but may then exit with the 0 of the rank that left, with MPICH as well.
        if launcher == Launcher::Weft {
            assert!(!outcome.status.success(), "{outcome}");
            outcome.assert_stderr_has(&["rank 2 on", "left without calling MPI_Finalize"]);
        }
    }
}
