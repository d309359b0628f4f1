//! weft's two ABIs, held against MPICH 5's `mpi_abi.h` and `mpi.h`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use weft_cluster_tests::{Job, prefix, repository, run, scratch};

use crate::{LIMIT, peer};

/// The handles and integers, whose sizes are compared.
const TYPES: &str = "Aint Count Offset Status Comm Datatype Errhandler File Group Info Message Op \
                     Request Session Win T_enum T_cvar_handle T_pvar_handle T_pvar_session \
                     T_event_instance T_event_registration T_cb_safety T_source_order";

/// Names in MPICH's headers that are no constants of the standard.
const NOT_CONSTANTS: &str = "MPI_H_ABI MPI_INCLUDED MPI_PROTO_H_INCLUDED MPI_FILE_DEFINED \
                             MPI_AINT_FMT_DEC_SPEC MPI_AINT_FMT_HEX_SPEC MPI_T_BIND_INVALID \
                             MPI_T_PVAR_CLASS_INVALID MPI_T_SCOPE_INVALID MPI_T_VERBOSITY_INVALID";

fn ours() -> PathBuf {
    prefix().join("include/mpi.h")
}

fn theirs(name: &str) -> PathBuf {
    peer("mpich/include").join(name)
}

/// It finds what `header` includes beside it.
fn compiler(header: &Path) -> Command {
    let mut command = Command::new("cc");
    command.arg("-I").arg(header.parent().unwrap());
    command
}

fn output(command: &mut Command) -> String {
    run(command, LIMIT).assert_success().stdout.clone()
}

/// Each function of `header` with its prototype, as the compiler has read it.
fn prototypes(header: &Path) -> BTreeMap<String, String> {
    let listing = tempfile::NamedTempFile::new_in(scratch()).unwrap();
    output(
        compiler(header)
            .args(["-fsyntax-only", "-xc", "-aux-info"])
            .arg(listing.path())
            .arg(header),
    );
    let listing = fs::read_to_string(listing).unwrap();
    let functions = listing.lines().filter_map(|line| {
        let prototype = line.split_once("*/ ")?.1;
        let name = prototype.split_once(" (")?.0.rsplit(' ').next()?;
        Some((name.to_owned(), prototype.to_owned()))
    });
    functions.filter(|(name, _)| name.starts_with("MPI_") || name.starts_with("PMPI_")).collect()
}

/// The macros with no parameters and the members of enumerations in `header`.
fn constants(header: &Path) -> BTreeSet<String> {
    let text = output(compiler(header).args(["-E", "-P", "-dD", "-xc"]).arg(header));
    let (mut names, mut undone) = (BTreeSet::new(), BTreeSet::new());
    for line in text.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#undef", name] => undone.insert(name),
            ["#define", name, ..] | [name, "=", ..] => names.insert(name),
            _ => false,
        };
    }
    let is_constant = |name: &&&str| {
        name.starts_with("MPI_")
            && !name.contains('(')
            && !NOT_CONSTANTS.split(' ').any(|it| it == **name)
    };
    names.difference(&undone).filter(is_constant).map(ToString::to_string).collect()
}

/// Compiles a program against `header`, and returns what it finds each expression to be.
fn evaluate(header: &Path, libraries: &[PathBuf], expressions: &[String]) -> BTreeMap<String, i64> {
    let print = |it| format!("    printf(\"%lld\\n\", (long long)(intptr_t)({it}));\n");
    let body: String = expressions.iter().map(print).collect();
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let [source, program] = ["show.c", "show"].map(|name| folder.path().join(name));
    fs::write(
        &source,
        format!("#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}\n"),
    )
    .unwrap();
    output(
        compiler(header)
            .arg("-include")
            .arg(header)
            .arg(source)
            .args(libraries)
            .arg("-o")
            .arg(&program),
    );
    let values = output(Command::new(program).env("LD_LIBRARY_PATH", prefix().join("lib/mpich")));
    expressions.iter().cloned().zip(values.lines().map(|it| it.parse().unwrap())).collect()
}

/// Fails unless `prototypes` agree with `header`: the compiler refuses a second declaration of another type.
fn assert_declared_alike<'a>(header: &Path, prototypes: impl Iterator<Item = &'a String>) {
    let unshadow = |it: &String| {
        let name = it.split_once(" (").unwrap().0.rsplit(' ').next().unwrap();
        format!("#undef {name}\n{it}\n")
    };
    let source = tempfile::NamedTempFile::new_in(scratch()).unwrap();
    fs::write(&source, prototypes.map(unshadow).collect::<String>()).unwrap();
    output(
        compiler(header)
            .args(["-fsyntax-only", "-Werror", "-xc", "-include"])
            .arg(header)
            .arg(source.path()),
    );
}

