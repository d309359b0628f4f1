//! The values of `--abi`.

use weft_cluster_tests::prefix;

use crate::{Workspace, build_for_each_mpi};

#[test]
fn named_abi_needs_no_auditor() {
    let workspace = Workspace::new();
    let abis = ["mpich", "mpich", "mpich", "openmpi", "standard"];
    for (program, abi) in build_for_each_mpi(&workspace).into_iter().zip(abis) {
        let line = format!("mpiexec -abi {abi} -n 2 sh -c 'echo $LD_AUDIT; ./{program}'");
        assert_eq!(workspace.words(&line), ["weft"; 2]);
    }
}

#[test]
fn own_keeps_a_program_and_what_it_launches_on_their_mpi() {
    let workspace = Workspace::new();
    workspace.words("mpicc.mpich library.c -o mpich");
    assert_eq!(workspace.words("mpiexec --abi own -H localhost,far mpich"), ["MPICH"; 2]);
    assert_eq!(workspace.words("mpiexec --abi own -n 1 mpiexec -n 1 mpich"), ["MPICH"]);
}

#[test]
fn users_own_preloads_and_folders_are_kept() {
    let (workspace, ours) = (Workspace::new(), prefix().join("lib/mpich").display().to_string());
    for launcher in [
        "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine mpiexec -n 1",
        "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine mpiexec -H far",
        "mpiexec -n 1 -x LD_PRELOAD=libm.so.6 -genv LD_LIBRARY_PATH /mine",
    ] {
        let values =
            workspace.words(&format!("{launcher} --abi mpich printenv LD_PRELOAD LD_LIBRARY_PATH"));
        assert!(values[0].starts_with(&format!("libm.so.6:{ours}/libmpi.so.12:")), "{values:?}");
        assert_eq!(values[1], format!("{ours}:/mine"));
    }
    let alone =
        workspace.words("LD_LIBRARY_PATH= mpiexec -n 1 --abi mpich printenv LD_LIBRARY_PATH");
    assert_eq!(alone, [ours]);
}
