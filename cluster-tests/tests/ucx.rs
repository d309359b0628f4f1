//! What a program and its user see of UCX, on one host.

use std::fs;

use weft_cluster_tests::{Abi, Job, compile};

fn over_ucx(program: &str) -> Job {
    Job::new(compile(program, Abi::Standard)).env("WEFT_TRANSPORT", "ucx")
}

fn exchange() -> Job {
    over_ucx("exchange").args(["1048576", "2"])
}

#[test]
fn loading_ucx_leaves_signals_as_they_were() {
    assert_eq!(over_ucx("signals").run().assert_success().stdout, "");
}

#[test]
fn user_who_asks_for_a_ucx_signal_handler_gets_it() {
    let outcome = over_ucx("signals").env("UCX_DEBUG_SIGNO", "HUP").run();
    assert_eq!(outcome.assert_success().stdout, "1\n1\n");
}

#[test]
fn ucx_that_cannot_start_is_an_error_with_the_cause() {
    let outcome = exchange().env("UCX_TLS", "pigeon").run();
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_stderr_has(&["the ucx transport cannot start", "pigeon"]);
    assert_eq!(outcome.stdout, "");
}

/// Turning cross-memory attach off makes weft set `UCX_TLS`, and a user's bad value shows who won.
#[test]
fn users_setting_wins_over_wefts_from_a_variable_or_a_file() {
    let tuned = exchange().env("WEFT_CROSS_MEMORY", "off").env("WEFT_LOG", "info");
    tuned.run().assert_success().assert_stderr_has(&["using UCX_TLS=^cma"]);

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ucx.conf"), "UCX_TLS=pigeon\n").unwrap();
    for job in [tuned.clone().env("UCX_TLS", "pigeon"), tuned.env("UCX_CONFIG_DIR", folder.path())]
    {
        job.run().assert_stderr_has(&["the ucx transport cannot start", "pigeon"]);
    }
}
