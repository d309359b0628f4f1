//! Fortran's view of the table: its procedures, their declarations and their symbols.

mod bindings;
mod interface;
mod sources;

pub(crate) use bindings::Bindings;
pub(crate) use sources::Templates;
pub use sources::{include_file, modules};

use crate::Table;
use crate::declaration::Declaration;
use crate::function::Function;

/// The chapter and the functions that the standard gives to C alone.
const ONLY_C: [&str; 5] =
    ["handles", "MPI_Status_c2f", "MPI_Status_f2c", "MPI_Status_c2f08", "MPI_Status_f082c"];

/// The C type of each kind of handle, which is also its type in `mpi_f08`, without `MPI_`.
pub(crate) const HANDLES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// A function as Fortran calls it.
pub(crate) struct Procedure {
    pub function: Function,
    /// Whether the procedure has its own copy of C's entry, because Fortran checks one of its kinds differently.
    pub is_varied: bool,
}

pub(crate) fn procedures(table: &Table) -> Vec<Procedure> {
    let chapters = table.chapters.iter().filter(|it| !ONLY_C.contains(&&*it.module));
    let functions = chapters
        .flat_map(|it| &it.functions)
        .filter(|it| !ONLY_C.contains(&&*it.name) && !it.is_for_tools());
    let procedure = |function: &Function| match function.varied_for_fortran() {
        Some(function) => Procedure { function, is_varied: true },
        None => Procedure { function: function.clone(), is_varied: false },
    };
    functions.map(procedure).collect()
}

fn for_extensions(pattern: &str) -> String {
    pattern.replacen("mpi", "mpix", 1).replacen("MPI", "MPIX", 1)
}

impl Procedure {
    /// The procedure's name without `MPI_`, and without the `_c` of a large count.
    pub fn stem(&self) -> &str {
        let name = self.function.short_name();
        name.strip_suffix("_c").unwrap_or(name)
    }

    /// `pattern`, with `MPIX` for its `MPI` if the procedure is an extension.
    pub fn prefixed(&self, pattern: &str) -> String {
        if self.function.is_extension() { for_extensions(pattern) } else { pattern.into() }
    }

    pub fn is_large(&self) -> bool {
        self.function.name.ends_with("_c")
    }

    pub fn has(&self, role: &str) -> bool {
        self.function.declarations().any(|it| it.is(role))
    }

    pub fn has_buffer(&self) -> bool {
        self.function.declarations().any(Declaration::is_buffer)
    }

    pub fn has_ierror(&self) -> bool {
        self.function.value.is_none() && !self.function.is_variadic
    }

    /// The request that the procedure returns.
    pub fn new_request(&self) -> Option<&Declaration> {
        let is_it =
            |it: &&Declaration| it.base == "MPI_Request" && it.depth() == 1 && it.intent() == "out";
        self.function.declarations().find(is_it)
    }

    /// The export for `mpif.h` and `use mpi`, without `weft_`.
    pub fn plain_export(&self) -> String {
        format!("f_{}", self.function.name)
    }

    /// The export for `mpi_f08`, which takes each buffer as a descriptor. With no buffer it is the plain export.
    pub fn modern_export(&self) -> String {
        let differs = self.has_buffer() || self.has("detached");
        if differs { format!("f08_{}", self.function.name) } else { self.plain_export() }
    }
}

impl Declaration {
    /// Whether the parameter is a choice buffer, which has any type and rank.
    pub(crate) fn is_buffer(&self) -> bool {
        self.base == "void" && !self.is("pointer") && !self.is("logical")
    }

    pub(crate) fn is_status(&self) -> bool {
        self.base == "MPI_Status" || self.base == "MPI_F08_status" || self.is("status")
    }

    pub(crate) fn is_text(&self) -> bool {
        self.base == "char" || self.base == "Characters"
    }

    pub(crate) fn is_callback(&self) -> bool {
        self.base.contains("_function")
    }

    /// The parameter's kind of handle, if it is a handle.
    pub(crate) fn handle(&self) -> Option<&str> {
        self.base.strip_prefix("MPI_").filter(|it| HANDLES.contains(it))
    }

    /// The parameter's `INTENT`. It is empty for an argument that may be a constant such as `MPI_STATUS_IGNORE`.
    pub(crate) fn intent(&self) -> &'static str {
        match () {
            () if self.depth() == 0
                || self.constant
                || self.is("in")
                || self.base == "Characters" =>
            {
                "in"
            }
            () if self.is("inout") => "inout",
            () if self.is("any") || self.is_status() || self.is_buffer() || self.is_callback() => {
                ""
            }
            () => "out",
        }
    }
}
