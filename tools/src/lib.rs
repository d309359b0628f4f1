//! The tools that a setting switches on: the checker (`WEFT_CHECK`), the profile (`WEFT_PROFILE`) and
//! the trace (`WEFT_TRACE`).
//!
//! Communicators reach them through [`weft_comm::hooks`], and the end of a job collects their results.

mod check;
mod profile;
mod record;
mod trace;

pub use check::{check_collective, check_for_unreceived_messages};
pub use record::Recorder;
