//! Installs weft and compiles C programs against it, each once per test process.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use crate::run;

const INSTALL_LIMIT: Duration = Duration::from_secs(30 * 60);
const COMPILE_LIMIT: Duration = Duration::from_secs(2 * 60);
const C_FLAGS: &[&str] = &["-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// The programs in `programs/` that run on any number of ranks and take no argument.
pub const SUITE: &[&str] = &[
    "environment",
    "sends",
    "matching",
    "requests",
    "predefined_types",
    "derived_types",
    "communicators",
    "attributes",
    "topologies",
    "collectives",
    "intercollectives",
    "neighbors",
    "errors",
    "object_errors",
    "collective_errors",
    "sessions",
    "partitioned",
    "generalized",
    "queries",
    "windows",
    "files",
];

/// The binary interface that a program is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// The standard ABI: compiled with weft's `mpicc`.
    Standard,
    /// MPICH's: compiled with MPICH's own header, and linked to weft's `libmpi.so.12`.
    Mpich,
    /// Open MPI's: compiled with the header of Debian's Open MPI, and linked to weft's `libmpi.so.40`.
    OpenMpi,
}

impl Abi {
    /// All three ABIs.
    pub const ALL: [Self; 3] = [Self::Standard, Self::Mpich, Self::OpenMpi];

    /// The path of weft's installed C library for this ABI.
    pub fn library(self) -> PathBuf {
        prefix().join(match self {
            Self::Standard => "lib/libmpi_abi.so.1",
            Self::Mpich => "lib/mpich/libmpi.so.12",
            Self::OpenMpi => "lib/openmpi/libmpi.so.40",
        })
    }
}

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the workspace")
}

/// A directory for the tests' files, inside Cargo's target directory.
pub fn scratch() -> &'static Path {
    static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
        // A test is `TARGET/PROFILE/deps/NAME`.
        let test = env::current_exe().expect("a test knows its own path");
        let target = test.ancestors().nth(3).expect("a test is inside the target directory");
        let scratch = target.join("cluster-tests");
        fs::create_dir_all(&scratch).expect("the target directory is writable");
        scratch
    });
    &SCRATCH
}

/// The folder of the UCX and libfabric that jobs should load. An empty path means the system's own.
pub fn network_libraries() -> PathBuf {
    env::var_os("NETWORK_LIBRARIES").unwrap_or_default().into()
}

/// Runs `scripts/install` with the dev profile. Most tests want [`prefix`] instead.
pub fn install(prefix: &Path, destdir: Option<&Path>) {
    let _lock = lock("install");
    let mut script = Command::new(repository().join("scripts/install"));
    // With any test among the targets, Cargo picks the features that the tests have, and builds no crate twice.
    script.arg(prefix).args(["dev", "--workspace", "--test", "docs"]);
    script.env("DESTDIR", destdir.unwrap_or(Path::new("")));
    script.env("CARGO_TARGET_DIR", scratch().parent().expect("it is inside the target directory"));
    run(&script, INSTALL_LIMIT).assert_success();
}

/// Where weft is installed. The first call builds and installs the tree as it stands, unless `INSTALLED_PREFIX` names
/// an installation for another CPU. `INSTALLED_CC` then names the C compiler for that CPU.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(installed) = env::var_os("INSTALLED_PREFIX") {
            return installed.into();
        }
        let prefix = scratch().join("prefix");
        install(&prefix, None);
        prefix
    });
    &PREFIX
}

/// Compiles `programs/NAME.c` into a program that finds weft with no variable set.
pub fn compile(name: &str, abi: Abi) -> PathBuf {
    static COMPILED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let program = scratch().join(format!("{name}-{abi:?}").to_lowercase());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    if !compiled.contains(&program) {
        let source = repository().join(format!("cluster-tests/programs/{name}.c"));
        let _lock = lock("compile");
        // Another test process may be running the last build, so it is replaced in one step.
        let fresh = program.with_extension("new");
        run(compiler(&source, abi).arg("-o").arg(&fresh), COMPILE_LIMIT).assert_success();
        fs::rename(fresh, &program).expect("the compiler made the program");
        compiled.insert(program.clone());
    }
    program
}

/// The command that compiles `source` for `abi`, to which the caller adds the output.
pub fn compiler(source: &Path, abi: Abi) -> Command {
    let cc = env::var_os("INSTALLED_CC").unwrap_or("cc".into());
    let mut command = match abi {
        Abi::Standard => Command::new(prefix().join("bin/mpicc")),
        Abi::Mpich | Abi::OpenMpi => Command::new(&cc),
    };
    command.env("MPICH_CC", cc);
    command.args(C_FLAGS).arg(source);
    match abi {
        Abi::Standard => return command,
        // GCC takes MPICH's `MPI_STATUSES_IGNORE`, the address 1, for an array that is too short.
        Abi::Mpich => command.args(mpich_include_flags()).arg("-Wno-stringop-overflow"),
        Abi::OpenMpi => command.args(open_mpi_include_flags()),
    };
    let library = abi.library();
    command.arg(&library).args(["-Xlinker", "-rpath", "-Xlinker"]).args(library.parent());
    command
}

/// The library folder of Debian's Open MPI, which is unpacked but not installed. Its headers are in
/// `openmpi/include`.
pub fn debian_open_mpi() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let _lock = lock("peers");
        let printed =
            run(Command::new(repository().join("scripts/peers")).arg("--open-mpi"), INSTALL_LIMIT);
        printed.assert_success().stdout.trim_end().into()
    });
    &FOLDER
}

/// Open MPI's header covers only MPI 3.1, so weft's prototypes are included after it. The compiler refuses
/// any prototype that differs.
fn open_mpi_include_flags() -> [OsString; 8] {
    let header = fs::read_to_string(prefix().join("include/mpi.h")).expect("weft is installed");
    // In Open MPI, `MPI_Aint_add` and `MPI_Aint_diff` are macros.
    let is_wanted = |line: &&str| {
        !line.starts_with(['#', ' ', '/', 't'])
            && line.ends_with(");")
            && !line.contains("MPI_T_")
            && !line.contains("MPI_Aint_")
    };
    let prototypes = scratch().join("prototypes.h");
    fs::write(&prototypes, Vec::from_iter(header.lines().filter(is_wanted)).join("\n"))
        .expect("the target directory is writable");
    [
        "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0".into(),
        "-DOMPI_WANT_MPI_INTERFACE_WARNING=0".into(),
        "-isystem".into(),
        debian_open_mpi().join("openmpi/include").into(),
        "-include".into(),
        repository().join("cluster-tests/programs/newer_open_mpi.h").into(),
        "-include".into(),
        prototypes.into(),
    ]
}

fn mpich_include_flags() -> Vec<String> {
    let shown = run(Command::new("mpicc.mpich").arg("-show"), COMPILE_LIMIT);
    shown.assert_success();
    let flags = shown.stdout.split_whitespace().filter(|flag| flag.starts_with("-I"));
    flags.map(String::from).collect()
}

/// Keeps other test processes out until the file is dropped.
fn lock(name: &str) -> File {
    let file = File::create(scratch().join(name).with_extension("lock")).expect("a lock file");
    file.lock().expect("the target directory supports locks");
    file
}
