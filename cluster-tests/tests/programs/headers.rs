//! Compares weft's three ABIs with MPICH 5's `mpi_abi.h` and `mpi.h`, and with the headers and libraries of
//! Open MPI 4.1 and 5.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use weft_cluster_tests::{Abi, Job, debian_open_mpi, prefix, repository, run, scratch, symbols};

use crate::{LIMIT, peer};

/// The handles and integers, whose sizes are compared.
const TYPES: &str = "Aint Count Offset Status Comm Datatype Errhandler File Group Info Message Op \
                     Request Session Win T_enum T_cvar_handle T_pvar_handle T_pvar_session \
                     T_event_instance T_event_registration T_cb_safety T_source_order";

/// Names in the peers' headers that are no constants of the standard.
const NOT_CONSTANTS: &str = "MPI_H_ABI MPI_INCLUDED MPI_PROTO_H_INCLUDED MPI_FILE_DEFINED \
                             MPI_AINT_FMT_DEC_SPEC MPI_AINT_FMT_HEX_SPEC MPI_T_BIND_INVALID \
                             MPI_T_PVAR_CLASS_INVALID MPI_T_SCOPE_INVALID MPI_T_VERBOSITY_INVALID \
                             MPI_Fint MPI_ATTR_PREDEFINED_KEY_MAX MPI_INFO_KEY_SESSION_PSET_SIZE";

fn ours() -> PathBuf {
    prefix().join("include/mpi.h")
}

fn theirs(name: &str) -> PathBuf {
    peer("mpich/include").join(name)
}

/// A C compiler command that searches the folder of `header` for included files.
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
            // MPICH numbers its functions too, as `MPI_SEND_T`.
            [name] if name.chars().all(|it| !it.is_lowercase() && it != ';') => {
                let name = name.trim_end_matches(',');
                !name.ends_with("_T") && names.insert(name)
            }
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
        format!("#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}\n"),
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
    let path = std::env::join_paths(libraries.iter().filter_map(|it| it.parent())).unwrap();
    let values = output(Command::new(program).env("LD_LIBRARY_PATH", path));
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

/// Each constant of the table, with its value in one ABI.
fn column(number: usize) -> BTreeMap<String, String> {
    let table = fs::read_to_string(repository().join("capi/table/constants.txt")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with(['M', 'O']));
    BTreeMap::from_iter(rows.map(|row| {
        let words = Vec::from_iter(row.split_whitespace());
        (words[0].into(), words[number].into())
    }))
}

/// The folders of headers and of libraries of Open MPI 4.1 and 5.
fn open_mpis() -> [(PathBuf, PathBuf); 2] {
    let debian = debian_open_mpi();
    [
        (debian.join("openmpi/include"), debian.into()),
        (peer("openmpi/include"), peer("openmpi/lib")),
    ]
}

#[test]
fn table_has_every_constant_size_and_offset_of_open_mpis_abi() {
    let rows = column(3);
    for (headers, _) in open_mpis() {
        let header = headers.join("mpi.h");
        let names = constants(&header);
        assert!(names.len() > 300, "{names:?}");
        assert_eq!(Vec::from_iter(names.iter().filter(|it| !rows.contains_key(*it))), [""; 0]);
        // The callbacks are functions of the library, and the header refuses the names that MPI has removed.
        let is_number = |name: &&String| {
            let is_removed =
                name.ends_with("_INTEGER") && name.contains("COMBINER") && !name.contains("F90");
            !name.ends_with("_FN") && !is_removed && !["MPI_LB", "MPI_UB"].contains(&name.as_str())
        };
        let compare = |name: &String| {
            let value = rows[name].split('=').next().unwrap();
            format!("(intptr_t){name} == (intptr_t)({value})")
        };
        let field = |it| {
            format!(
                "offsetof(MPI_Status, MPI_{it}) == {} * sizeof(int)",
                rows[&format!("MPI_F_{it}")]
            )
        };
        let size = format!("sizeof(MPI_Status) == {} * sizeof(int)", rows["MPI_F_STATUS_SIZE"]);
        let words =
            ["Aint", "Count", "Offset", "Comm", "File"].map(|it| format!("sizeof(MPI_{it}) == 8"));
        let layout = ["SOURCE", "TAG", "ERROR"].map(field).into_iter().chain([size]).chain(words);
        let comparisons = Vec::from_iter(names.iter().filter(is_number).map(compare).chain(layout));
        let results = evaluate(&header, &[Abi::OpenMpi.library()], &comparisons);
        assert_eq!(Vec::from_iter(results.iter().filter(|&(_, &is_equal)| is_equal == 0)), []);

        let fortran = ["mpif-handles.h", "mpif-io-handles.h"]
            .map(|it| fs::read_to_string(headers.join(it)).unwrap());
        let fortran = fortran.concat();
        let numbers = fortran
            .lines()
            .filter_map(|it| it.split_once("parameter (")?.1.strip_suffix(')')?.split_once('='));
        let numbers = Vec::from_iter(numbers);
        assert!(numbers.len() > 100, "{numbers:?}");
        for (name, number) in numbers {
            assert_eq!(rows[name].split_once('=').unwrap().1, number, "{name}");
        }
    }
}

