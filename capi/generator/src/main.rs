//! Prints `mpi.h`, given the table's directory.

use std::path::Path;

use weft_capi_generator::{Result, Table, header};

fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).ok_or("usage: weft-capi-generator TABLE")?;
    print!("{}", header::text(&Table::read(Path::new(&directory))?));
    Ok(())
}
