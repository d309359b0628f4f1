//! The symbols of a library that Fortran programs link: the rows of its file that follow `fortran ABI`.

use std::fmt::Write;

use super::{Procedure, for_extensions, procedures, sources};
use crate::{Result, Table};

/// The procedures of `mpif.h` that no row of the table has: an export, and the procedures that it serves.
const WRITTEN_BY_HAND: [(&str, &str); 6] = [
    ("f_copy_attribute", "comm_dup_fn type_dup_fn win_dup_fn"),
    ("f_copy_old_attribute", "dup_fn"),
    ("f_copy_no_attribute", "null_copy_fn comm_null_copy_fn type_null_copy_fn win_null_copy_fn"),
    (
        "f_delete_no_attribute",
        "null_delete_fn comm_null_delete_fn type_null_delete_fn win_null_delete_fn",
    ),
    ("f_convert_nothing", "conversion_fn_null conversion_fn_null_c"),
    ("f_do_nothing", "f_sync_reg"),
];

/// The sets of procedures that a `spell` row can name.
const SETS: [&str; 7] = [
    "plain",
    "pointer",
    "addressed",
    "bufferless",
    "described",
    "large_bufferless",
    "large_described",
];

#[derive(Default)]
pub struct Bindings {
    /// The column of the library's ABI in `constants.txt`.
    column: usize,
    /// A set of procedures, and a pattern for their symbols.
    spellings: Vec<(String, String)>,
    /// What the symbols of the predefined handles start with.
    handle_prefixes: Vec<String>,
    /// Derived types, as a module's name and a type's name.
    types: Vec<(String, String)>,
    /// The C declarations and statements of the library's constructor.
    declarations: String,
    statements: String,
}

impl Bindings {
    pub fn new(column: usize) -> Self {
        Self { column, ..Self::default() }
    }

    pub fn add(&mut self, row: &[&str]) -> Result<()> {
        let pairs = |first: &str, others: &[&str]| {
            Vec::from_iter(others.iter().map(|&it| (first.into(), it.into())))
        };
        match *row {
            ["spell", set, ref patterns @ ..] if SETS.contains(&set) => {
                self.spellings.extend(pairs(set, patterns))
            }
            ["handles", prefix] => self.handle_prefixes.push(prefix.into()),
            ["types", module, ref names @ ..] => self.types.extend(pairs(module, names)),
            ["sentinel", meaning, only] => self.add(&["sentinel", meaning, only, only])?,
            ["sentinel", meaning, first, second] => {
                let (first, second, column) =
                    (self.declared(first), self.declared(second), self.column);
                _ = writeln!(
                    self.statements,
                    "    weft_f_sentinel({column}, {meaning:?}, {first}, {second});"
                );
            }
            ["set", pointer, address] => {
                let address = self.declared(address);
                _ = writeln!(self.declarations, "extern void *{pointer};");
                _ = writeln!(self.statements, "    {pointer} = {address};");
            }
            _ => return Err("no row has this form".into()),
        }
        Ok(())
    }

