//! The guards of collective calls. A row of the table names one after `in`, so that a failure on one rank leaves no
//! other rank waiting.

use weft_comm::{CallKind, Comm, Result, error};

use crate::error::{Cause, Failure};
use crate::objects::Communicator;

/// A call that is one collective operation.
#[inline(always)]
pub fn operation(comm: &Communicator, call: impl FnOnce() -> Result<()>) -> Result<()> {
    comm.collective_call(CallKind::Operation, call)
}

/// A call that duplicates `comm`, for the program or for a window. It may fail with the code of an attribute's
/// copy callback, which the program gets as it is. The other ranks get only the error.
pub fn duplication(
    comm: &Communicator,
    call: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut callback_code = None;
    let call = || {
        call().map_err(|failure| match failure.into_parts().0 {
            Cause::Error(error) => error,
            Cause::Callback(code, error) => {
                callback_code = Some(code);
                error.unwrap_or_else(|| error!(Other, "a callback returned {code}"))
            }
        })
    };
    // The clone is needed because an attribute's callback might free the communicator.
    let outcome = Comm::clone(comm).collective_call(CallKind::Duplication, call);
    outcome.map_err(|error| match callback_code {
        Some(code) => Cause::Callback(code, Some(error)).into(),
        None => error.into(),
    })
}

/// A call that makes a communicator in any other way.
pub fn construction(comm: &Communicator, call: impl FnOnce() -> Result<()>) -> Result<()> {
    comm.collective_call(CallKind::Construction, call)
}
