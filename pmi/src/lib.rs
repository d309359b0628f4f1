//! A rank's connection to its process manager, over PMI-1 or PMIx.
//!
//! A [`Manager`] gives the rank's number, the job's size and hosts, and a key-value store through which
//! the ranks exchange addresses. weft's own PMI-1 server is in the launcher, and shares [`wire`].

mod client;
mod error;
mod manager;
mod pmix;
pub mod wire;

use std::time::{Duration, Instant};

pub use error::{Error, Result};
pub use manager::{
    Manager, SOCKET_VARIABLE, flush_c_stdout, started_by_a_manager, take_variable,
    wait_until_output_is_read,
};

/// The key under which a manager says which ranks share a host.
pub const PROCESS_MAPPING: &str = "PMI_process_mapping";

/// By this a rank knows that its manager is weft's.
pub const JOB_NAME_PREFIX: &str = "weft-";

/// The exit status for an abort with `code`: its low byte, but a failure never becomes success.
pub fn abort_status(code: i32) -> u8 {
    match code as u8 {
        0 if code != 0 => 1,
        status => status,
    }
}

/// How long a rank sleeps between polls of the transports, in a barrier that `began` at that time. Hundreds
/// of ranks that woke every millisecond would leave no CPU to those that have yet to start.
fn idle_interval(began: Instant) -> Duration {
    (began.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(100))
}
