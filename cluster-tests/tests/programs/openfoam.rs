//! OpenFOAM's lid-driven cavity, whose parallel runs must agree with its serial one.

use std::path::PathBuf;

use tempfile::TempDir;
use weft_cluster_tests::{Job, Launcher, Outcome, on_cluster};

use crate::{LIMIT, LoaderLog, copy_of, peer, run_on_weft, swapped};

/// The solver stops each step at a tolerance, and where it stops depends on how the mesh is cut.
const TOLERANCE: f64 = 1e-3;

fn solver() -> PathBuf {
    peer("openfoam/bin/icoFoam")
}

/// The package links the solver to a dummy Pstream library with no MPI, so the real one must be preloaded.
fn preload_mpi_pstream() -> String {
    format!("LD_PRELOAD={}", peer("openfoam/lib/mpich-3.3/libPstream.so").display())
}

fn in_environment(job: Job) -> Job {
    job.env("WM_PROJECT_DIR", peer("openfoam")).env("FOAM_ETC", peer("openfoam/etc"))
}

fn case() -> TempDir {
    copy_of(&peer("cavity/4"))
}

/// The mean and the largest Courant number of each step.
fn courant_numbers(outcome: &Outcome) -> Vec<f64> {
    let steps = outcome.stdout.lines().filter(|line| line.starts_with("Courant Number"));
    steps.flat_map(|line| line.split(' ').filter_map(|word| word.parse().ok())).collect()
}

#[track_caller]
fn assert_agrees_with_the_serial_run(parallel: &Outcome) {
    let case = case();
    let job = Job::new(solver()).args(["-case"]).args([case.path()]).launcher(Launcher::Alone);
    let expected = courant_numbers(in_environment(job).limit(LIMIT).run().assert_success());
    let found = courant_numbers(parallel);
    assert_eq!((expected.len(), found.len()), (200, 200), "{parallel}");
    for (expected, found) in expected.into_iter().zip(found) {
        assert!((found - expected).abs() <= TOLERANCE, "{found} is not {expected}\n{parallel}");
    }
}

#[test]
fn cavity_on_one_host_agrees_with_the_serial_run_and_raises_no_alarm() {
    for check in ["off", "on"] {
        let case = case();
        let job =
            swapped(4, ["-x", &preload_mpi_pstream()]).args([solver()]).env("WEFT_CHECK", check);
        let job = job.args(["-parallel", "-case"]).args([case.path()]);
        assert_agrees_with_the_serial_run(&run_on_weft(in_environment(job), 4));
    }
}

#[test]
fn cavity_across_two_slurm_nodes_agrees_with_the_serial_run() {
    let (case, log) = (case(), LoaderLog::new());
    // The loader's log is enabled for the ranks only, since it breaks SLURM's daemons, which close its
    // descriptor.
    let job = on_cluster(
        2,
        r#"salloc --quiet -N2 --ntasks-per-node=2 \
            mpiexec --abi mpich -x "$PRELOAD" -x LD_DEBUG=bindings -x "LD_DEBUG_OUTPUT=$LOG" \
            "$SOLVER" -parallel -case "$CASE""#,
    );
    let job = job.env("PRELOAD", preload_mpi_pstream()).env("LOG", log.path());
    let outcome = in_environment(job.env("SOLVER", solver()).env("CASE", case.path())).run();
    outcome.assert_success();
    log.assert_only_weft(4);
    assert!(["(node1 2)", "(node2 2)"].iter().all(|it| outcome.stdout.contains(it)), "{outcome}");
    assert_agrees_with_the_serial_run(&outcome);
}
