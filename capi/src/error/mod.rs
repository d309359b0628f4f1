//! Errors as C sees them: codes, error handlers, and which object's handler gets an error.

pub mod codes;
mod failure;
pub mod handlers;
pub mod user_codes;

pub use failure::{Cause, ErrorTarget, Failure, invalid_handle};
