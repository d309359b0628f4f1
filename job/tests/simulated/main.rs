//! Communicators, collectives, windows and files on simulated jobs.

mod aborts;
mod algorithms;
mod between_hosts;
mod calibration;
mod construction;
mod files;
mod hardware;
mod hierarchy;
mod mixed_hosts;
mod nic_atomics;
mod nic_bound;
mod random_programs;
mod recovery;
mod reorder;
mod rig;
mod shared_files;
mod shared_memory;
mod steps;
mod timing;
mod tuning;
mod windows;
