//! Making and freeing windows, and their names and hints.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use weft_comm::{Info, Rank, Result, error};
use weft_rma::{Flavor, WindowMemory};

use super::groups;
use crate::abi::{Number, abi};
use crate::arguments::{CountOut, HandleOut, Out, TextOut};
use crate::error::Failure;
use crate::handles::Borrowed;
use crate::objects::{Communicator, Window};

fn make(
    comm: &Communicator,
    (memory, unit_bytes): (WindowMemory, usize),
    hints: Info,
    new: &HandleOut,
) -> Result<Arc<Window>> {
    // SAFETY: the standard has the program keep its memory until the window is freed.
    let window = Window::insert(
        comm.runtime()
            .block_on(unsafe { weft_rma::Window::new(comm, memory, unit_bytes, &hints) })?,
    )?;
    new.set(window.handle);
    for key in weft_rma::PEER_HINTS {
        hints.parse::<String>(key).inspect(|value| window.hints.report(key, value));
    }
    win_set_info(&window, hints).map(|()| window)
}

/// Implements `MPI_Win_create` and `MPI_Win_create_c`.
pub fn win_create(
    base: *mut c_void,
    bytes: usize,
    unit_bytes: usize,
    hints: Info,
    comm: &Communicator,
    new: HandleOut,
) -> Result<()> {
    let memory = WindowMemory::Given(ptr::slice_from_raw_parts_mut(base.cast(), bytes));
    make(comm, (memory, unit_bytes), hints, &new).map(drop)
}

/// Implements `MPI_Win_allocate`, `MPI_Win_allocate_c`, `MPI_Win_allocate_shared` and `MPI_Win_allocate_shared_c`.
pub fn allocate(
    bytes: usize,
    unit_bytes: usize,
    hints: Info,
    comm: &Communicator,
    base: Out<*mut c_void>,
    new: HandleOut,
    memory: fn(usize) -> WindowMemory,
) -> Result<()> {
    let window = make(comm, (memory(bytes), unit_bytes), hints, &new)?;
    base.set(ptr::with_exposed_provenance_mut(window.own.address));
    Ok(())
}

/// Implements `MPI_Win_create_dynamic`.
pub fn win_create_dynamic(hints: Info, comm: &Communicator, new: HandleOut) -> Result<()> {
    make(comm, (WindowMemory::Dynamic, 1), hints, &new).map(drop)
}

/// Implements `MPI_Win_shared_query` and `MPI_Win_shared_query_c`.
///
/// Memory that this process cannot load and store is given a size of 0. Memory of size 0 is given a null address.
pub fn win_shared_query(
    window: &Window,
    rank: Rank,
    bytes: Out<isize>,
    unit_bytes: CountOut<impl Number>,
    base: Out<*mut c_void>,
) -> Result<()> {
    if window.flavor() == Flavor::Dynamic {
        return Err(error!(
            RmaFlavor,
            "the window is dynamic: make it with MPI_Win_allocate_shared"
        ));
    }
    let part = window.part(rank)?;
    unit_bytes.set_size(Some(part.unit_bytes))?;
    bytes.set(if part.start.is_null() { 0 } else { part.bytes.cast_signed() });
    base.set(if part.bytes == 0 { ptr::null_mut() } else { part.start.cast() });
    Ok(())
}

/// Implements `MPI_Win_attach`.
pub fn win_attach(window: &Window, base: *mut c_void, bytes: usize) -> Result<()> {
    // SAFETY: the standard has the program keep the memory until it is detached.
    unsafe { window.attach(ptr::slice_from_raw_parts_mut(base.cast(), bytes)) }
}

/// Implements `MPI_Win_detach`.
pub fn win_detach(window: &Window, base: *const c_void) -> Result<()> {
    window.detach(base.cast())
}

/// Implements `MPI_Win_free`.
pub fn win_free((window, variable): (Arc<Window>, HandleOut)) -> Result<(), Failure> {
    window.free().map_err(|error| Failure::of(window.error_target(), error))?;
    variable.set(abi().WIN_NULL);
    Ok(())
}

/// Implements `MPI_Win_get_group`.
pub fn win_get_group(window: &Window, group: HandleOut) -> Result<()> {
    groups::store_group(window.comm().group(), &group)
}

/// Implements `MPI_Win_set_info`.
pub fn win_set_info(window: &Window, hints: Info) -> Result<()> {
    window.hints.set(&hints);
    Ok(())
}

/// Implements `MPI_Win_get_info`.
pub fn win_get_info(window: &Window, info: HandleOut) -> Result<()> {
    info.set_info(&window.hints.get())
}

/// Implements `MPI_Win_set_name`.
pub fn win_set_name(window: &Window, name: &CStr) -> Result<()> {
    *window.name.lock() = name.into();
    Ok(())
}

/// Implements `MPI_Win_get_name`.
pub fn win_get_name(window: Option<Borrowed<Window>>, name: TextOut) -> Result<()> {
    match window {
        Some(window) => name.set(window.name.lock().to_bytes().trim_ascii_end()),
        None => name.set("MPI_WIN_NULL"),
    }
    Ok(())
}
