//! The C interface, as programs meet it in an installed weft.

mod checks;
mod confinement;
mod crashes;
mod deadlocks;
mod deaths;
mod endings;
mod failures;
mod files;
mod growth;
mod inheritance;
mod installation;
mod losses;
mod many_cpus;
mod netpipe;
mod processes;
mod programs;
mod recovery;
mod reports;

use weft_cluster_tests::{Abi, Job, compile};

const TRANSPORTS: [&str; 3] = ["shm", "ucx", "ofi"];

/// A job of `faults.c` under `mpiexec` with `options`.
fn fault_job(options: &[&str], way: &str) -> Job {
    Job::new(compile("faults", Abi::Standard)).args([way]).options(options).ranks(4)
}
