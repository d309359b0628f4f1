//! Leaving the job as the process exits.

use std::ffi::c_int;

use weft_core::{Result, error};

use crate::Job;
use crate::threads::has_main_thread_ended;

impl Job {
    /// Registers an exit handler, which finalizes the job that `due` then gives if the process
    /// exits with success. Only an exit handler knows that. A process that fails must not wait for
    /// the others, who may be waiting for it.
    ///
    /// If the process has [left](Self::leave) the job, the handler only tells the process manager,
    /// whatever the exit code.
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

/// Finalizes on a new thread if one can be started. The exiting thread has lost its thread-local
/// values, without which a `tracing` subscriber may panic.
fn finalize_on_a_new_thread(job: &'static Job) -> Result<()> {
    let finalize = || {
        // Much of `/proc/self` ends with the main thread, and peers may need it to connect for a
        // last barrier.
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
