//! The resources that weft shares with the program in one process: signals, descriptors, threads, CPUs,
//! call stacks, exit handlers and standard error. Crash reports are here too, since they are a signal handler.

mod call_stack;
mod cpu_set;
mod crash;
mod descriptors;
mod exit_handler;
pub mod signals;
mod stderr;
mod threads;

pub use call_stack::{CallStack, Caller};
pub use cpu_set::{CpuSet, usable_cpus};
pub use crash::report_crashes;
pub use descriptors::{
    FileId, credentials_of, make_room_for_peers, move_above_select, original_limit,
};
pub use exit_handler::add_exit_handler;
pub use stderr::say;
pub use threads::{detach, is_marked_thread, mark_new_threads};
