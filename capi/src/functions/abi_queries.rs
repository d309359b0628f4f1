//! What a program can ask about the ABI. Fortran's types are fixed, as gfortran has them.

use std::ffi::{c_int, c_void};

use weft_comm::{Class, Error, Info, Predefined, Result, error};

use crate::abi::abi;
use crate::arguments::{Arg, Flag, HandleOut, LogicalOut, Out};
use crate::objects::info::InfoObject;

/// Implements `MPI_Abi_get_version`.
pub fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result<()> {
    // Only the standard ABI has a version.
    major.set(abi().ABI_VERSION.max(-1));
    minor.set(abi().ABI_SUBVERSION.max(-1));
    Ok(())
}

/// Implements `MPI_Abi_get_info`.
pub fn abi_get_info(info: HandleOut) -> Result<()> {
    use Predefined::{Aint, Count, Offset};
    info.set_info(&Info::from_iter([Aint, Count, Offset].map(size_entry)))
}

/// Implements `MPI_Abi_get_fortran_info`.
pub fn abi_get_fortran_info(info: HandleOut) -> Result<()> {
    use Predefined::{DoubleComplex, DoublePrecision, Integer, Logical, Real};
    let sizes = [Logical, Integer, Real, DoublePrecision].map(size_entry);
    // Fortran's optional types are those whose names end in a size, and one more.
    let is_optional =
        |it: &&Predefined| it.name().ends_with(char::is_numeric) || **it == DoubleComplex;
    let supported =
        Predefined::ALL.iter().filter(is_optional).map(|it| (key(*it, "supported"), "true".into()));
    info.set_info(&Info::from_iter(sizes.into_iter().chain(supported)))
}

/// Implements `MPI_Abi_set_fortran_info`.
pub fn abi_set_fortran_info(_: InfoObject) -> Result<()> {
    Err(already_set("MPI_Abi_get_fortran_info"))
}

/// Implements `MPI_Abi_get_fortran_booleans`.
pub fn abi_get_fortran_booleans(
    size: Arg<c_int>,
    truth: LogicalOut,
    falsehood: LogicalOut,
    is_set: Flag,
) -> Result<()> {
    let bytes = match size.get() {
        bytes @ (1 | 2 | 4 | 8 | 16) => bytes as usize,
        _ => return Err(size.refuse(Class::Arg, "use 1, 2, 4, 8 or 16")),
    };
    let mut value = vec![0; bytes];
    falsehood.set(&value);
    value[if cfg!(target_endian = "little") { 0 } else { bytes - 1 }] = 1;
    truth.set(&value);
    is_set.set(true);
    Ok(())
}

/// Implements `MPI_Abi_set_fortran_booleans`.
pub fn abi_set_fortran_booleans(_size: c_int, _: *mut c_void, _: *mut c_void) -> Result<()> {
    Err(already_set("MPI_Abi_get_fortran_booleans"))
}

fn key(of: Predefined, property: &str) -> String {
    format!("{}_{property}", of.name().to_lowercase())
}

fn size_entry(of: Predefined) -> (String, String) {
    (key(of, "size"), of.size().to_string())
}

fn already_set(query: &str) -> Error {
    error!(Abi, "Fortran's types are already set, as gfortran has them: see {query}")
}
