//! The buffers of buffered sends.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use weft_comm::{Capacity, Result, Runtime, SendBuffer};

use crate::abi::Number;
use crate::arguments::{CountOut, Out, RequestOut};
use crate::error::ErrorTarget;
use crate::handles::Borrowed;
use crate::objects::{Communicator, Session};
use crate::process;

/// What a buffer can be attached to.
pub trait BufferOwner {
    fn buffer(&self) -> &SendBuffer;
    fn error_target(&self) -> ErrorTarget;
}

impl BufferOwner for Arc<Runtime> {
    fn buffer(&self) -> &SendBuffer {
        self.send_buffer()
    }

    fn error_target(&self) -> ErrorTarget {
        ErrorTarget::None
    }
}

impl BufferOwner for Borrowed<Communicator> {
    fn buffer(&self) -> &SendBuffer {
        self.send_buffer()
    }

    fn error_target(&self) -> ErrorTarget {
        ErrorTarget::Comm(self.handle)
    }
}

impl BufferOwner for Arc<Session> {
    fn buffer(&self) -> &SendBuffer {
        self.shared.send_buffer()
    }

    fn error_target(&self) -> ErrorTarget {
        ErrorTarget::Session(self.handle)
    }
}

/// Implements `MPI_Comm_attach_buffer`, `MPI_Comm_attach_buffer_c`, `MPI_Session_attach_buffer` and
/// `MPI_Session_attach_buffer_c`.
pub fn attach(
    owner: &impl BufferOwner,
    (address, capacity): (*mut c_void, Capacity),
) -> Result<()> {
    owner.buffer().attach(capacity, address.expose_provenance())
}

/// Implements `MPI_Comm_detach_buffer`, `MPI_Comm_detach_buffer_c`, `MPI_Session_detach_buffer` and
/// `MPI_Session_detach_buffer_c`.
pub fn detach(
    owner: &impl BufferOwner,
    address: Out<*mut c_void>,
    size: CountOut<impl Number>,
) -> Result<()> {
    let (capacity, start) =
        owner.buffer().detach(process::runtime()?).unwrap_or((Capacity::Bytes(0), 0));
    size.set(if let Capacity::Bytes(bytes) = capacity { bytes } else { 0 });
    address.set(ptr::with_exposed_provenance_mut(start));
    Ok(())
}

/// Implements `MPI_Comm_flush_buffer` and `MPI_Session_flush_buffer`.
pub fn flush(owner: &impl BufferOwner) -> Result<()> {
    let runtime = process::runtime()?;
    runtime.wait(owner.buffer().flush(runtime)).result().map(drop)
}

/// Implements `MPI_Comm_iflush_buffer` and `MPI_Session_iflush_buffer`.
pub fn iflush(owner: &impl BufferOwner, request: RequestOut) -> Result<()> {
    request.set(owner.buffer().flush(process::runtime()?), owner.error_target())
}

/// Implements `MPI_Buffer_attach` and `MPI_Buffer_attach_c`.
pub fn buffer_attach(buffer: (*mut c_void, Capacity)) -> Result<()> {
    attach(process::runtime()?, buffer)
}

/// Implements `MPI_Buffer_detach` and `MPI_Buffer_detach_c`.
pub fn buffer_detach(address: Out<*mut c_void>, size: CountOut<impl Number>) -> Result<()> {
    detach(process::runtime()?, address, size)
}

/// Implements `MPI_Buffer_flush`.
pub fn buffer_flush() -> Result<()> {
    flush(process::runtime()?)
}

/// Implements `MPI_Buffer_iflush`.
pub fn buffer_iflush(request: RequestOut) -> Result<()> {
    iflush(process::runtime()?, request)
}
