//! Helpers for tests that run jobs of real processes on an installed weft.
//!
//! ```no_run
//! use weft_cluster_tests::{Abi, Job, compile};
//!
//! let program = compile("collectives", Abi::Standard);
//! Job::new(program).ranks(4).env("WEFT_TRANSPORT", "ucx").run().assert_success();
//! ```
//!
//! A helper that cannot do its work panics, which fails the test that called it.

mod build;
mod job;
pub mod softroce;
mod symbols;

pub use build::{
    Abi, SUITE, compile, compiler, debian_open_mpi, install, network_libraries, prefix, repository,
    scratch,
};
pub use job::{Job, Launcher, Outcome, in_shell, on_cluster, run};
pub use symbols::{assert_has_fortran_symbols, symbols};
