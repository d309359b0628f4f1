//! mpi4py's own suite, in each ABI.

use std::env;

use weft_cluster_tests::{Abi, Job};

use crate::{LIMIT, copy_of, peer, run_on_weft};

/// The only reasons for which the suite may skip a test: Python packages that are not installed,
/// and the size of the job.
const ALLOWED_SKIPS: &[&str] =
    &["cffi", "cupy", "dill", "numba", "yaml", "comm.size", "mpi-world-size"];

#[track_caller]
fn assert_passes(abi: Abi, ranks: usize, transport: &str, choice: [&str; 2], fewest_tests: u32) {
    let (environment, module) = match abi {
        Abi::Standard => ("mpi4py-standard", None),
        // With no variable, the wheel takes the first library that it finds.
        Abi::Mpich => ("mpi4py", Some("mpich")),
        Abi::OpenMpi => ("mpi4py", Some("openmpi")),
    };
    let tests = copy_of(&peer("mpi4py/test"));
    let job = Job::new(peer(environment).join("bin/python")).args([tests.path().join("main.py")]);
    let job = module.into_iter().fold(job, |job, module| job.env("MPI4PY_MPIABI", module));
    let job = job.env("WEFT_TRANSPORT", transport).args(["--verbose"]).args(choice);
    let report = run_on_weft(job.ranks(ranks).limit(LIMIT), ranks).stderr;

    let reasons = report.split(" skipped '").skip(1).filter_map(|it| it.split('\'').next());
    let is_excused = |reason: &&str| {
        // Open MPI's ABI has no such constant.
        let lacks_it = abi == Abi::OpenMpi && reason.ends_with("resource_guided");
        lacks_it || ALLOWED_SKIPS.iter().any(|it| reason.starts_with(it))
    };
    assert_eq!(Vec::from_iter(reasons.filter(|it| !is_excused(it))), [""; 0]);
    let totals = report.lines().filter_map(|it| it.strip_prefix("Ran ")?.split(' ').next());
    let totals = Vec::from_iter(totals.map(|total| total.parse::<u32>().unwrap()));
    assert!(totals.len() == ranks && totals.iter().all(|&it| it >= fewest_tests), "{totals:?}");
}

/// The wheel lacks the standard ABI's types. Only the build for Open MPI calls the functions for recovery. The others
/// put `MPI_Iallreduce` in the place of `MPIX_Comm_iagree`, and so have ranks call collectives in different orders.
#[track_caller]
fn assert_suite_passes(abi: Abi) {
    let left_out = match abi {
        Abi::Standard => r"^test_ulfm\.py",
        Abi::Mpich => r"^test_(ulfm|mpiabi)\.py",
        Abi::OpenMpi => r"^test_mpiabi\.py",
    };
    let counts = env::var("MPI4PY_RANKS").expect("these tests are run by `make test-programs`");
    for ranks in counts.split(' ').map(|ranks| ranks.parse().unwrap()) {
        assert_passes(abi, ranks, "auto", ["-e", left_out], 1800);
    }
}

#[test]
fn suite_passes_in_the_standard_abi() {
    assert_suite_passes(Abi::Standard);
}

#[test]
fn suite_passes_in_mpichs_abi() {
    assert_suite_passes(Abi::Mpich);
}

#[test]
fn suite_passes_in_open_mpis_abi() {
    assert_suite_passes(Abi::OpenMpi);
}

#[test]
fn modules_for_windows_pass_on_the_network_libraries() {
    for (abi, transport) in [(Abi::Mpich, "ucx"), (Abi::OpenMpi, "ofi")] {
        assert_passes(abi, 2, transport, ["-i", "^test_(rma|win)"], 150);
    }
}
