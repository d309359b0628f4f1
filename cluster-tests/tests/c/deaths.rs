//! A rank that dies ends its job, and is named once.

use std::fs;
use std::process::Command;

use weft_cluster_tests::{Abi, Job, compile, in_shell};
use weft_transport::sim::seeds;

use crate::{TRANSPORTS, fault_job};

#[test]
fn one_line_names_the_rank_and_the_cause() {
    for (way, code, cause) in [
        ("killed", 137, "was killed by signal 9 (SIGKILL)"),
        ("crashes", 139, "was killed by signal 11 (SIGSEGV)"),
        ("leaves", 1, "left without calling MPI_Finalize"),
    ] {
        let outcome = fault_job(&[], way).env("WEFT_BACKTRACE", "off").run();
        outcome.assert_stderr_has(&["weft: rank 2 on ", cause]);
        assert_eq!(
            (outcome.status.code(), outcome.stderr.lines().count()),
            (Some(code), 1),
            "{outcome}"
        );
    }
}

/// A rank with a fatal error waits one second for the job's end, which here comes later, as it may on a busy host.
#[test]
fn end_that_comes_late_adds_no_message_from_the_survivors() {
    let outcome = fault_job(&[], "killed").env("WEFT_GRACE", "1.5").run();
    outcome.assert_stderr_has(&["weft: rank 2 on "]);
    assert_eq!(
        (outcome.status.code(), outcome.stderr.lines().count()),
        (Some(137), 1),
        "{outcome}"
    );
}

#[test]
fn survivors_get_errors_talk_on_and_finalize() {
    for transport in TRANSPORTS {
        let job = fault_job(&[], "survives").env("WEFT_GRACE", "unlimited");
        let outcome = job.env("WEFT_TRANSPORT", transport).run();
        let counts = ["survived", "finalized"].map(|it| outcome.stdout.matches(it).count());
        assert_eq!((outcome.status.code(), counts), (Some(137), [3, 3]), "{outcome}");
    }
}

#[test]
fn survivors_that_stay_are_ended_after_the_grace() {
    let outcome = fault_job(&[], "survives_and_stays").env("WEFT_GRACE", "3").run();
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout),
        (Some(137), &*"survived\n".repeat(3)),
        "{outcome}"
    );
}

#[test]
fn death_in_a_connected_job_on_this_host_is_an_error_and_no_deadlock() {
    let script = r#"exec 3< <(mpiexec -n 1 "$FAULTS" serves 2>&1)
        read -r PORT <&3; export PORT
        mpiexec -n 1 "$FAULTS" calls_and_dies || cat <&3"#;
    let outcome = in_shell(script).env("FAULTS", compile("faults", Abi::Standard)).run();
    let weft_messages = ["of a connected job, has ended", "MPI_ERR_PROC_ABORTED"];
    assert!(weft_messages.iter().all(|it| outcome.stdout.contains(it)), "{outcome}");
}

fn shared_files() -> Vec<String> {
    let names = fs::read_dir("/dev/shm").unwrap().map(|it| it.unwrap().file_name());
    names.map(|it| it.display().to_string()).filter(|it| it.contains("weft")).collect()
}

#[test]
fn rank_that_is_killed_at_any_moment_leaves_no_hang_and_nothing_behind() {
    let program = compile("random_kill", Abi::Standard);
    for transport in TRANSPORTS {
        for seed in seeds(10) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (victim, survives) = (random.usize(..4), seed % 3 == 1);
            let micros = if seed % 3 == 2 { -random.i32(1..30_000) } else { random.i32(0..50_000) };
            let job = Job::new(&program).args([victim.to_string(), micros.to_string()]).ranks(4);
            let job = job.args(survives.then_some("survives")).env("WEFT_TRANSPORT", transport);
            let outcome = job.env("WEFT_GRACE", if survives { "unlimited" } else { "0.1" }).run();
            outcome.assert_stderr_has(&[&format!("weft: rank {victim} on "), "SIGKILL"]);
            let finalized = outcome.stdout.matches("finalized").count();
            assert_eq!(
                (outcome.status.code(), finalized),
                (Some(137), 3 * usize::from(survives)),
                "{outcome}"
            );
            let left = Command::new("pgrep").arg("-f").arg(&program).output().unwrap();
            assert_eq!((left.stdout, shared_files()), (vec![], vec![]), "{outcome}");
        }
    }
}
