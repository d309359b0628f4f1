//! Leaving the job as the process exits.

use std::ffi::c_int;

use weft_core::{Result, error};

use crate::Job;
use crate::threads::has_main_thread_ended;

impl Job {
    /// If this process exits with success, finalizes the job that `due` then gives. Only there is
    /// that known, and one that fails must not wait for the others, who may be waiting for it.
    /// If it has [left](Self::leave) that job, only its manager is told, however it exits.
    pub fn finalize_at_exit(due: fn() -> Option<&'static Self>) -> Result<()> {
        let handler = move |status| due().into_iter().for_each(|job| leave(job, status));
        match weft_process::add_exit_handler(handler) {
            true => Ok(()),
            false => Err(error!(NoMem, "no memory is left to register an exit handler")),
        }
    }
}

fn leave(job: &'static Job, status: c_int) {
    if job.is_closed() {
        job.runtime().manager().iter().for_each(|manager| _ = manager.finalize());
    } else if status != 0 {
        job.runtime().yield_to_a_death();
    } else if let Err(error) = finalize_on_a_new_thread(job) {
        eprintln!("weft: {}", error.at(job.runtime().rank(), "exit"));
        job.runtime().abort(1);
    }
}

/// The exiting thread has lost its thread-local values, without which a `tracing` subscriber may
/// panic, so it does the work only if no other can be had.
fn finalize_on_a_new_thread(job: &'static Job) -> Result<()> {
    let finalize = || {
        // Much of `/proc/self` goes with the main thread, and peers may need that to connect.
        if has_main_thread_ended() && job.may_depart() {
            job.depart();
            return Ok(());
        }
        job.runtime().call("exit", || job.finalize())
    };
    match std::thread::Builder::new().spawn(finalize) {
        Ok(thread) => thread.join().unwrap_or_else(|_| job.runtime().abort(1)),
        Err(_) => finalize(),
    }
}
