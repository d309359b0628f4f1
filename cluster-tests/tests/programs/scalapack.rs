//! ScaLAPACK's testers, as Debian builds them for MPICH.

use std::env::consts::ARCH;

use crate::{copy_of, peer, run_on_weft, swapped};

/// Each kind of problem in double precision, and LU and QR in the other three. The testers of BLACS
/// and of `hseqr` call MPI from Fortran.
const TESTERS: &str = "xdlu xddblu xddtlu xdgblu xdllt xdpbllt xdptllt xdinv xdqr xdls xdbrd xdhrd \
                       xdtrd xdsep xdgsep xdnep xslu xclu xzlu xsqr xcqr xzqr";

#[test]
fn testers_pass_every_residual_check_and_raise_no_alarm() {
    let libraries = peer("scalapack").join(format!("usr/lib/{ARCH}-linux-gnu"));
    let folder = copy_of(&libraries.join("scalapack/mpich-tests"));
    // Checking passes over the short paths, so the first few run without it too.
    let [checked, unchecked] =
        ["on", "off"].map(|check| TESTERS.split(' ').map(move |it| (it, check)));
    for (tester, check) in checked.chain(unchecked.take(8)) {
        let job = swapped(4, ["--wdir".into(), folder.path().into(), folder.path().join(tester)]);
        let outcome =
            run_on_weft(job.env("LD_LIBRARY_PATH", &libraries).env("WEFT_CHECK", check), 4);
        let count_of = |verdict| {
            let line = outcome.stdout.lines().find(|line| line.contains(verdict));
            line?.split_whitespace().next()?.parse::<u32>().ok()
        };
        assert!(count_of("tests completed and passed") > Some(0), "{outcome}");
        assert_eq!(count_of("tests completed and failed"), Some(0), "{outcome}");
    }
}
