//! What the table's rows for collective calls run in, so that a failure on one rank leaves no other waiting.

use weft_comm::{CallKind, Comm, Result};

use crate::objects::Communicator;

/// One collective operation.
#[inline(always)]
pub fn operation(comm: &Communicator, call: impl FnOnce() -> Result<()>) -> Result<()> {
    comm.collective_call(CallKind::Operation, call)
}

/// A call that duplicates `comm`, for the program or for a window.
pub fn duplication(comm: &Communicator, call: impl FnOnce() -> Result<()>) -> Result<()> {
    // An attribute's callback might free it.
    Comm::clone(comm).collective_call(CallKind::Duplication, call)
}

/// A call that makes a communicator in any other way.
pub fn construction(comm: &Communicator, call: impl FnOnce() -> Result<()>) -> Result<()> {
    comm.collective_call(CallKind::Construction, call)
}
