//! Runs each program as a job.

use weft_cluster_tests::{Job, on_cluster};

#[track_caller]
fn assert_passes(program: &str, ranks: usize) {
    for check in ["off", "on"] {
        let outcome = Job::new(program).ranks(ranks).env("WEFT_CHECK", check).run();
        assert_eq!(
            outcome.assert_success().stdout,
            format!("passed on {ranks} ranks\n"),
            "{outcome}"
        );
    }
}

macro_rules! exercises {
    ($($name:ident $sizes:expr,)*) => {
        const ALL: &[(&str, [usize; 2])] = &[$((env!(concat!("CARGO_BIN_EXE_", stringify!($name))), $sizes)),*];
        $(#[test]
        fn $name() {
            for ranks in $sizes {
                assert_passes(env!(concat!("CARGO_BIN_EXE_", stringify!($name))), ranks);
            }
        })*
    };
}

const DOZENS: [usize; 2] = [12, 24];
const EVEN: [usize; 2] = [6, 10];

exercises! {
    inter01 DOZENS, inter02 DOZENS, inter03 DOZENS, inter04 DOZENS, inter05 DOZENS, inter06 DOZENS,
    inter07 DOZENS, inter08 DOZENS, inter09 DOZENS, inter10 DOZENS, inter11 DOZENS, inter12 DOZENS,
    inter13 DOZENS, inter14 DOZENS, inter15 EVEN, inter16 EVEN, inter17 EVEN, inter18 EVEN,
    inter19 EVEN, inter20 EVEN, inter21 EVEN, inter22 EVEN,
}

#[test]
fn all_pass_across_two_nodes_under_plain_srun_with_each_plugin() {
    for plugin in ["pmi2", "pmix"] {
        let step = |(program, [ranks, _]): &(&str, [usize; 2])| {
            format!("srun -N2 -n{ranks} -m cyclic --mpi={plugin} '{program}'\n")
        };
        let outcome = on_cluster(2, &String::from_iter(ALL.iter().map(step))).run();
        let passes = ALL.iter().map(|(_, [ranks, _])| format!("passed on {ranks} ranks\n"));
        assert_eq!(outcome.assert_success().stdout, String::from_iter(passes), "{outcome}");
    }
}

/// A Rust rank finalizes in an exit handler, after its thread-local values are gone. It may connect to a peer
/// there, and log that.
#[test]
fn program_ends_cleanly_on_each_transport_while_logging() {
    for transport in ["shm", "ucx", "ofi"] {
        let job = Job::new(env!("CARGO_BIN_EXE_dealing")).ranks(4).env("WEFT_LOG", "debug");
        job.env("WEFT_TRANSPORT", transport).run().assert_success();
    }
}

#[test]
fn dealing() {
    assert_passes(env!("CARGO_BIN_EXE_dealing"), 4);
}

fn fault_job(way: &str) -> Job {
    Job::new(env!("CARGO_BIN_EXE_faults")).args([way]).ranks(3)
}

#[test]
fn panic_ends_the_job_with_its_message() {
    let outcome = fault_job("panic").run();
    outcome.assert_stderr_has(&["the mesh is inside out", "weft: rank 2 on "]);
    assert_eq!(outcome.status.code(), Some(101), "{outcome}");
}

#[test]
fn wait_for_a_rank_that_has_returned_is_a_deadlock() {
    fault_job("return").run().assert_stderr_has(&[
        "deadlock",
        "in recv",
        "from rank 2, word that it is finalizing",
        "in exit",
    ]);
}

#[test]
fn receive_from_any_rank_fails_at_a_death() {
    let outcome =
        fault_job("death").env("WEFT_GRACE", "unlimited").env("WEFT_BACKTRACE", "off").run();
    assert!(outcome.stdout.starts_with("rank 0: recv: rank 2 on "), "{outcome}");
    assert_eq!(
        (outcome.status.code(), outcome.stderr.lines().count()),
        (Some(134), 1),
        "{outcome}"
    );
}
