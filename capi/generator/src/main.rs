//! Prints `mpi.h` or the coverage page, given the table's directory.

use std::path::Path;

use weft_capi_generator::{Result, Table, coverage, header};

fn main() -> Result<()> {
    let text = match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, directory] => header::text(&Table::read(Path::new(directory))?),
        [_, directory, flag] if flag == "--coverage" => {
            coverage::text(&Table::read(Path::new(directory))?)
        }
        _ => return Err("usage: weft-capi-generator TABLE [--coverage]".into()),
    };
    print!("{text}");
    Ok(())
}
