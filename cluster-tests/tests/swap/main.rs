//! Programs that are built for Debian's MPICH and Open MPI run on weft, or are told why not.

mod named;
mod non_mpi;
mod refusals;

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use weft_cluster_tests::{
    Job, Launcher, Outcome, debian_open_mpi, on_cluster, prefix, repository, scratch,
};

/// `$MPICH` and `$OPEN_MPI` hold Debian's libraries. `ssh` stands for a login to this host, with nothing inherited.
const PRELUDE: &str = r#"
cd "$HERE"
PATH=$WEFT/bin:$PATH
MPICH=$(pkg-config --variable=libdir mpich)
printf '%s\n' '#!/bin/bash' 'exec env -i sh -c "${!#}"' >ssh
chmod +x ssh
export WEFT_SSH=$HERE/ssh
with_rpath() { cc $(pkg-config --cflags mpich) -Wl,--no-as-needed,--disable-new-dtags,-rpath,"$@"; }
for_open_mpi() {
    cc -isystem "$OPEN_MPI/openmpi/include" "$@" "$OPEN_MPI/libmpi.so.40" -Wl,--disable-new-dtags,-rpath,"$OPEN_MPI"
}
"#;

/// A folder with the test programs' sources, in which scripts run.
struct Workspace(TempDir);

impl Workspace {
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
        self.prepare(job).launcher(Launcher::Alone).run()
    }

    fn prepare(&self, job: Job) -> Job {
        job.env("HERE", self.0.path()).env("WEFT", prefix()).env("OPEN_MPI", debian_open_mpi())
    }

    /// The words that `script` prints. The script must succeed with nothing on standard error, even from the
    /// loader.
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

/// Builds `library.c` in every way, and gives the programs' names. All but the first have a `DT_RPATH`.
fn build_for_each_mpi(workspace: &Workspace) -> [&'static str; 5] {
    workspace.words(
        r#"mpicc.mpich library.c -o plain
        with_rpath "$MPICH" library.c -lmpich -o debian
        ln -s "$MPICH/libmpich.so.12" libmpi.so.12
        with_rpath "$HERE" library.c "$WEFT/lib/mpich/libmpi.so.12" -o upstream
        for_open_mpi library.c -o open
        cc -shared -x c /dev/null -o libmpi_abi.so.1
        cc -I "$WEFT/include" library.c "$WEFT/lib/libmpi_abi.so.1" -o standard \
            -Wl,--disable-new-dtags,-rpath,"$HERE""#,
    );
    ["plain", "debian", "upstream", "open", "standard"]
}