#[test]
fn header_has_every_constant_size_and_offset_of_the_standard_abi() {
    let names = constants(&theirs("mpi_abi.h"));
    assert!(names.len() > 350, "{names:?}");
    let sizes = TYPES.split_whitespace().map(|it| format!("sizeof(MPI_{it})"));
    let offsets =
        ["SOURCE", "TAG", "ERROR", "internal"].map(|it| format!("offsetof(MPI_Status, MPI_{it})"));
    let widths = names.iter().map(|name| format!("sizeof({name})"));
    let all = Vec::from_iter(names.iter().cloned().chain(widths).chain(sizes).chain(offsets));
    let [expected, found] =
        [theirs("mpi_abi.h"), ours()].map(|header| evaluate(&header, &[], &all));
    assert_eq!(Vec::from_iter(found.iter().filter(|&(it, value)| expected[it] != *value)), []);
}

/// weft has no header for MPICH's ABI: its library is built from this column of the table.
#[test]
fn table_has_every_constant_of_mpichs_abi() {
    let table = fs::read_to_string(repository().join("capi/table/constants.txt")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with("MPI"));
    let rows = BTreeMap::from_iter(rows.map(|row| {
        let words = Vec::from_iter(row.split_whitespace());
        (words[0].to_owned(), words[2])
    }));
    let absent =
        Vec::from_iter(constants(&theirs("mpi.h")).into_iter().filter(|it| !rows.contains_key(it)));
    assert_eq!(absent, [""; 0]);

    // A handle is an `int`, which the table writes with no sign.
    let compare = |(name, value)| format!("(unsigned)(intptr_t){name} == (unsigned)({value})");
    // The library's status is laid out as the constants for Fortran say.
    let field = |it| format!("offsetof(MPI_Status, MPI_{it}) == MPI_F_{it} * sizeof(int)");
    let layout = ["SOURCE", "TAG", "ERROR"].map(field).into_iter();
    let layout = layout.chain(["sizeof(MPI_Status) == MPI_F_STATUS_SIZE * sizeof(int)".into()]);
    let values = rows.into_iter().filter(|&(_, value)| value != "-").map(compare);
    let comparisons = Vec::from_iter(values.chain(layout));
    let results =
        evaluate(&theirs("mpi.h"), &[prefix().join("lib/mpich/libmpi.so.12")], &comparisons);
    assert_eq!(Vec::from_iter(results.iter().filter(|&(_, &is_equal)| is_equal == 0)), []);
}

#[test]
fn every_function_of_either_header_is_declared_with_its_prototype() {
    let declared = prototypes(&ours());
    for header in ["mpi_abi.h", "mpi.h"].map(theirs) {
        let expected = prototypes(&header);
        assert!(expected.len() > 2 * 660, "{}", expected.len());
        let absent = Vec::from_iter(expected.keys().filter(|name| !declared.contains_key(*name)));
        assert_eq!(absent, [""; 0]);
        let shared = declared.iter().filter(|(name, _)| expected.contains_key(*name));
        assert_declared_alike(&header, shared.map(|(_, prototype)| prototype));
    }
}

#[test]
fn library_has_the_data_symbols_of_mpichs() {
    let data_symbols = |library: PathBuf| {
        let symbols = output(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library));
        let data = symbols.lines().filter(|line| !line.contains(" T ") && !line.contains(" W "));
        BTreeSet::from_iter(data.filter_map(|it| Some(it.split_once(" MPI_")?.1.to_owned())))
    };
    let expected = data_symbols(peer("mpich/lib/libmpi.so.12"));
    assert!(expected.contains("UNWEIGHTED"));
    assert_eq!(data_symbols(prefix().join("lib/mpich/libmpi.so.12")), expected);
}

#[test]
fn programs_that_mpichs_compiler_built_for_the_standard_abi_run() {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    // Some of their checks hold only on weft.
    for name in ["errors", "sessions", "collectives", "derived_types", "attributes"] {
        let program = folder.path().join(name);
        let source = repository().join(format!("cluster-tests/programs/{name}.c"));
        output(
            Command::new(peer("mpich/bin/mpicc_abi"))
                .env("MPICH_CC", "cc")
                .arg(source)
                .arg("-o")
                .arg(&program),
        );
        let job = Job::new("--abi").args(["standard"]).args([program]);
        assert_eq!(job.ranks(3).run().assert_success().stdout, "passed on 3 ranks\n");
    }
}
