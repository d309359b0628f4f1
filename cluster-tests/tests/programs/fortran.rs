//! weft's Fortran libraries beside those of MPICH 5 and Open MPI 5.

use weft_cluster_tests::{assert_has_fortran_symbols, in_shell, repository, scratch};

use crate::{LIMIT, peer};

#[test]
fn libraries_have_the_symbols_of_the_current_versions() {
    assert_has_fortran_symbols("mpich", [peer("mpich/lib/libmpifort.so.12")]);
    let names = ["mpifh", "usempi_ignore_tkr", "usempif08"];
    assert_has_fortran_symbols(
        "openmpi",
        names.map(|it| peer(&format!("openmpi/lib/libmpi_{it}.so.40"))),
    );
}

/// The programs include `mpif.h` and are linked to the other MPI, and `mpiexec` swaps weft in. The other
/// MPIs' modules need a newer gfortran.
#[test]
fn programs_that_include_the_current_versions_headers_pass() {
    let script = r#"cd "$FOLDER"
        cc -c -I "$MPI/include" "$SOURCES/languages.c"
        gfortran -O2 -w -fallow-argument-mismatch -DSTYLE_HEADER -I "$MPI/include" "$SOURCES/bindings.F90" languages.o \
            -L "$MPI/lib" -Wl,-rpath,"$MPI/lib",--allow-shlib-undefined -l"$LIBRARY" -lmpi -o program
        mpiexec -n 2 ./program"#;
    for (name, library) in [("mpich", "mpifort"), ("openmpi", "mpi_mpifh")] {
        let folder = tempfile::tempdir_in(scratch()).unwrap();
        let job = in_shell(script)
            .env("FOLDER", folder.path())
            .env("SOURCES", repository().join("cluster-tests/programs/fortran"))
            .env("MPI", peer(name))
            .env("LIBRARY", library);
        assert_eq!(job.limit(LIMIT).run().assert_success().stdout, "passed\n", "{name}");
    }
}