#[test]
fn weft_takes_the_place_of_each_mpi_whatever_the_rpath_and_behind_a_script() {
    let workspace = Workspace::new();
    for program in build_for_each_mpi(&workspace) {
        assert_eq!(workspace.words(&format!("mpiexec -n 2 {program}")), ["weft"; 2]);
        let script = format!(r#"mpiexec -n 2 sh -c "LD_LIBRARY_PATH=$MPICH ./{program}; true""#);
        assert_eq!(workspace.words(&script), ["weft"; 2]);
    }
    assert_eq!(workspace.words("mpiexec -n 1 debian : -n 1 open : -n 1 standard"), ["weft"; 3]);
}

#[test]
fn fortran_programs_get_weft_whatever_the_rpath() {
    let source = "use mpi
        character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
        call MPI_Init(ierror)
        call MPI_Get_library_version(version, length, ierror)
        call MPI_Comm_size(MPI_COMM_WORLD, number, ierror)
        print '(a4,i0)', version, number
        call MPI_Finalize(ierror)
        end";
    let libraries = Workspace::new().with_file("main.f90", source).words(
        r#"mpif90.mpich main.f90 -Wl,--disable-new-dtags,-rpath,"$MPICH" -o mpich
        gfortran -I "$OPEN_MPI"/fortran/gfortran-mod-*/openmpi -c main.f90
        gfortran main.o "$OPEN_MPI/libmpi_mpifh.so.40" -Wl,--disable-new-dtags,-rpath,"$OPEN_MPI" -o openmpi
        for abi in mpich openmpi; do mpiexec -n 2 ./$abi; mpiexec --abi $abi -n 2 ./$abi; done"#,
    );
    assert_eq!(libraries, ["weft2"; 8]);
}

#[test]
fn other_hosts_and_spawned_children_get_weft_too() {
    let workspace = Workspace::new();
    workspace
        .words(r#"with_rpath "$MPICH" library.c -lmpich -o mpich; for_open_mpi library.c -o open"#);
    for line in [
        "-H localhost,far ./open localhost",
        "-n 2 ./mpich far",
        "--abi mpich -H localhost,far ./mpich localhost",
        "--abi openmpi -n 2 ./open far",
    ] {
        assert_eq!(workspace.words(&format!("weft run {line}")), ["weft"; 3]);
    }
    // No launcher has prepared this parent.
    assert_eq!(
        workspace.words("mpicc library.c -o parent; ./parent localhost ./mpich"),
        ["weft"; 2]
    );
}

/// The second word says whether the library has Open MPI's ABI.
#[test]
fn library_that_is_opened_is_weft_in_the_abi_of_the_one_that_was_meant() {
    let workspace = Workspace::new();
    workspace.words(
        r#"cc $(pkg-config --cflags mpich) opener.c -o opener
        mkdir one other
        ln -s "$MPICH/libmpich.so.12" one/libmpi.so
        ln -s "$OPEN_MPI/libmpi.so.40" other/libmpi.so"#,
    );
    for (line, abi) in [
        ("opener libmpi.so.12", "other"),
        ("opener libmpi.so.40", "open"),
        ("opener libmpi_abi.so.1", "other"),
        ("opener $MPICH/libmpich.so.12", "other"),
        ("opener $(realpath $OPEN_MPI/libmpi.so.40)", "open"),
        ("opener one/libmpi.so", "other"),
        ("opener other/libmpi.so", "open"),
        ("-x LD_LIBRARY_PATH=other opener libmpi.so", "open"),
        ("-x LD_LIBRARY_PATH=one opener libmpi.so.40 libmpi.so", "open"),
        ("opener absent/libmpi.so.12 other/libmpi.so", "open"),
        ("--abi mpich opener libmpi.so", "other"),
        ("--abi mpich opener libmpich.so.12", "other"),
        ("--abi openmpi opener libmpi.so", "open"),
    ] {
        assert_eq!(
            workspace.words(&format!("mpiexec -n 2 {line}")),
            ["weft", abi].repeat(2),
            "{line}"
        );
    }
}

#[test]
fn file_with_a_librarys_name_that_is_none_gets_the_loaders_own_message() {
    let workspace = Workspace::new();
    workspace.words("cc $(pkg-config --cflags mpich) opener.c -o opener");
    for fill in ["true", "echo 'INPUT(-lmpich)'", "head -c 100 $MPICH/libmpich.so.12"] {
        let outcome = workspace.run(&format!("{fill} >libmpi.so; mpiexec -n 1 opener ./libmpi.so"));
        assert_eq!(outcome.assert_stderr_has(&["./libmpi.so: "]).status.code(), Some(1));
    }
}

#[test]
fn profiler_comes_before_weft_whether_it_is_preloaded_or_linked() {
    let profiler = r#"#include <mpi.h>
        #include <stdio.h>
        int MPI_Init(int *count, char ***words) { int code = PMPI_Init(count, words); puts("seen"); return code; }"#;
    let mut words = Workspace::new().with_file("profiler.c", profiler).words(
        r#"with_rpath "$MPICH" -shared -fPIC profiler.c -lmpich -o libprofiler.so
        with_rpath "$MPICH" library.c -lmpich -o plain
        with_rpath "$MPICH:$HERE" library.c -L. -lprofiler -lmpich -o linked
        mpiexec -n 1 linked : -n 1 env LD_PRELOAD=./libprofiler.so ./plain"#,
    );
    words.sort();
    assert_eq!(words, ["seen", "seen", "weft", "weft"]);
}

/// Intel's and conda's libraries bind every symbol as they load, which `LD_BIND_NOW` asks of Debian's.
#[test]
fn bindings_that_are_listed_but_never_called_are_no_obstacle() {
    let libraries = Workspace::new().words(
        r#"with_rpath "$MPICH" library.c -lmpichfort -lmpichcxx -lmpich -o debian
        for language in fort cxx; do
            cc -shared -x c /dev/null -Wl,-soname,libmpi$language.so.12 -o $language.so
            ln -s "$MPICH/libmpich$language.so.12" libmpi$language.so.12
        done
        with_rpath "$HERE" library.c fort.so cxx.so "$WEFT/lib/mpich/libmpi.so.12" -o upstream
        LD_BIND_NOW=1 mpiexec -n 1 debian : -n 1 upstream
        LD_BIND_NOW=1 mpiexec --abi mpich -n 1 debian : -n 1 upstream"#,
    );
    assert_eq!(libraries, ["weft"; 4]);
}

#[test]
fn tree_with_an_awkward_path_serves_too() {
    let libraries = Workspace::new().words(
        r#"mkdir 'my $weft;'; cp -al "$WEFT"/{bin,lib} 'my $weft;'
        for_open_mpi library.c -o open
        'my $weft;/bin/mpiexec' -n 2 open
        'my $weft;/bin/mpiexec' -n 1 valgrind -q true"#,
    );
    assert_eq!(libraries, ["weft"; 2]);
}

#[test]
fn module_gives_weft_under_srun_until_it_is_unloaded() {
    let workspace = Workspace::new();
    build_for_each_mpi(&workspace);
    let script = r#"source /usr/share/modules/init/bash
        module use "$WEFT/share/modulefiles"
        module load weft
        srun --mpi=pmi2 -N2 -n2 "$HERE/debian"
        srun --mpi=pmix -N2 -n2 sh -c "$HERE/open"
        valgrind -q --error-exitcode=9 true
        mpiexec --abi own -n 1 "$HERE/debian"
        module unload weft
        [[ -z $LD_AUDIT$VALGRIND_OPTS ]]
        srun --mpi=pmi2 -n1 "$HERE/debian""#;
    let outcome = workspace.prepare(on_cluster(2, script)).run();
    let libraries = Vec::from_iter(outcome.assert_success().stdout.split_whitespace());
    assert_eq!(libraries, ["weft", "weft", "weft", "weft", "MPICH", "MPICH"], "{outcome}");
}
