//! The installed tree, its wrappers, its header and its libraries' symbols.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use weft_cluster_tests::{Job, install, prefix, run, scratch};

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

const STRICT: &[&str] = &["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

#[track_caller]
fn output(command: &Command) -> String {
    run(command, Duration::from_secs(60)).assert_success().stdout.clone()
}

fn tool(name: &str, flags: &[&str], file: impl AsRef<OsStr>) -> String {
    output(Command::new(name).args(flags).arg(file))
}

#[test]
fn staged_tree_works_after_a_move_to_an_awkward_path() {
    let directory = tempfile::tempdir_in(scratch()).unwrap();
    let at = |name| directory.path().join(name);
    let tree = at("moved, with 'quotes' and spaces");
    install(Path::new("/opt/my weft"), Some(&at("stage")));
    fs::rename(at("stage/opt/my weft"), &tree).unwrap();
    symlink(tree.join("bin/mpicc"), at("linked-cc")).unwrap();
    fs::write(at("hello.c"), HELLO).unwrap();
    fs::write(at("hello.cpp"), HELLO).unwrap();

    for (wrapper, standard, source) in [
        (at("linked-cc"), "-std=c99", "hello.c"),
        (tree.join("bin/mpicxx"), "-std=c++11", "hello.cpp"),
    ] {
        let compile = |args: &[&str]| {
            output(Command::new(&wrapper).current_dir(&directory).args(STRICT).args(args))
        };
        compile(&[standard, "-c", source]);
        compile(&["hello.o", "-o", "hello"]);
        compile(&["-v"]);
        assert!(tool("readelf", &["-d"], at("hello")).contains(tree.to_str().unwrap()));
        let mut mpirun = Command::new(tree.join("bin/mpirun"));
        mpirun.args(["-np", "2"]).arg(at("hello")).env_remove("LD_LIBRARY_PATH");
        assert_eq!(output(&mpirun), "2\n2\n");
    }

    let shown = output(Command::new(at("linked-cc")).args(["-show", "hello.c", "-o", "shown"]));
    output(Command::new("sh").current_dir(&directory).args(["-c", &shown]));
    assert_eq!(Job::new(at("shown")).ranks(1).run().assert_success().stdout, "1\n");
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
    ] {
        let library = prefix().join(file);
        assert!(tool("readelf", &["-d"], &library).contains(&format!("[{soname}]")));
        let symbols = tool("nm", &["--dynamic", "--defined-only"], &library);
        let functions = symbols.lines().filter_map(|line| Some(line.split_once(" T ")?.1));
        let (private, public): (BTreeSet<_>, _) = functions.partition(|it| it.starts_with("MPIR_"));
        assert_eq!(private.contains("MPIR_Dup_fn"), file.contains("mpich"));
        assert_eq!(public, declared, "{file}");
    }
}
