//! `--abi mpich`, with programs that Debian's MPICH builds, and the programs that are refused.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use weft_cluster_tests::{Job, Launcher, Outcome, prefix, repository, scratch};

/// `$MPICH` holds Debian's libraries. `ssh` stands for a login to this host, with nothing inherited.
const PRELUDE: &str = r#"
cd "$HERE"
PATH=$WEFT/bin:$PATH
MPICH=$(pkg-config --variable=libdir mpich)
printf '%s\n' '#!/bin/bash' 'exec env -i sh -c "${!#}"' >ssh
chmod +x ssh
export WEFT_SSH=$HERE/ssh
with_rpath() { cc $(pkg-config --cflags mpich) -Wl,--no-as-needed,--disable-new-dtags,-rpath,"$@"; }
"#;

/// A folder with the test programs' sources, in which scripts run.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(scratch()).unwrap();
        for name in ["library.c", "opener.c"] {
            let source = repository().join("cluster-tests/tests/swap").join(name);
            symlink(source, folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    fn with_file(self, name: &str, text: &str) -> Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn run(&self, script: &str) -> Outcome {
        let job = Job::new("bash").args(["-ec", &[PRELUDE, script].concat()]);
        job.env("HERE", self.0.path()).env("WEFT", prefix()).launcher(Launcher::Alone).run()
    }

    /// The words that `script` prints. It must succeed in silence, the loader's included.
    #[track_caller]
    fn words(&self, script: &str) -> Vec<String> {
        let outcome = self.run(script);
        assert_eq!(outcome.assert_success().stderr, "", "{outcome}");
        outcome.stdout.split_whitespace().map(String::from).collect()
    }

    /// Checks that no rank has run, and that one line says why.
    #[track_caller]
    fn assert_refused(&self, script: &str, code: i32, message: &[&str]) {
        let outcome = self.run(script);
        let seen = (outcome.status.code(), &*outcome.stdout, outcome.stderr.lines().count());
        assert_eq!(seen, (Some(code), "", 1), "{outcome}");
        outcome.assert_stderr_has(message);
    }
}

#[test]
fn weft_takes_the_place_of_mpich_under_either_name_whatever_the_rpath() {
    let bench = Bench::new();
    bench.words(
        r#"mpicc.mpich library.c -o plain
        with_rpath "$MPICH" library.c -lmpich -o debian
        ln -s "$MPICH/libmpich.so.12" libmpi.so.12
        with_rpath "$HERE" library.c "$WEFT/lib/mpich/libmpi.so.12" -o upstream"#,
    );
    for program in ["plain", "debian", "upstream"] {
        assert_eq!(bench.words(&format!("mpiexec -n 1 {program}")), ["MPICH"]);
        assert_eq!(bench.words(&format!("mpiexec -abi mpich -n 2 {program}")), ["weft"; 2]);
    }
}

#[test]
fn other_hosts_and_spawned_children_get_weft_too() {
    let bench = Bench::new();
    bench.words(r#"with_rpath "$MPICH" library.c -lmpich -o program"#);
    for line in ["-H localhost,far ./program localhost", "-n 2 ./program far"] {
        assert_eq!(bench.words(&format!("weft run --abi mpich {line}")), ["weft"; 3]);
    }
}

#[test]
fn library_that_is_opened_by_name_is_weft() {
    let names = Bench::new().words(
        "cc $(pkg-config --cflags mpich) opener.c -o opener
        for name in libmpi.so libmpi.so.12 libmpich.so.12; do mpiexec --abi mpich -n 1 opener $name; done",
    );
    assert_eq!(names, ["weft"; 3]);
}

#[test]
fn users_own_preloads_and_folders_are_kept() {
    let (bench, ours) = (Bench::new(), prefix().join("lib/mpich").display().to_string());
    for launcher in [
        "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine mpiexec -n 1",
        "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine mpiexec -H far",
        "mpiexec -n 1 -x LD_PRELOAD=libm.so.6 -genv LD_LIBRARY_PATH /mine",
    ] {
        let values =
            bench.words(&format!("{launcher} --abi mpich printenv LD_PRELOAD LD_LIBRARY_PATH"));
        assert!(values[0].starts_with(&format!("libm.so.6:{ours}/libmpi.so.12:")), "{values:?}");
        assert_eq!(values[1], format!("{ours}:/mine"));
    }
    let alone = bench.words("LD_LIBRARY_PATH= mpiexec -n 1 --abi mpich printenv LD_LIBRARY_PATH");
    assert_eq!(alone, [ours]);
}

/// Intel's and conda's libraries bind every symbol as they load, which `LD_BIND_NOW` asks of Debian's.
#[test]
fn bindings_that_are_listed_but_never_called_are_no_obstacle() {
    let libraries = Bench::new().words(
        r#"with_rpath "$MPICH" library.c -lmpichfort -lmpichcxx -lmpich -o debian
        for language in fort cxx; do ln -s "$MPICH/libmpich$language.so.12" libmpi$language.so.12; done
        with_rpath "$HERE" library.c "$WEFT"/lib/mpich/{empty/libmpi{fort,cxx},libmpi}.so.12 -o upstream
        LD_BIND_NOW=1 mpiexec --abi mpich -n 1 debian : -n 1 upstream"#,
    );
    assert_eq!(libraries, ["weft"; 2]);
}

#[test]
fn program_that_calls_the_fortran_bindings_is_refused() {
    let bench = Bench::new()
        .with_file("solver.f90", "subroutine solve()\nuse mpi\ncall MPI_Init(i)\nend\n")
        .with_file("main.f90", "call solve()\nend\n");
    bench.words(
        "mpif90.mpich main.f90 solver.f90 -o direct
        mpif90.mpich -shared -fPIC solver.f90 -o libsolver.so
        gfortran main.f90 -L. -lsolver -Wl,-rpath,'$ORIGIN' -o indirect
        mkdir links; ln -s ../indirect links",
    );
    for (line, caller) in [
        ("-n 2 direct", "direct"),
        ("-H far,farther links/indirect", "libsolver.so"),
        ("-n 1 echo started : -n 1 direct", "direct"),
    ] {
        let need = format!("{caller} needs MPICH's Fortran library for mpi_init_");
        bench.assert_refused(&format!("mpiexec --abi mpich {line}"), 126, &[&need, "leave out"]);
    }
}

#[test]
fn program_that_calls_the_cxx_bindings_is_refused() {
    let bench = Bench::new().with_file("old.cpp", "#include <mpi.h>\nint main() { MPI::Init(); }");
    let script = "mpicxx.mpich old.cpp -o old; mpiexec --abi mpich -n 2 old";
    bench.assert_refused(script, 126, &["no C++ bindings", "C functions"]);
}

#[test]
fn program_that_is_linked_to_open_mpi_is_refused() {
    let bench = Bench::new().with_file("main.c", "int main(void) { return 0; }");
    bench.words(
        r#"cc -shared -x c /dev/null -Wl,-soname,libmpi.so.40 -o libmpi.so.40
        with_rpath "$HERE" main.c libmpi.so.40 -o direct
        with_rpath "$HERE" -shared libmpi.so.40 -o libsolver.so
        with_rpath "$HERE" main.c -L. -lsolver -o indirect"#,
    );
    for line in ["direct", "--abi mpich direct", "--abi mpich indirect"] {
        let message = ["Open MPI (libmpi.so.40)", "rebuild it with weft's mpicc"];
        bench.assert_refused(&format!("mpiexec -n 2 {line}"), 126, &message);
    }
}

#[test]
fn program_of_the_other_abi_is_told_the_right_option() {
    let script = "mpicc library.c -o program; mpiexec --abi mpich -n 2 program";
    Bench::new().assert_refused(script, 126, &["libmpi_abi.so.1", "use --abi standard"]);
    let script = "mpicc.mpich library.c -o program; mpiexec --abi standard -n 2 program";
    Bench::new().assert_refused(script, 126, &["libmpich.so.12", "use --abi mpich"]);
}

#[test]
fn tree_that_cannot_be_preloaded_from_is_refused_with_the_cause() {
    let (bench, job) = (Bench::new(), "'my weft/bin/weft' run --abi mpich -n 2 echo started");
    bench.words(r#"mkdir -p 'my weft/bin'; cp "$WEFT/bin/weft" 'my weft/bin'"#);
    bench.assert_refused(job, 1, &["my weft/lib/mpich/libmpi.so.12", "make install"]);
    bench.words(r#"ln -s "$WEFT/lib" 'my weft'"#);
    bench.assert_refused(job, 1, &["my weft/lib/mpich", "cannot quote its ' '", "move weft"]);
}
