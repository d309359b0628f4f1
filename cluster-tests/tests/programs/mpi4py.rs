//! mpi4py's own suite, on its wheel.

use std::env;

use crate::{copy_of, peer, run_on_weft, swapped};

/// Extensions for faults, and the ABI's types that the wheel lacks.
const MODULES_LEFT_OUT: &str = r"^test_(ulfm|mpiabi)\.py";

/// The only reasons for which the suite may skip a test: Python packages that are not installed,
/// and the size of the job.
const EXCUSES: &[&str] = &["cffi", "cupy", "dill", "numba", "yaml", "comm.size", "mpi-world-size"];

#[track_caller]
fn assert_passes(ranks: usize, transport: &str, choice: [&str; 2], fewest_tests: u32) {
    let tests = copy_of(&peer("mpi4py/test"));
    let job = swapped(ranks, [peer("mpi4py/bin/python"), tests.path().join("main.py")]);
    let job = job.env("WEFT_TRANSPORT", transport).args(["--verbose"]).args(choice);
    let report = run_on_weft(job, ranks).stderr;

    let reasons = report.split(" skipped '").skip(1).filter_map(|it| it.split('\'').next());
    let is_excused = |reason: &&str| EXCUSES.iter().any(|it| reason.starts_with(it));
    assert_eq!(Vec::from_iter(reasons.filter(|it| !is_excused(it))), [""; 0]);
    let totals = report.lines().filter_map(|it| it.strip_prefix("Ran ")?.split(' ').next());
    let totals = Vec::from_iter(totals.map(|total| total.parse::<u32>().unwrap()));
    assert!(totals.len() == ranks && totals.iter().all(|&it| it >= fewest_tests), "{totals:?}");
}

#[test]
fn suite_passes_and_skips_nothing_on_account_of_the_vendor() {
    let counts = env::var("MPI4PY_RANKS").expect("these tests are run by `make test-programs`");
    for ranks in counts.split(' ').map(|ranks| ranks.parse().unwrap()) {
        assert_passes(ranks, "auto", ["-e", MODULES_LEFT_OUT], 1800);
    }
}

#[test]
fn modules_for_windows_pass_on_the_network_libraries() {
    for transport in ["ucx", "ofi"] {
        assert_passes(2, transport, ["-i", "^test_(rma|win)"], 150);
    }
}
