//! Builds the suite by its own `configure` and `make`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use weft_cluster_tests::{prefix, run, scratch};

use super::list::Entry;
use crate::{LIMIT, peer};

/// These need MPICH's header or module, and so run on weft in MPICH's ABI. They take handles for integers, or one
/// null handle for another; use names that MPI has removed; declare names that are MPI's; pass a scalar for an
/// array, which an explicit interface refuses; or the suite builds them only with MPICH's extensions.
pub const FOR_MPICH: [&str; 31] = [
    "coll/nonblocking2",
    "coll/nonblocking3",
    "datatype/pack_external",
    "errhan/adderr",
    "f08/datatype/allctypesf08",
    "f77/datatype/allctypesf",
    "f77/datatype/typecntsf",
    "f77/rma/aintf",
    "f90/coll/alltoallvf90",
    "f90/coll/nonblocking_inpf90",
    "f90/coll/split_typef90",
    "f90/coll/vw_inplacef90",
    "f90/datatype/allctypesf90",
    "f90/profile/profile1f90",
    "io/i_aggregation1",
    "io/i_aggregation2",
    "io/i_bigtype",
    "io/i_coll_test",
    "io/i_darray_read",
    "io/i_hindexed",
    "io/i_hindexed_io",
    "io/i_noncontig_coll",
    "io/i_noncontig_coll2",
    "io/i_rdwrord",
    "io/i_setviewcur",
    "io/i_types_with_zeros",
    "rma/aint",
    "rma/aint_collattach",
    "threads/pt2pt/mt_improbe_isendrecv",
    "threads/pt2pt/mt_improbe_sendrecv",
    "threads/pt2pt/mt_improbe_sendrecv_huge",
];

/// Configures it with weft's compilers, and returns its root. The programs load weft from the prefix.
pub fn for_weft() -> PathBuf {
    let interfaces = ["mpi.h", "mpif.h", "mpi.mod", "mpi_f08.mod"]
        .map(|it| fs::read(prefix().join("include").join(it)).unwrap());
    unless_built("mpich-suite", &interfaces.concat(), |root| {
        let compilers = ["mpicc", "mpifort"].map(|it| prefix().join("bin").join(it));
        configure(root, [&compilers[0], &compilers[1]], &["--enable-strictmpi"]);
    })
}

/// Builds the programs of `entries`, and all others of their folders, which they may spawn. What does not build
/// fails later, by name.
pub fn make(root: &Path, entries: &[Entry]) {
    let jobs = format!("--jobs={}", thread::available_parallelism().unwrap());
    let make = |folder: &Path, programs: &[&OsStr]| {
        run(
            Command::new("make")
                .args(["--keep-going", &jobs, "all"])
                .args(programs)
                .current_dir(root.join(folder)),
            LIMIT,
        )
    };
    ["util", "dtpools"].into_iter().for_each(|folder| _ = make(Path::new(folder), &[]));
    for entries in entries.chunk_by(|a, b| a.folder() == b.folder()) {
        let programs = entries.iter().filter_map(|it| Path::new(&it.program).file_name());
        make(entries[0].folder().unwrap(), &Vec::from_iter(programs));
    }
}

/// Builds [`FOR_MPICH`] and the tests of fault tolerance with MPICH's own compiler, and returns that copy's root.
pub fn for_mpich() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(build_for_mpich);
    &ROOT
}

fn build_for_mpich() -> PathBuf {
    const FOLDERS: [&str; 2] = ["util", "ft"];
    unless_built("mpich-suite-mpich", (FOR_MPICH.concat() + &FOLDERS.concat()).as_bytes(), |root| {
        configure(root, [Path::new("mpicc.mpich"), Path::new("mpifort.mpich")], &[]);
        for folder in FOLDERS {
            run(Command::new("make").current_dir(root.join(folder)), LIMIT).assert_success();
        }
        for (folder, program) in FOR_MPICH.iter().filter_map(|it| it.rsplit_once('/')) {
            run(Command::new("make").arg(program).current_dir(root.join(folder)), LIMIT)
                .assert_success();
        }
    })
}

/// Gives `build` a fresh copy of the suite called `name`, unless there is one that was built from the same `inputs`.
fn unless_built(name: &str, inputs: &[u8], build: impl FnOnce(&Path)) -> PathBuf {
    let root = scratch().join(name);
    let stamp = root.join("built-from");
    if !fs::read(&stamp).is_ok_and(|it| it == inputs) {
        _ = fs::remove_dir_all(&root);
        run(Command::new("cp").arg("-a").arg(peer("mpich-suite")).arg(&root), LIMIT)
            .assert_success();
        build(&root);
        fs::write(stamp, inputs).unwrap();
    }
    root
}

fn configure(root: &Path, [compiler, fortran]: [&Path; 2], options: &[&str]) {
    // The suite's `configure` enables the `mpi_f08` tests only within MPICH's own build, so patch that
    // condition out.
    let script = fs::read_to_string(root.join("configure")).unwrap();
    let script = script
        .replace(r#""$enable_f08" = "yes" -a "$FROM_MPICH" = "yes""#, r#""$enable_f08" = "yes""#);
    fs::write(root.join("configure"), script).unwrap();
    let mut configure = Command::new("./configure");
    configure.args(["CC", "MPICC"].map(|name| format!("{name}={}", compiler.display())));
    configure
        .args(["F77", "MPIF77", "FC", "MPIFC"].map(|name| format!("{name}={}", fortran.display())));
    configure.args(["--enable-fortran=all", "FFLAGS=-w", "FCFLAGS=-w"]);
    configure.arg(format!("MPIEXEC={}", prefix().join("bin/mpiexec").display()));
    configure.args(["CFLAGS=-O1 -w", "--enable-threads=multiple"]).args(options);
    let unwanted = ["collalgo-tests", "cxx", "dependency-tracking", "shared"];
    configure.args(unwanted.map(|it| format!("--disable-{it}")));
    run(configure.current_dir(root), LIMIT).assert_success();
}
