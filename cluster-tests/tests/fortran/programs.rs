//! The self-checking programs of `programs/fortran/`, in each binding and ABI.

use weft_cluster_tests::{Abi, debian_open_mpi};

use crate::{is_gfortran, shell};

/// Builds `source` as a program of `abi` would be, but with weft's libraries, and runs it.
fn assert_passes(abi: Abi, source: &str, flags: &str) {
    // The other MPIs' modules are gfortran's.
    if abi != Abi::Standard && !is_gfortran() {
        return;
    }
    let theirs = "gfortran -fallow-argument-mismatch -DOTHER_MODULES";
    let setup = match abi {
        Abi::Standard => "cc=(mpicc) fc=(mpifort) libraries=()".into(),
        Abi::Mpich => format!(
            r#"read -ra include < <(mpifort.mpich -show | grep -oe '-I[^ ]*' | xargs)
            cc=(cc "${{include[@]}}") fc=({theirs} "${{include[@]}}" -DOLD_MPICH)
            libraries=(-L"$WEFT/lib/mpich" -Wl,-rpath,"$WEFT/lib/mpich" -lmpifort -lmpi)"#
        ),
        Abi::OpenMpi => format!(
            r#"include=(-I{0:?}/openmpi/include -I "$(echo {0:?}/fortran/gfortran-mod-*/openmpi)")
            cc=(cc "${{include[@]}}") fc=({theirs} "${{include[@]}}" -DONLY_MPI_3)
            libraries=(-L"$WEFT/lib/openmpi" -Wl,-rpath,"$WEFT/lib/openmpi" -lmpi{{_usempif08,_usempi_ignore_tkr,_mpifh,}})"#,
            debian_open_mpi()
        ),
    };
    let printed = shell(&format!(
        r#"{setup}
        "${{cc[@]}}" -c "$SOURCES/languages.c"
        "${{fc[@]}}" -O2 {flags} "$SOURCES/{source}" languages.o "${{libraries[@]}}" -o program
        mpiexec -n 3 ./program"#
    ));
    assert_eq!(printed, "passed\n", "{abi:?}");
}

#[test]
fn header_works_in_every_abi() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes(abi, "bindings.F90", "-DSTYLE_HEADER"));
}

#[test]
fn module_mpi_works_in_every_abi() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes(abi, "bindings.F90", "-DSTYLE_MODULE"));
}

#[test]
fn module_mpi_f08_works_in_every_abi() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes(abi, "bindings.F90", ""));
}

/// A program that is not position-independent has its own copies of the library's data and of its callbacks' addresses.
#[test]
fn module_mpi_f08_works_at_a_fixed_address() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes(abi, "bindings.F90", "-O0 -fno-pie -no-pie"));
}

#[test]
fn program_of_mpi_1_in_fixed_form_works_in_every_abi() {
    Abi::ALL.into_iter().for_each(|abi| assert_passes(abi, "fixed_form.f", ""));
}

/// Open MPI's `mpi_f08` has no array sections.
#[test]
fn array_sections_and_large_counts_work() {
    [Abi::Standard, Abi::Mpich].into_iter().for_each(|abi| assert_passes(abi, "sections.F90", ""));
}

#[test]
fn survivors_recover() {
    let script =
        r#"mpifort -O2 "$SOURCES/recovery.f90" -o program; mpiexec --with-ft ulfm -n 3 ./program"#;
    assert_eq!(shell(script), "recovered\n".repeat(2));
}
