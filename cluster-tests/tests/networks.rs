//! What a program and its user see of UCX and libfabric, on one host.

use std::fs;

use weft_cluster_tests::{Abi, Job, compile, network_libraries};

fn over_ucx(program: &str) -> Job {
    Job::new(compile(program, Abi::Standard)).env("WEFT_TRANSPORT", "ucx")
}

fn exchange() -> Job {
    over_ucx("exchange").args(["1048576", "2"])
}

#[test]
fn loading_a_library_leaves_signals_and_the_allocator_as_they_were() {
    for (transport, device) in [("ucx", "auto"), ("ofi", "auto"), ("ofi", "shm")] {
        let job =
            over_ucx("side_effects").env("WEFT_TRANSPORT", transport).env("WEFT_DEVICE", device);
        assert_eq!(job.run().assert_success().stdout, "", "{transport} on {device}");
    }
}

#[test]
fn device_is_the_one_that_is_named_or_the_job_stops() {
    for transport in ["ucx", "ofi"] {
        let job = exchange().env("WEFT_TRANSPORT", transport).env("WEFT_LOG", "info");
        let job = job.without("UCX_NET_DEVICES").env("UCX_TLS", "tcp");
        let outcome = job.clone().env("WEFT_DEVICE", "lo").run();
        outcome.assert_success().assert_stderr_has(&[
            "rank 1 reaches rank 0",
            " on lo)",
            "eager to",
        ]);
        let is_debians =
            ["UCX 1.13", "libfabric 1.17"].iter().any(|it| outcome.stderr.contains(it));
        assert!(!is_debians || network_libraries().as_os_str().is_empty(), "{outcome}");

        let outcome = job.without("UCX_TLS").env("WEFT_DEVICE", "Pigeon0").run();
        outcome.assert_stderr_has(&["transport cannot start", "Pigeon0"]);
        assert!(!outcome.status.success(), "{outcome}");
    }
}

#[test]
fn ranks_that_choose_differently_stop_the_job_and_say_who_differs() {
    let program = compile("exchange", Abi::Standard);
    for (on_rank_1, words) in [
        ("WEFT_TRANSPORT=ucx", ["uses ucx, but rank 0", "uses ofi"]),
        ("WEFT_TRANSPORT=auto", ["uses shm, but rank 0", "uses ofi"]),
        ("WEFT_DEVICE=shm", ["uses ofi with shm, but rank 0", "uses ofi with tcp"]),
        ("WEFT_ALGORITHM=scan=pipeline", ["uses WEFT_ALGORITHM=scan=pipeline, but", "rank 0"]),
    ] {
        let script = format!(r#"[ "$PMI_RANK" = 0 ] || export {on_rank_1}; exec "$0" 8 2"#);
        let job =
            Job::new("sh").args(["-c", &script]).args([&program]).env("WEFT_TRANSPORT", "ofi");
        let outcome = job.run();
        outcome.assert_stderr_has(&[
            "rank 1: MPI_Init",
            words[0],
            words[1],
            "give all ranks the same",
        ]);
        assert!(!outcome.status.success(), "{outcome}");
    }
}

#[test]
fn user_who_asks_for_a_ucx_signal_handler_gets_it() {
    let outcome = over_ucx("side_effects").env("UCX_DEBUG_SIGNO", "HUP").run();
    assert_eq!(outcome.assert_success().stdout, "1\n1\n");
}

#[test]
fn ucx_that_cannot_start_is_an_error_with_the_cause() {
    let outcome = exchange().env("UCX_TLS", "pigeon").run();
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_stderr_has(&["the ucx transport cannot start", "pigeon"]);
    assert_eq!(outcome.stdout, "");
}

/// Turning cross-memory attach off makes weft set `UCX_TLS`. The user's value is a bad one, so an error shows
/// that it won.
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
