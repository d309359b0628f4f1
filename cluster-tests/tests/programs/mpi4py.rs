//! mpi4py's own suite, on its wheel.

use std::env;

use crate::{copy_of, peer, run_on_weft, swapped};

/// Extensions for faults, the ABI's types that the wheel lacks, and what needs windows or files.
const MODULES_LEFT_OUT: &str = r"^test_(ulfm|mpiabi|rma|rma_nb|win|file|io|subclass)\.py";
const TESTS_LEFT_OUT: [&str; 4] =
    ["TestSequential", "TestErrhandlerFile", "TestMessageRMA", "testSafeFreeCreated"];

/// The only reasons for which the suite may skip a test: Python packages that are not installed,
/// the size of the job, and the lack of windows and files.
const EXCUSES: &[&str] = &[
    "cffi",
    "cupy",
    "dill",
    "numba",
    "yaml",
    "comm.size",
    "mpi-world-size",
    "mpi-win",
    "Win",
    "File",
];

#[test]
fn suite_passes_and_skips_nothing_on_account_of_the_vendor() {
    let counts = env::var("MPI4PY_RANKS").expect("these tests are run by `make test-programs`");
    for ranks in counts.split(' ').map(|ranks| ranks.parse().unwrap()) {
        let tests = copy_of(&peer("mpi4py/test"));
        let job = swapped(ranks, [peer("mpi4py/bin/python"), tests.path().join("main.py")]);
        let job = job.args(["--verbose", "-e", MODULES_LEFT_OUT]);
        let outcome = run_on_weft(job.args(TESTS_LEFT_OUT.iter().flat_map(|it| ["-x", it])), ranks);

        let report = &outcome.stderr;
        let reasons = report.split(" skipped '").skip(1).filter_map(|it| it.split('\'').next());
        let is_excused = |reason: &&str| EXCUSES.iter().any(|it| reason.starts_with(it));
        assert_eq!(Vec::from_iter(reasons.filter(|it| !is_excused(it))), [""; 0]);
        let totals = report.lines().filter_map(|it| it.strip_prefix("Ran ")?.split(' ').next());
        let totals = Vec::from_iter(totals.map(|total| total.parse::<u32>().unwrap()));
        assert!(totals.len() == ranks && totals.iter().all(|&total| total > 1500), "{totals:?}");
    }
}
