//! Starts the processes of a job and lets them find each other.
//!
//! A process learns its place from a [`Manager`], its link to whatever started it.

mod error;
mod host_map;
mod manager;
mod pmi;

pub use error::{Error, Result};
pub use host_map::HostMap;
pub use manager::{Manager, started_by_a_manager};

/// The name of this host.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The exit status for an abort with `code`: its low byte, but a failure never becomes success.
fn abort_status(code: i32) -> u8 {
    match code as u8 {
        0 if code != 0 => 1,
        status => status,
    }
}
