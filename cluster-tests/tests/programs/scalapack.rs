//! ScaLAPACK's testers, as Debian builds them for MPICH.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use weft_cluster_tests::{Job, repository, run};

use crate::{LIMIT, LoaderLog, copy_of, peer, run_on_weft, swapped};

/// Each kind of problem in double precision, and LU and QR in the other three.
const TESTERS: &str = "xdlu xddblu xddtlu xdgblu xdllt xdpbllt xdptllt xdinv xdqr xdls xdbrd xdhrd \
                       xdtrd xdsep xdgsep xdnep xslu xclu xzlu xsqr xcqr xzqr";

/// Builds, in `folder`, the library that keeps the testers from branching on an unset variable.
fn first_estimate(folder: &Path) -> PathBuf {
    let source = repository().join("cluster-tests/tests/programs/first_estimate.c");
    let library = folder.join("first_estimate.so");
    run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source), LIMIT)
        .assert_success();
    library
}

fn libraries() -> PathBuf {
    peer("scalapack").join(format!("usr/lib/{ARCH}-linux-gnu"))
}

#[test]
fn testers_pass_every_residual_check_and_raise_no_alarm() {
    let libraries = libraries();
    let folder = copy_of(&libraries.join("scalapack/mpich-tests"));
    let preload = first_estimate(folder.path());
    // `--check` bypasses the fast paths, so the first few testers also run without it.
    let [checked, unchecked] =
        ["on", "off"].map(|check| TESTERS.split(' ').map(move |it| (it, check)));
    for (tester, check) in checked.chain(unchecked.take(8)) {
        let job = swapped(4, ["--wdir".into(), folder.path().into(), folder.path().join(tester)]);
        let job = job.env("LD_LIBRARY_PATH", &libraries).env("LD_PRELOAD", &preload);
        let outcome = run_on_weft(job.env("WEFT_CHECK", check), 4);
        let count_of = |verdict| {
            let line = outcome.stdout.lines().find(|line| line.contains(verdict));
            line?.split_whitespace().next()?.parse::<u32>().ok()
        };
        assert!(count_of("tests completed and passed") > Some(0), "{outcome}");
        assert_eq!(count_of("tests completed and failed"), Some(0), "{outcome}");
    }
}

/// The last test of each BLACS tester aborts the job.
#[test]
fn testers_of_blacs_pass_from_c_and_from_fortran() {
    let folder = copy_of(&libraries().join("scalapack/mpich-tests/BLACS"));
    for tester in ["xCbtest", "xFbtest"] {
        let job = Job::new(folder.path().join(tester))
            .options(&["-wdir", folder.path().to_str().unwrap()]);
        let (job, log) =
            (job.env("LD_LIBRARY_PATH", libraries()).env("LD_BIND_NOW", "1"), LoaderLog::new());
        let outcome = log.watch(job.ranks(4).limit(LIMIT)).run();
        log.assert_only_weft(4);
        outcome.assert_stderr_has(&["killed other procs", "MPI_Abort"]);
        let summaries = Vec::from_iter(outcome.stdout.lines().filter(|it| it.contains(" TESTS;")));
        assert_eq!(summaries.len(), 22, "{outcome}");
        assert!(summaries.iter().all(|it| it.ends_with(" 0 FAILED.")), "{outcome}");
        assert!(!outcome.stdout.contains("FAILED "), "{outcome}");
    }
}