    /// Declares the symbol of `SYMBOL[+OFFSET]`.
    fn declared<'a>(&mut self, address: &'a str) -> &'a str {
        let symbol = address.split_once('+').map_or(address, |(symbol, _)| symbol);
        _ = writeln!(self.declarations, "extern char {symbol}[];");
        address
    }

    /// The C source of the library's data and of its constructor.
    pub fn data(&self, table: &Table) -> String {
        let mut text = self.declarations.clone();
        for prefix in &self.handle_prefixes {
            for (name, _, value) in sources::handles(table, self.column) {
                let name = name.to_lowercase();
                // Open MPI's own names for `MPI_INT8_T` and its kin lack the ending.
                let name =
                    if prefix.contains("_MOD_") { &name } else { name.trim_end_matches("_t") };
                _ = writeln!(text, "int {prefix}{name} = {value};");
            }
        }
        let status = table.constants().find(|(_, it)| it.name == "MPI_F_STATUS_SIZE");
        let status_words =
            status.and_then(|(_, it)| it.values[self.column].in_fortran()).unwrap_or(0);
        for (module, name) in &self.types {
            let bytes = if name == "Mpi_status" { 4 * status_words } else { 4 };
            let [table, initial, copy] =
                ["vtab", "def_init", "copy"].map(|it| type_symbol(module, name, it));
            // gfortran's table: a hash, the size, the parent, the initial value and three procedures.
            _ = writeln!(
                text,
                "OBJECT({initial}, {bytes})\nextern char {copy}[];\n\
                 void *{table}[7] = {{NULL, (void *){bytes}, NULL, {initial}, {copy}}};"
            );
        }
        format!(
            "{text}\nvoid weft_f_sentinel(size_t column, const char *meaning, void *first, void *second);\n\n\
             __attribute__((constructor)) static void show_sentinels(void) {{\n{}}}\n\n",
            self.statements
        )
    }

    /// Each function's symbol, and the export that does its work.
    pub fn functions(&self, table: &Table) -> Vec<(String, String)> {
        let procedures = procedures(table);
        let library = table.libraries.iter().find(|it| it.abi == Some(self.column));
        let missing = library.iter().flat_map(|it| &it.missing).map(|it| (it, it));
        let aliases =
            library.iter().flat_map(|it| &it.aliases).map(|(name, target)| (name, target));
        let extensions =
            missing.chain(aliases).filter_map(|(name, it)| Some((name.strip_prefix("MPIX_")?, it)));
        let extensions = Vec::from_iter(extensions.filter(|(stem, _)| !stem.ends_with("_c")));

        let mut functions = Vec::new();
        for (set, pattern) in &self.spellings {
            let own = procedures
                .iter()
                .filter_map(|it| Some((spelt(&it.prefixed(pattern), it.stem()), export(it, set)?)));
            functions.extend(own);
            for (target, stems) in WRITTEN_BY_HAND.iter().filter(|_| set == "plain") {
                functions.extend(
                    stems.split(' ').map(|stem| (spelt(pattern, stem), target.to_string())),
                );
            }
            let pattern = for_extensions(pattern);
            functions.extend(extensions.iter().filter_map(|&(stem, target)| {
                let standard = procedures.iter().find(|it| it.function.name == *target);
                let target = standard.map_or_else(|| Some(target.clone()), |it| export(it, set));
                Some((spelt(&pattern, stem), target.filter(|_| set != "pointer")?))
            }));
        }
        functions.extend(self.types.iter().map(|(module, name)| {
            let target = if name == "Mpi_status" { "f_copy_status" } else { "f_copy_handle" };
            (type_symbol(module, name, "copy"), target.into())
        }));
        functions
    }
}

/// The export of `procedure`, if it is in `set`.
fn export(procedure: &Procedure, set: &str) -> Option<String> {
    let (is_large, set) = (set.starts_with("large_"), set.trim_start_matches("large_"));
    let (is_in, export) = match set {
        "plain" => (true, procedure.plain_export()),
        "pointer" => {
            (procedure.has("pointer") && !procedure.has("detached"), procedure.plain_export())
        }
        "addressed" => (procedure.has_buffer(), procedure.plain_export()),
        _ => (procedure.has_buffer() == (set == "described"), procedure.modern_export()),
    };
    (is_in && is_large == procedure.is_large()).then_some(export)
}

/// `pattern` with `stem` for its star, in the pattern's case: lower, upper or mixed.
fn spelt(pattern: &str, stem: &str) -> String {
    let stem = match (pattern.contains(char::is_lowercase), pattern.contains(char::is_uppercase)) {
        (true, false) => stem.to_lowercase(),
        (false, true) => stem.to_uppercase(),
        _ => stem.into(),
    };
    pattern.replace('*', &stem)
}

/// gfortran's name for a `part` of the derived type `name`.
fn type_symbol(module: &str, name: &str, part: &str) -> String {
    format!("__{module}_MOD___{part}_{module}_{name}")
}
