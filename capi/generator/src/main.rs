//! Writes what `scripts/install` needs into a folder, or prints the coverage page.

use std::error::Error;
use std::fs;
use std::path::Path;

use weft_capi_generator::{Table, coverage, fortran, header, library};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, table, goal] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("usage: weft-capi-generator TABLE (FOLDER | --coverage)".into());
    };
    let table = Table::read(Path::new(table))?;
    if goal == "--coverage" {
        print!("{}", coverage::text(&table));
        return Ok(());
    }
    write_sources(&table, Path::new(goal))
}

/// Writes `mpi.h`, `mpif.h`, `modules.f90`, each library's source as `FILE.c`, and `libraries`, whose lines are `FILE:NEEDS:LINKS`.
fn write_sources(table: &Table, folder: &Path) -> Result<(), Box<dyn Error>> {
    let mut list = String::new();
    for library in library::all(table)? {
        let source = folder.join(format!("{}.c", library.file));
        fs::create_dir_all(source.parent().unwrap_or(folder))?;
        fs::write(source, library.source(table)?)?;
        list +=
            &format!("{}:{}:{}\n", library.file, library.needs.join(" "), library.links.join(" "));
    }
    fs::write(folder.join("libraries"), list)?;
    fs::write(folder.join("mpif.h"), fortran::include_file(table))?;
    fs::write(folder.join("modules.f90"), fortran::modules(table))?;
    Ok(fs::write(folder.join("mpi.h"), header::text(table))?)
}
