//! A program that cannot run on weft fails with the reason, and its ranks never run as singletons.

use crate::Workspace;

/// An MPI that knows no launcher. Without `PROFILED` it is the stub of a serial build.
const FOREIGN_MPI: &str = r#"
int MPI_Init(int *count, char ***words) { return 0; }
#ifdef PROFILED
int PMPI_Init(int *count, char ***words) { return 0; }
#endif
"#;

const CALLER: &str = "int MPI_Init(int *, char ***); int main(int n, char **w) { return n > 1 ? 0 : MPI_Init(0, 0); }";

#[test]
fn open_mpi_that_is_kept_is_an_error_that_names_its_library() {
    let workspace = Workspace::new();
    workspace.words("for_open_mpi library.c -o open");
    for line in ["open", "sh -c ./open", "env LD_BIND_NOW=1 ./open"] {
        let outcome =
            workspace.run(&format!("LD_LIBRARY_PATH=$OPEN_MPI mpiexec --abi own -n 2 {line}"));
        outcome.assert_stderr_has(&["/libmpi.so.40, an MPI", "job of one", "leave out --abi own"]);
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""), "{outcome}");
    }
}

#[test]
fn unknown_mpi_is_an_error_only_where_ranks_would_be_jobs_of_one() {
    let workspace = Workspace::new().with_file("loner.c", FOREIGN_MPI).with_file("main.c", CALLER);
    workspace.words(
        r#"cc -shared -fPIC -DPROFILED loner.c -o libmpi.so.20
        cc -shared -fPIC loner.c -o libmpiseq.so
        with_rpath "$HERE" main.c -L. -l:libmpi.so.20 -o old
        cc -shared -fPIC -DPROFILED -Wl,--hash-style=sysv loner.c -o libother.so
        with_rpath "$HERE" -fno-plt main.c -L. -lother -o other
        with_rpath "$HERE" main.c -L. -lmpiseq -o serial
        mpiexec -n 1 old
        mpiexec -n 2 old --version
        mpiexec -n 2 serial
        WEFT_TASK_FARM=on mpiexec -n 2 old
        mpiexec -n 2 mpiexec -n 1 old"#,
    );
    for (line, library) in [
        ("-n 2 other", "/libother.so, an MPI"),
        ("-H localhost,far sh -c ./old", "/libmpi.so.20, an MPI"),
    ] {
        let outcome = workspace.run(&format!("mpiexec {line}"));
        outcome.assert_stderr_has(&[library, "weft's mpicc", "WEFT_TASK_FARM=on"]);
        assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    }
}

#[test]
fn program_that_calls_the_cxx_bindings_is_refused() {
    let workspace =
        Workspace::new().with_file("old.cpp", "#include <mpi.h>\nint main() { MPI::Init(); }");
    workspace.words("mpicxx.mpich old.cpp -o old");
    for option in ["", "--abi mpich"] {
        let message = ["old needs _ZN3MPI4Init", "no C++ bindings", "C functions", "--abi own"];
        workspace.assert_refused(&format!("mpiexec {option} -n 2 old"), 126, &message);
    }
}

#[test]
fn program_of_another_abi_is_told_the_right_option() {
    let workspace = Workspace::new();
    workspace.words(
        "mpicc library.c -o standard; mpicc.mpich library.c -o mpich; for_open_mpi library.c -o openmpi",
    );
    for (option, program, library) in [
        ("mpich", "standard", "libmpi_abi.so.1"),
        ("standard", "mpich", "libmpich.so.12"),
        ("mpich", "openmpi", "libmpi.so.40"),
    ] {
        let line = format!("mpiexec --abi {option} -n 2 {program}");
        workspace.assert_refused(&line, 126, &[library, &format!("use --abi {program}")]);
    }
}

#[test]
fn command_without_libraries_runs_what_needs_none_of_them() {
    let workspace = Workspace::new();
    workspace.words(
        r#"mkdir -p 'my weft/bin'; cp "$WEFT/bin/weft" 'my weft/bin'
        mpicc library.c -o standard; mpicc.mpich library.c -o mpich"#,
    );
    let job = |line| format!("'my weft/bin/weft' run -n 2 {line}");
    for (line, word) in [("echo hi", "hi"), ("standard", "weft"), ("--abi own mpich", "MPICH")] {
        assert_eq!(workspace.words(&job(line)), [word; 2]);
    }
    workspace.assert_refused(&job("mpich"), 126, &["libmpich.so.12", "make install", "--abi own"]);
    let named = job("--abi mpich echo started");
    workspace.assert_refused(&named, 1, &["my weft/lib/mpich/libmpi.so.12", "make install"]);
    workspace.words(r#"ln -s "$WEFT/lib" 'my weft'"#);
    workspace.assert_refused(
        &named,
        1,
        &["my weft/lib/mpich", "cannot quote its ' '", "move weft"],
    );
}
