//! Jobs that recover from real deaths, by the calls of ULFM.

use weft_cluster_tests::{Abi, Job, compile};

use crate::TRANSPORTS;

const TWO_HOSTS: [&str; 6] = ["-launcher", "fork", "-H", "a:3,b:3", "--map-by", "node"];

fn job(abi: Abi, ranks: usize, way: &str) -> Job {
    Job::new(compile("recovery", abi)).args([way]).ranks(ranks).options(&["--with-ft", "ulfm"])
}

#[track_caller]
fn assert_recovers(job: Job, survivors: usize) {
    let outcome = job.run();
    assert_eq!(outcome.assert_success().stdout, "recovered\n".repeat(survivors), "{outcome}");
}

#[test]
fn survivors_shrink_and_exit_with_0_in_every_abi_and_on_every_transport() {
    for (abi, transport) in Abi::ALL.into_iter().zip(TRANSPORTS) {
        let job = job(abi, 5, "shrinks_after_each_death").env("WEFT_TRANSPORT", transport);
        (0..3).for_each(|_| assert_recovers(job.clone(), 3));
    }
    assert_recovers(job(Abi::Standard, 6, "shrinks_after_each_death").options(&TWO_HOSTS), 4);
    assert_recovers(job(Abi::Standard, 5, "shrinks_after_each_death").args(["threads"]), 3);
}

#[test]
fn receive_from_any_source_stays_pending_until_the_failure_is_acknowledged() {
    for abi in Abi::ALL {
        assert_recovers(job(abi, 3, "receive_from_any_source_waits_for_the_acknowledgement"), 2);
    }
}

#[test]
fn revocation_ends_every_wait_on_every_transport_and_worker() {
    for (abi, transport) in Abi::ALL.into_iter().zip(TRANSPORTS) {
        let job = job(abi, 4, "revocation_ends_every_wait_and_spares_the_rest");
        assert_recovers(job.clone().env("WEFT_TRANSPORT", transport), 4);
        assert_recovers(job.args(["threads"]), 4);
    }
}

#[test]
fn survivors_spawn_a_replacement_and_outlive_a_further_death() {
    assert_recovers(job(Abi::Standard, 4, "spawns_a_replacement"), 3);
}

#[test]
fn job_fails_if_no_rank_is_left_or_one_fails_after_finalizing() {
    let code = |way| job(Abi::Standard, 3, way).run().status.code();
    assert_eq!([code("all_die"), code("fails_after_finalizing")], [Some(137), Some(7)]);
}

#[test]
fn rust_solver_loses_a_rank_and_a_host_and_ends_with_the_right_answer() {
    let folder = tempfile::tempdir().unwrap();
    let job = Job::new(env!("CARGO_BIN_EXE_solver-example")).args([folder.path().join("plate")]);
    let job = job
        .args(["60:0", "150:3:host"])
        .ranks(6)
        .options(&TWO_HOSTS)
        .options(&["--with-ft", "ulfm"]);
    let outcome = job.run();
    outcome.assert_success().assert_stderr_has(&["rank 0 on", "b is lost"]);
    let (before, error) =
        outcome.stdout.split_once("solved on 2 ranks: the greatest error is ").unwrap();
    assert!(
        before.contains("going on with 5 ranks") && error.trim().parse::<f64>().unwrap() < 1e-7,
        "{outcome}"
    );
}
