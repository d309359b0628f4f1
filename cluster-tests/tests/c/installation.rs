//! The installed tree, the tools that find it, and its libraries' symbols.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use weft_cluster_tests::{in_shell, install, prefix, run, scratch};

/// Valid as C and as C++.
const HELLO: &str = r#"
#include <mpi.h>
#include <stdio.h>
int main(void) {
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d\n", size);
    return MPI_Finalize();
}
"#;

const PROJECT: &str = r#"
cmake_minimum_required(VERSION 3.18)
project(hello C CXX)
find_package(MPI REQUIRED COMPONENTS C CXX)
message(STATUS "MPI ${MPI_C_VERSION} and ${MPI_CXX_VERSION}, started by ${MPIEXEC_EXECUTABLE}")
add_executable(hello-c hello.c)
target_link_libraries(hello-c MPI::MPI_C)
add_executable(hello-cxx hello.cpp)
target_link_libraries(hello-cxx MPI::MPI_CXX)
"#;

const MESON_PROJECT: &str = "
project('hello', 'c', 'cpp')
executable('hello-c', 'hello.c', dependencies: dependency('mpi', language: 'c'))
executable('hello-cxx', 'hello.cpp', dependencies: dependency('mpi', language: 'cpp'))
";

/// A `configure.ac` that uses `AX_MPI`, and writes the commands that build the programs into the file
/// `build`.
const CONFIGURE: &str = r#"
AC_INIT([hello], [1])
AC_PROG_CC
AC_PROG_CXX
AX_MPI([], [AC_MSG_ERROR([no MPI for C])])
AC_LANG_PUSH([C++])
AX_MPI([], [AC_MSG_ERROR([no MPI for C++])])
AC_LANG_POP([C++])
echo "$MPICC hello.c $MPILIBS -o hello-c; $MPICXX hello.cpp $MPILIBS -o hello-cxx" >build
"#;

/// As `CONFIGURE`, for a project that is given the wrapper as its compiler.
const PLAIN_CONFIGURE: &str = r#"
AC_INIT([hello], [1])
AC_PROG_CC
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no header])])
AC_CHECK_LIB([mpi], [MPI_Init], [], [AC_MSG_ERROR([no library])])
echo "$CC hello.c $LIBS -o plain" >build
"#;

const STRICT: &str = "-Wall -Wextra -Wpedantic -Werror";
const AWKWARD: &str = r#"moved, with 'both' "quotes", `spaces` and $more"#;
const LIMIT: Duration = Duration::from_secs(180);

#[track_caller]
fn output(command: &Command) -> String {
    run(command, LIMIT).assert_success().stdout.clone()
}

fn tool(name: &str, flags: &[&str], file: impl AsRef<OsStr>) -> String {
    output(Command::new(name).args(flags).arg(file))
}

/// A folder with a program's sources and a weft that was staged there, and then moved.
struct Site {
    directory: TempDir,
    tree: PathBuf,
}

impl Site {
    fn with_weft_in(name: &str) -> Self {
        let directory = tempfile::tempdir_in(scratch()).unwrap();
        let at = |name| directory.path().join(name);
        let tree = at(name);
        install(Path::new("/opt/my weft"), Some(&at("stage")));
        fs::rename(at("stage/opt/my weft"), &tree).unwrap();
        for (name, text) in [
            ("hello.c", HELLO),
            ("hello.cpp", HELLO),
            ("CMakeLists.txt", PROJECT),
            ("meson.build", MESON_PROJECT),
            ("configure.ac", CONFIGURE),
            ("plain.ac", PLAIN_CONFIGURE),
        ] {
            fs::write(at(name), text).unwrap();
        }
        Self { directory, tree }
    }

