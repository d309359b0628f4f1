//! Views, their data representations, and the pointers into them.

use std::ffi::CStr;
use std::sync::Arc;

use weft_comm::datatype::Representation;
use weft_comm::{Datatype, Info, Result};
use weft_io::{View, Whence};

use super::stored::stored_type;
use crate::abi::{Number, abi};
use crate::arguments::{HandleOut, Out, StringBuffer};
use crate::objects::datareps::{Datarep, DatarepCallbacks};
use crate::objects::datatypes::TypeDefinition;
use crate::objects::{File, ViewArguments};

/// Implements `MPI_File_set_view`.
pub fn set(
    file: &File,
    displacement: i64,
    etype: Arc<TypeDefinition>,
    filetype: Arc<TypeDefinition>,
    datarep: &CStr,
    hints: Info,
) -> Result<()> {
    let is_current = displacement == abi().DISPLACEMENT_CURRENT;
    let view = file.require_no_split().and_then(|()| {
        let datarep = Datarep::find(datarep)?;
        let displacement = if is_current { 0 } else { displacement };
        View::new(displacement, &in_file(&etype, &datarep)?, in_file(&filetype, &datarep)?)
    });
    file.wait_for(file.set_view(view, is_current))?;
    *file.view_arguments.lock() = ViewArguments { etype, filetype, datarep: datarep.into() };
    super::file_set_info(file, hints)
}

/// Implements `MPI_File_get_view`.
pub fn get(
    file: &File,
    displacement: Out<i64>,
    etype: HandleOut,
    filetype: HandleOut,
    datarep: StringBuffer,
) -> Result<()> {
    let view = file.view_arguments.lock().clone();
    datarep.set(view.datarep.to_bytes(), abi().MAX_DATAREP_STRING as usize)?;
    displacement.set(file.view().displacement());
    etype.set(view.etype.new_handle(true)?);
    filetype.set(view.filetype.new_handle(true)?);
    Ok(())
}

/// Implements `MPI_File_get_type_extent` and `MPI_File_get_type_extent_c`.
pub fn type_extent(
    file: &File,
    datatype: Arc<TypeDefinition>,
    extent: Out<impl Number>,
) -> Result<()> {
    let stored = in_file(&datatype, &file.datarep()?)?;
    extent.set(Number::wrapping(stored.extent() as i64));
    Ok(())
}

/// Implements `MPI_Register_datarep` and `MPI_Register_datarep_c`.
pub fn register_datarep(name: &CStr, callbacks: DatarepCallbacks) -> Result<()> {
    Datarep::register(name, callbacks)
}

/// Implements `MPI_File_seek`.
pub fn seek(file: &File, etypes: i64, whence: Whence) -> Result<()> {
    file.seek(etypes, whence)
}

/// Implements `MPI_File_seek_shared`.
pub fn seek_shared(file: &File, etypes: i64, whence: Whence) -> Result<()> {
    file.wait_for_shared_pointer();
    file.wait_for(file.seek_shared(etypes, whence))
}

/// Implements `MPI_File_get_position`.
pub fn position(file: &File, position: Out<i64>) -> Result<()> {
    file.position().map(|found| position.set(found))
}

/// Implements `MPI_File_get_position_shared`.
pub fn shared_position(file: &File, position: Out<i64>) -> Result<()> {
    file.wait_for_shared_pointer();
    file.wait_for(file.shared_position()).map(|found| position.set(found))
}

/// Implements `MPI_File_get_byte_offset`.
pub fn byte_offset(file: &File, position: i64, offset: Out<i64>) -> Result<()> {
    file.view().offset_at(position).map(|found| offset.set(found))
}

fn in_file(datatype: &TypeDefinition, datarep: &Datarep) -> Result<Datatype> {
    match datarep {
        Datarep::Standard(Representation::NATIVE) => Ok(Datatype::clone(datatype)),
        _ => stored_type(datatype, |basic| datarep.size_of(basic)),
    }
}
