//! Writes `mpif.h` and the source of the modules, which have the standard ABI's constants.

use std::path::Path;

use super::{HANDLES, interface, procedures};
use crate::{Result, Table, parse};

/// The files of `table/fortran/`.
pub struct Templates {
    include_file: String,
    common: String,
    modules: String,
}

impl Templates {
    pub fn read(directory: &Path) -> Result<Self> {
        let read = |name| parse(&directory.join(name), |text| Ok(text.to_owned()));
        Ok(Self {
            include_file: read("mpif.h.in")?,
            common: read("common.in")?,
            modules: read("modules.f90.in")?,
        })
    }
}

/// The text of `mpif.h`.
pub fn include_file(table: &Table) -> String {
    with_constants(table, &table.fortran_templates.include_file)
}

/// The source of `mpi` and `mpi_f08`.
pub fn modules(table: &Table) -> String {
    let procedures = procedures(table);
    let with_twins =
        |write: fn(&_, &str) -> String| write(&procedures[..], "MPI") + &write(&procedures, "PMPI");
    let typed = handles(table, 0).map(|(name, c_type, value)| {
        format!("  type({c_type}), parameter :: {name} = {c_type}({value})\n")
    });
    let text = with_constants(table, &table.fortran_templates.modules)
        .replace("@TYPED_HANDLES@\n", &String::from_iter(typed))
        .replace("@PLAIN_INTERFACES@\n", &with_twins(interface::plain))
        .replace("@MODERN_INTERFACES@\n", &with_twins(interface::modern));
    repeated(&text)
}

/// Repeats the lines between `@EACH WORD...` and `@END` for each word, which takes the place of `@`.
fn repeated(text: &str) -> String {
    let Some((head, rest)) = text.split_once("@EACH ") else { return text.into() };
    let (words, rest) = rest.split_once('\n').unwrap_or_default();
    let (block, tail) = rest.split_once("@END\n").unwrap_or((rest, ""));
    let words = words.replace("HANDLE", &HANDLES.join(" "));
    head.to_owned()
        + &String::from_iter(words.split(' ').map(|it| block.replace('@', it)))
        + &repeated(tail)
}

fn with_constants(table: &Table, template: &str) -> String {
    let handles = handles(table, 0).map(|(name, _, value)| parameter("integer", name, value));
    template
        .replace("@COMMON@\n", &table.fortran_templates.common)
        .replace("@NUMBERS@\n", &numbers(table))
        .replace("@HANDLES@\n", &String::from_iter(handles))
}

/// The name, the type and the number of each predefined handle of the ABI in `column`.
pub(super) fn handles(table: &Table, column: usize) -> impl Iterator<Item = (&str, &str, i32)> {
    table.constants().filter_map(move |(section, constant)| {
        section.c_type.strip_prefix("MPI_").filter(|it| HANDLES.contains(it))?;
        Some((&*constant.name, &*section.c_type, constant.values[column].in_fortran()?))
    })
}

fn numbers(table: &Table) -> String {
    let kinds = [("ADDRESS", 8), ("COUNT", 8), ("INTEGER", 4), ("OFFSET", 8)];
    let kinds = kinds.map(|(name, bytes)| parameter("integer", &format!("MPI_{name}_KIND"), bytes));
    let others = table.constants().filter_map(|(section, constant)| {
        let (name, value) = (&*constant.name, constant.values[0].in_fortran()?);
        Some(match (&*section.c_type, name.strip_prefix("MPI_F_")) {
            ("int", Some("STATUS_SIZE")) => parameter("integer", "MPI_STATUS_SIZE", value),
            ("int", Some(field)) => parameter("integer", &format!("MPI_{field}"), value + 1),
            // C's limits count the closing zero.
            ("int", _) if name.starts_with("MPI_MAX_") => parameter("integer", name, value - 1),
            ("int", _) if !name.starts_with("MPI_T_") => parameter("integer", name, value),
            ("MPI_Offset", _) => parameter("integer(MPI_OFFSET_KIND)", name, value),
            _ => return None,
        })
    });
    kinds.into_iter().chain(others).collect()
}

/// A constant's declaration, which is valid in both fixed and free form.
fn parameter(type_name: &str, name: &str, value: i32) -> String {
    format!("      {type_name} {name}\n      parameter ({name}={value})\n")
}
