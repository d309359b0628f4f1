//! Mistakes that end a job, and the messages that they print.

use weft_cluster_tests::{Abi, Job, Launcher, Outcome, compile};

fn fatal(abi: Abi, way: &str) -> Job {
    Job::new(compile("fatal", abi)).args([way])
}

#[track_caller]
fn assert_fails(job: Job, parts: &[&str]) -> Outcome {
    let outcome = job.run();
    assert!(!outcome.assert_stderr_has(parts).status.success(), "{outcome}");
    outcome
}

#[test]
fn fatal_error_names_the_rank_the_call_the_value_and_the_class() {
    for abi in Abi::ALL {
        fatal(abi, "no mistake").run().assert_success();
        for way in ["rank", "errors-abort"] {
            assert_fails(fatal(abi, way), &["rank 1", "MPI_Send", "977", "MPI_ERR_RANK"]);
        }
        assert_fails(fatal(abi, "truncate"), &["rank 1", "MPI_Waitall", "MPI_ERR_TRUNCATE"]);
        assert_fails(fatal(abi, "no-window"), &["rank 1", "MPI_Win_fence", "MPI_ERR_WIN"]);
    }
}

#[test]
fn call_at_the_wrong_time_says_so() {
    for abi in Abi::ALL {
        assert_fails(fatal(abi, "before-init"), &["MPI_Barrier", "MPI_Init"]);
        assert_fails(fatal(abi, "only-a-session"), &["MPI_Barrier", "session", "MPI_Init"]);
        assert_fails(fatal(abi, "init-twice"), &["MPI_Init", "already"]);
        assert_fails(fatal(abi, "after-finalize"), &["MPI_Barrier", "MPI_Finalize"]);
    }
}

#[test]
fn abort_gives_the_job_its_exit_code_and_loses_no_output() {
    for launcher in [Launcher::Weft, Launcher::Hydra, Launcher::Alone] {
        let outcome = fatal(Abi::Standard, "abort").launcher(launcher).run();
        assert_eq!(outcome.status.code(), Some(42), "{outcome}");
        assert!(outcome.stdout.contains("buffered output"), "{outcome}");
        outcome.assert_stderr_has(&["MPI_Abort"]);
    }
}

// The programs below start alone, since the launcher would be the first to read the settings.

#[test]
fn misspelt_setting_warns_with_the_nearest_real_one() {
    let job = fatal(Abi::Standard, "no mistake").launcher(Launcher::Alone);
    let outcome = job.env("WEFT_TRANSPROT", "shm").run();
    outcome.assert_success().assert_stderr_has(&["WEFT_TRANSPROT", "WEFT_TRANSPORT"]);
}

#[test]
fn bad_setting_lists_the_good_values() {
    let job = fatal(Abi::Standard, "no mistake").launcher(Launcher::Alone);
    assert_fails(job.env("WEFT_TRANSPORT", "pigeon"), &["MPI_Init", "pigeon", "shm, ucx"]);
}

#[test]
fn transport_that_cannot_start_is_an_error_and_not_a_fallback() {
    let job = fatal(Abi::Standard, "no mistake").env("WEFT_TRANSPORT", "ucx");
    assert_fails(job.env("UCX_TLS", "no_such_transport"), &["MPI_Init", "UCX"]);
}
