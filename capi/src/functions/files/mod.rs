//! Opening and closing files, and the calls on a file as a whole.

pub mod access;
mod stored;
pub mod views;

use std::ffi::c_int;
use std::path::Path;
use std::sync::Arc;

use weft_comm::{Class, Error, Info, Result};
use weft_io::{self as file, AccessMode};

use super::groups;
use crate::abi::abi;
use crate::arguments::{Flag, HandleOut, Out};
use crate::call::call_errhandler;
use crate::error::Failure;
use crate::error::handlers::Errhandler;
use crate::objects::{Communicator, File};

/// Implements `MPI_File_open`.
pub fn file_open(
    comm: &Communicator,
    path: &Path,
    amode: c_int,
    hints: Info,
    new: Out<usize>,
) -> Result<()> {
    let with_value = |error: Error| match error.class() {
        Class::Amode => error.within(format!("amode is {amode}")),
        _ => error,
    };
    let striping = file::Striping::from_info(&hints);
    let opened = comm.runtime().block_on(file::File::open(comm, path, mode_of(amode), striping));
    let file = File::insert(opened.map_err(with_value)?, amode)?;
    new.set(file.handle);
    file_set_info(&file, hints)
}

/// Fails `MPI_File_open` on the other ranks too.
pub fn refuse_to_open(comm: &Communicator, error: Error) -> Error {
    file::File::refuse_to_open(comm, &error);
    error
}

/// Fails a collective call on the file's other ranks too.
pub fn refuse(file: &File, error: Error) -> Error {
    file.refuse(&error);
    error
}

/// A bad `amode` gives a mode that neither reads nor writes, which all ranks then refuse together.
fn mode_of(amode: c_int) -> AccessMode {
    let mut rest = amode;
    let mut take = |flag: c_int| {
        rest &= !flag;
        amode & flag != 0
    };
    let mode = AccessMode {
        creates: take(abi().MODE_CREATE),
        is_exclusive: take(abi().MODE_EXCL),
        starts_at_end: take(abi().MODE_APPEND),
        is_sequential: take(abi().MODE_SEQUENTIAL),
        deletes_on_close: take(abi().MODE_DELETE_ON_CLOSE),
        is_unique: take(abi().MODE_UNIQUE_OPEN),
        ..AccessMode::default()
    };
    AccessMode {
        reads: [abi().MODE_RDONLY, abi().MODE_RDWR].contains(&rest),
        writes: [abi().MODE_WRONLY, abi().MODE_RDWR].contains(&rest),
        ..mode
    }
}

/// Implements `MPI_File_close`.
pub fn file_close((file, variable): (Arc<File>, Out<usize>)) -> Result<(), Failure> {
    let allowed = file.require_no_split().inspect_err(|error| file.refuse_to_close(error));
    let closed = allowed.and_then(|()| file.wait_for(file.close()));
    if !file.is_closed() {
        return closed.map_err(|error| Failure::of(file.error_target(), error));
    }
    let new_target = file.release_handle();
    variable.set(abi().FILE_NULL);
    closed.map_err(|error| Failure::of(new_target, error))
}

/// Implements `MPI_File_delete`.
pub fn file_delete(path: &Path, _: Info) -> Result<()> {
    file::File::delete(path)
}

/// Implements `MPI_File_set_size`.
pub fn file_set_size(file: &File, bytes: i64) -> Result<()> {
    file.wait_for(file.set_size(bytes))
}

/// Implements `MPI_File_get_size`.
pub fn file_get_size(file: &File, size: Out<i64>) -> Result<()> {
    file.size().map(|bytes| size.set(bytes.cast_signed()))
}

/// Implements `MPI_File_preallocate`.
pub fn file_preallocate(file: &File, bytes: i64) -> Result<()> {
    file.wait_for(file.preallocate(bytes))
}

/// Implements `MPI_File_get_group`.
pub fn file_get_group(file: &File, group: HandleOut) -> Result<()> {
    groups::store_group(file.comm().group(), &group)
}

/// Implements `MPI_File_get_amode`.
pub fn file_get_amode(file: &File, amode: Out<c_int>) -> Result<()> {
    amode.set(file.amode);
    Ok(())
}

/// Implements `MPI_File_set_info`.
pub fn file_set_info(file: &File, hints: Info) -> Result<()> {
    file.set_info(&hints);
    Ok(())
}

/// Implements `MPI_File_get_info`.
pub fn file_get_info(file: &File, info: HandleOut) -> Result<()> {
    info.set_info(&file.info())
}

/// Implements `MPI_File_set_atomicity`.
pub fn file_set_atomicity(file: &File, is_atomic: bool) -> Result<()> {
    file.wait_for(file.set_atomic(is_atomic))
}

/// Implements `MPI_File_get_atomicity`.
pub fn file_get_atomicity(file: &File, is_atomic: Flag) -> Result<()> {
    is_atomic.set(file.is_atomic());
    Ok(())
}

/// Implements `MPI_File_sync`.
pub fn file_sync(file: &File) -> Result<()> {
    file.wait_for(file.sync())
}

/// Implements `MPI_File_set_errhandler`.
pub fn file_set_errhandler(file: Option<Arc<File>>, handler: Errhandler) -> Result<()> {
    File::set_handler_of(file.as_deref(), handler);
    Ok(())
}

/// Implements `MPI_File_get_errhandler`.
pub fn file_get_errhandler(file: Option<Arc<File>>, handler: HandleOut) -> Result<()> {
    handler.set(File::errhandler_of(file.as_deref()).0.new_handle());
    Ok(())
}

/// Implements `MPI_File_call_errhandler`.
pub fn file_call_errhandler(file: Option<Arc<File>>, code: c_int, call: &str) -> Result<()> {
    let errhandler = File::errhandler_of(file.as_deref());
    call_errhandler(errhandler, code, call);
    Ok(())
}
