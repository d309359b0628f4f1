//! Runs each program as a job.

use weft_cluster_tests::Job;

#[track_caller]
fn assert_passes(program: &str, ranks: usize) {
    let outcome = Job::new(program).ranks(ranks).run();
    assert_eq!(outcome.assert_success().stdout, format!("passed on {ranks} ranks\n"), "{outcome}");
}

macro_rules! exercises {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            for ranks in [12, 24] {
                assert_passes(env!(concat!("CARGO_BIN_EXE_", stringify!($name))), ranks);
            }
        }
    )*};
}

exercises! {
    inter01 inter02 inter03 inter04 inter05 inter06 inter07
    inter08 inter09 inter10 inter11 inter12 inter13 inter14
}

/// A Rust rank finalizes in an exit handler, after its thread-local values are gone. It may make a
/// route there, and log that.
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