#[test]
fn library_has_the_functions_of_open_mpis_and_objects_of_the_same_sizes() {
    let (ours, rows) = (symbols(&Abi::OpenMpi.library()), column(3));
    let objects =
        BTreeSet::from_iter(rows.values().filter_map(|it| it.strip_prefix('&')?.split('=').next()));
    for (headers, libraries) in open_mpis() {
        let theirs = symbols(&libraries.join("libmpi.so.40"));
        let declared = prototypes(&headers.join("mpi.h"));
        let is_public = |name: &&String| {
            declared.contains_key(*name)
                || ["MPIX_", "PMPIX_", "OMPI_C_", "MPI_F_", "MPI_F08_"]
                    .iter()
                    .any(|it| name.starts_with(it))
        };
        assert_eq!(
            Vec::from_iter(theirs.keys().filter(is_public).filter(|it| !ours.contains_key(*it))),
            [""; 0]
        );
        let shared =
            Vec::from_iter(theirs.iter().filter(|(name, _)| objects.contains(name.as_str())));
        assert!(shared.len() > 100, "{shared:?}");
        shared.into_iter().for_each(|(name, bytes)| assert_eq!(&ours[name], bytes, "{name}"));
    }
}

#[test]
fn library_has_the_extensions_of_mpich_and_intel_mpi() {
    let ours = symbols(&Abi::Mpich.library());
    for library in ["mpich/lib/libmpi.so.12", "intel/lib/libmpi.so.12"] {
        let theirs = symbols(&peer(library));
        let extensions = theirs
            .keys()
            .filter_map(|it| it.split('@').next())
            .filter(|it| it.starts_with("MPIX_"));
        assert_eq!(Vec::from_iter(extensions.filter(|it| !ours.contains_key(*it))), [""; 0]);
    }
}

/// weft has no header for MPICH's ABI: its library is built from this column of the table.
#[test]
fn table_has_every_constant_of_mpichs_abi() {
    let rows = column(2);
    let absent =
        Vec::from_iter(constants(&theirs("mpi.h")).into_iter().filter(|it| !rows.contains_key(it)));
    assert_eq!(absent, [""; 0]);

    // A handle is an `int`, which the table writes with no sign.
    let compare = |(name, value)| format!("(unsigned)(intptr_t){name} == (unsigned)({value})");
    // The library's status is laid out as the constants for Fortran say.
    let field = |it| format!("offsetof(MPI_Status, MPI_{it}) == MPI_F_{it} * sizeof(int)");
    let layout = ["SOURCE", "TAG", "ERROR"].map(field).into_iter();
    let layout = layout.chain(["sizeof(MPI_Status) == MPI_F_STATUS_SIZE * sizeof(int)".into()]);
    let values = rows.into_iter().filter(|(_, value)| value != "-").map(compare);
    let comparisons = Vec::from_iter(values.chain(layout));
    let results = evaluate(&theirs("mpi.h"), &[Abi::Mpich.library()], &comparisons);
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
