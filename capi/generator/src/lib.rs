//! Turns the table in `capi/table` into `mpi.h`, `mpif.h` and the modules, the libraries that programs link, the
//! coverage page and the Rust that `weft-capi` includes.
//!
//! The head of each file of the table describes its format.

mod constant;
pub mod coverage;
mod declaration;
pub mod fortran;
mod function;
pub mod header;
pub mod library;
pub mod rust;
#[cfg(test)]
mod source_tests;

use std::fs;
use std::path::Path;

use constant::{Constant, Section, Value};
use function::{Chapter, Function, Kinds};
use library::Library;

/// What is wrong with the table, and where.
pub type Result<T> = std::result::Result<T, String>;

/// The whole interface.
pub struct Table {
    header_template: String,
    fortran_templates: fortran::Templates,
    sections: Vec<Section>,
    chapters: Vec<Chapter>,
    libraries: Vec<Library>,
}

impl Table {
    /// Reads the table from its directory.
    pub fn read(directory: &Path) -> Result<Self> {
        let kinds = parse(&directory.join("kinds.txt"), Kinds::parse)?;
        let parse_chapter = |module: &str, text: &str| Chapter::parse(module, text, &kinds);
        let chapters = read_all(&directory.join("functions"), parse_chapter)?;
        Ok(Self {
            header_template: parse(&directory.join("mpi.h.in"), |text| Ok(text.into()))?,
            fortran_templates: fortran::Templates::read(&directory.join("fortran"))?,
            sections: parse(&directory.join("constants.txt"), Section::parse_all)?,
            chapters,
            libraries: read_all(&directory.join("libraries"), |_, text| Library::parse(text))?,
        })
    }

    fn functions(&self) -> impl Iterator<Item = &Function> {
        self.chapters.iter().flat_map(|chapter| &chapter.functions)
    }

    fn constants(&self) -> impl Iterator<Item = (&Section, &Constant)> {
        self.sections
            .iter()
            .flat_map(|section| section.constants.iter().map(move |it| (section, it)))
    }

    /// The C type and the symbol of each predefined object of the ABI in `column`, each once.
    fn objects(&self, column: usize) -> Vec<(&str, &str)> {
        let mut objects = Vec::new();
        for (section, constant) in self.constants() {
            if let Value::Object { symbol, .. } = &constant.values[column]
                && objects.iter().all(|&(_, it)| it != symbol)
            {
                objects.push((section.c_type.as_str(), symbol.as_str()));
            }
        }
        objects
    }
}

/// Hands `parser` the stem and the text of each file in `directory`, in the order of their names.
fn read_all<T>(directory: &Path, parser: impl Fn(&str, &str) -> Result<T>) -> Result<Vec<T>> {
    let mut files = fs::read_dir(directory)
        .and_then(|files| files.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>())
        .map_err(|error| format!("{}: {error}", directory.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "txt"));
    files.sort();
    let parsed = files.iter().map(|file| {
        parse(file, |text| parser(&file.file_stem().unwrap_or_default().to_string_lossy(), text))
    });
    parsed.collect()
}

fn parse<T>(file: &Path, parser: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = fs::read_to_string(file).map_err(|error| error.to_string());
    text.and_then(|text| parser(&text)).map_err(|error| format!("{}: {error}", file.display()))
}

/// Hands `parser` each row of `text`: a line and the indented ones after it, less comments.
fn for_each_row(text: &str, mut parser: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut rows: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        match rows.last_mut() {
            _ if line.trim().is_empty() || line.starts_with('#') => {}
            Some((_, row)) if line.starts_with(char::is_whitespace) => row.push_str(line),
            _ => rows.push((number, line.into())),
        }
    }
    rows.iter().try_for_each(|(number, row)| {
        parser(row.trim()).map_err(|error| format!("line {number}: {error}"))
    })
}