    /// What `script` prints in bash, where `$TREE` is weft.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c", script]).current_dir(&self.directory);
        output(bash.env("TREE", &self.tree).env_remove("LD_LIBRARY_PATH").env_remove("MANPATH"))
    }

    /// Checks that `program` finds this weft with no variable set, and runs as a job.
    #[track_caller]
    fn assert_runs(&self, program: &str) {
        // Meson's rpath starts at the program's folder.
        let libraries = self.shell(&format!("ldd {program}")).replace("/build/../", "/");
        assert!(libraries.contains(&format!("=> {}/", self.tree.display())), "{libraries}");
        assert_eq!(self.shell(&format!(r#""$TREE/bin/mpirun" -np 2 {program}"#)), "2\n2\n");
    }
}

#[test]
fn wrappers_build_programs_after_a_move_to_an_awkward_path() {
    let site = Site::with_weft_in(AWKWARD);
    site.shell(r#"ln -s "$TREE/bin/mpicc" linked-cc"#);
    for (wrapper, standard, source) in [
        ("./linked-cc", "c99", "hello.c"),
        (r#""$TREE/bin/mpicxx""#, "c++11", "hello.cpp"),
        (r#""$TREE/bin/mpic++""#, "c++20", "hello.cpp"),
        (r#""$TREE/bin/mpiCC""#, "c++17", "hello.cpp"),
    ] {
        site.shell(&format!(
            "{wrapper} {STRICT} -std={standard} -c {source}
            {wrapper} {STRICT} hello.o -o hello
            {wrapper} -v"
        ));
        site.assert_runs("./hello");
    }
}

#[test]
fn what_the_wrapper_shows_builds_a_program() {
    let site = Site::with_weft_in(AWKWARD);
    for command in [
        "$(mpicc -show hello.c -o hello)",
        "$(mpicc --showme hello.c -o hello)",
        "$(mpicc -compile-info -c hello.c); $(mpicc -link_info hello.o -o hello)",
        "$(mpicc -showme:command) $(mpicc --showme:compile) hello.c $(mpicc -showme:link) -o hello",
        "cc -I $(mpicc --showme:incdirs) hello.c -L $(mpicc --showme:libdirs) -o hello \
         -l$(mpicc --showme:libs) -Xlinker -rpath -Xlinker $(mpicc --showme:libdirs)",
    ] {
        site.shell(&format!(r#"rm -f hello; PATH=$TREE/bin:$PATH; sh -ec "{command}""#));
        site.assert_runs("./hello");
    }
}

#[test]
fn wrapper_answers_the_other_queries_and_refuses_an_unknown_one() {
    let mpicxx = prefix().join("bin/mpicxx");
    let ask = |words: &[&str]| run(Command::new(&mpicxx).args(words), LIMIT);
    for (words, answer) in [
        (&["--showme:version"][..], concat!("weft ", env!("CARGO_PKG_VERSION"), "\n")),
        (&["--showme:command"], "c++\n"),
        (&["--showme:command", "-cxx=ccache clang++"], "ccache clang++\n"),
    ] {
        assert_eq!(ask(words).assert_success().stdout, answer);
    }
    assert!(!ask(&["--compile-info"]).assert_success().stdout.contains("-lmpi_abi"));
    ask(&["-I", ".", "-v"]).assert_success();
    assert!(!ask(&["-show", "-r", "a.o"]).assert_success().stdout.contains("-lmpi_abi"));
    let refusal = ask(&["-showme:flags"]);
    assert_eq!(refusal.assert_stderr_has(&["-showme:flags", "use compile"]).status.code(), Some(2));
}

#[test]
fn wrappers_take_the_compiler_and_flags_from_the_other_mpis_variables() {
    for (line, answer) in [
        ("MPICH_CC=one OMPI_CC=two MPICH_CXX=other mpicc -showme:command", "one"),
        ("MPICH_CC= OMPI_CC='ccache two' I_MPI_CC=three mpicc -showme:command", "ccache two"),
        ("I_MPI_CXX=three OMPI_CC=other mpiCC -showme:command", "three"),
        ("OMPI_CXX=two mpicxx -cxx=given -showme:command", "given"),
        ("OMPI_CC=mpicc mpicc -showme:command", "cc"),
        ("OMPI_CPPFLAGS=-DA OMPI_CFLAGS=-O3 OMPI_CXXFLAGS=-O1 mpicc -showme:compile", " -DA -O3"),
        ("OMPI_LDFLAGS=-s mpicc -showme:link", " -s -lmpi_abi"),
    ] {
        let printed = in_shell(line).run().assert_success().stdout.trim_end().to_owned();
        let is_flags = answer.starts_with(' ');
        assert!(printed == answer || is_flags && printed.ends_with(answer), "{line}: {printed}");
    }
}

/// Debian's MPICH has libraries of the same names, which must not be linked instead.
#[test]
fn other_mpis_names_for_the_library_link_weft() {
    let site = Site::with_weft_in("weft");
    site.shell("weft/bin/mpicc -Wl,--no-as-needed hello.c -lmpi -l mpich -lmpichcxx -lmpichfort -lm -o hello");
    let needed = site.shell("readelf -d hello | grep -o 'lib[a-z_]*\\.so'");
    assert_eq!(needed, "libmpi_abi.so\nlibweft_fortran.so\nlibm.so\nlibc.so\n");
    site.assert_runs("./hello");
}

/// Debian's MPICH is on `PATH` too.
#[test]
fn cmake_finds_weft_for_c_and_cxx() {
    let site = Site::with_weft_in("moved weft");
    for cmake in [r#"PATH=$TREE/bin:$PATH cmake"#, r#"cmake "-DMPI_HOME=$TREE""#] {
        let log = site.shell(&format!("rm -rf build; {cmake} -B build; cmake --build build"));
        let found = format!("MPI 5.0 and 5.0, started by {}/bin/mpiexec", site.tree.display());
        assert!(log.contains(&found), "{log}");
        site.assert_runs("build/hello-c");
        site.assert_runs("build/hello-cxx");
    }
}

/// Meson takes the highest version among the wrappers' names, so `rival` has each, as Open MPI does.
#[test]
fn meson_finds_weft_by_its_wrappers_and_by_pkg_config() {
    let site = Site::with_weft_in("moved weft");
    site.shell(
        r#"mkdir rival
        for name in mpicc mpicxx mpic++ mpiCC; do
            printf '#!/bin/sh\necho Open MPI 5.0.8\n' >rival/$name; chmod +x rival/$name
        done"#,
    );
    for variable in ["PATH=$TREE/bin:$PWD/rival:$PATH", "PKG_CONFIG_PATH=$TREE/lib/pkgconfig"] {
        site.shell(&format!("rm -rf build; {variable} meson setup build; ninja -C build"));
        site.assert_runs("build/hello-c");
        site.assert_runs("build/hello-cxx");
    }
}

#[test]
fn autoconf_finds_weft_by_its_macro_and_as_the_compiler() {
    let site = Site::with_weft_in("moved weft");
    site.shell(
        "PATH=$TREE/bin:$PATH
        cat /usr/share/aclocal/ax_mpi.m4 >aclocal.m4
        autoconf; ./configure; sh -e build
        autoconf plain.ac >configure; ./configure CC=mpicc; sh -e build",
    );
    for program in ["./hello-c", "./hello-cxx", "./plain"] {
        site.assert_runs(program);
    }
}

#[test]
fn pkg_config_finds_weft_under_each_name() {
    let site = Site::with_weft_in("moved weft");
    for name in ["weft", "mpi", "mpi-c", "mpi-cxx", "ompi-c", "ompi-cxx"] {
        let version = env!("CARGO_PKG_VERSION");
        site.shell(&format!(
            r#"export PKG_CONFIG_PATH=$TREE/lib/pkgconfig
            pkg-config --exact-version={version} {name}
            sh -c "cc hello.c $(pkg-config --cflags --libs {name}) -o {name}""#
        ));
        site.assert_runs(&format!("./{name}"));
    }
}

#[test]
fn module_brings_the_commands_and_pages_and_takes_them_away() {
    let site = Site::with_weft_in("moved weft");
    site.shell(r#"mkdir -p linked/weft; ln -s "$TREE"/share/modulefiles/weft/* linked/weft"#);
    for modules in ["$TREE/share/modulefiles", "$PWD/linked"] {
        let found = site.shell(&format!(
            r#"source /usr/share/modules/init/bash
            module use "{modules}"
            before=$PATH
            module load weft
            command -v mpicc
            man --where weft
            echo "$MPI_HOME/"
            pkg-config --exists weft
            [[ :$MANPATH: == *::* ]]
            module unload weft
            [[ $PATH == "$before" && -z $MPI_HOME ]]"#
        ));
        let ours = ["bin/mpicc", "share/man/man1/weft.1", ""].map(|it| site.tree.join(it));
        assert_eq!(Vec::from_iter(found.lines().map(Path::new)), ours);
    }
}

#[test]
fn manual_pages_and_completions_know_the_options() {
    let site = Site::with_weft_in("weft");
    for (page, words) in [
        ("weft", "weft-bench(1)"),
        ("weft-bench", "--sizes"),
        ("weft-run", "--abi"),
        ("mpiexec", "--hostfile"),
        ("mpirun", "--map-by"),
    ] {
        let text = site.shell(&format!("LC_ALL=C man --manpath weft/share/man {page}"));
        assert!(text.contains(words), "{text}");
    }
    for (line, completion) in
        [("weft ru", "run"), ("weft bench lat", "latency"), ("mpiexec --abi m", "mpich")]
    {
        let offered = site.shell(&format!(
            r#"COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            source weft/share/bash-completion/completions/$COMP_WORDS.bash
            _$COMP_WORDS $COMP_WORDS ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}
            echo "${{COMPREPLY[@]}}""#
        ));
        assert_eq!(offered.trim_end(), completion);
    }
    site.shell("grep -q hostfile weft/share/zsh/site-functions/_mpirun");
    site.shell("grep -q hostfile weft/share/fish/vendor_completions.d/weft.fish");
}

#[test]
fn libraries_have_their_sonames_and_export_what_the_header_declares() {
    let header = fs::read_to_string(prefix().join("include/mpi.h")).unwrap();
    let prototypes = header.lines().filter(|line| !line.starts_with(['#', ' ', '/', 't']));
    let declared: BTreeSet<_> =
        prototypes.filter_map(|line| line.split_once('(')?.0.split(' ').next_back()).collect();
    assert!(declared.contains("MPI_Send") && declared.contains("PMPI_Send_c"));

    for (file, soname) in [
        ("lib/libmpi_abi.so", "libmpi_abi.so.1"),
        ("lib/mpich/libmpi.so.12", "libmpi.so.12"),
        ("lib/mpich/libmpich.so.12", "libmpi.so.12"),
        ("lib/openmpi/libmpi.so.40", "libmpi.so.40"),
    ] {
        let library = prefix().join(file);
        assert!(tool("readelf", &["-d"], &library).contains(&format!("[{soname}]")));
        let symbols = tool("nm", &["--dynamic", "--defined-only"], &library);
        let functions = symbols.lines().filter_map(|line| Some(line.split_once(" T ")?.1));
        let functions = BTreeSet::from_iter(functions);
        assert_eq!(Vec::from_iter(declared.difference(&functions)), [&""; 0], "{file}");
        assert_eq!(functions == declared, soname == "libmpi_abi.so.1", "{file}");
        assert_eq!(functions.contains("MPIR_Dup_fn"), file.contains("mpich"));
        assert_eq!(functions.contains("OMPI_C_MPI_DUP_FN"), file.contains("openmpi"));
    }
}
