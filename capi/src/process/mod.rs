//! This process's part in its job, and the calls that begin and end it.

pub mod environment;
pub mod init;
mod state;

pub use state::{abort, get, is_initialized, joined, no_world, observe, rank, running, runtime};
