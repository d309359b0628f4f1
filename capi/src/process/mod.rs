//! This process's part in its job. `life` says when it has one.

pub mod init;

use std::ffi::c_int;
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, ThreadId};

use weft_comm::{Error, Result, Runtime, calls, error};
use weft_job::Job;

use crate::abi::abi;
use crate::error::handlers::Errhandler;
use crate::objects::Communicator;

/// The second is that of the sessions that begin after `MPI_Finalize` has left the job.
static PROCESSES: [OnceLock<Process>; 2] = [OnceLock::new(), OnceLock::new()];

// Each is one of `PROCESSES` or null, so that a call needs one test.
static RUNNING: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
static WITH_WORLD: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub struct Process {
    pub job: Job,
    pub world: Communicator,
    pub alone: Communicator,
    /// Until the program frees it.
    pub parent: Weak<Communicator>,
    /// The manager is asked for these when the program first asks.
    program_number: OnceLock<c_int>,
    universe_size: OnceLock<c_int>,
    pub has_threads: AtomicBool,
    /// The one that joined the job.
    pub main_thread: ThreadId,
    pid: u32,
}

impl Process {
    /// Whether several threads may be calling at once.
    #[inline(always)]
    pub fn has_threads(&self) -> bool {
        self.has_threads.load(Relaxed)
    }

    /// Whether the caller is a forked copy of the rank, which is no part of the job.
    pub fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    pub fn runtime(&self) -> &Runtime {
        self.job.runtime()
    }

    pub fn program_number(&self) -> &c_int {
        self.program_number.get_or_init(|| self.job.runtime().program_number().cast_signed())
    }

    pub fn universe_size(&self) -> &c_int {
        self.universe_size.get_or_init(|| self.job.runtime().universe_size().cast_signed())
    }
}

/// Joins the job, or joins it again after `MPI_Finalize`, for the function `call`. Callers take turns.
pub fn join(call: &'static str) -> Result<&'static Process> {
    let (mut job, slot) = match joined() {
        None => (Job::join(call)?, &PROCESSES[0]),
        Some(before) => (before.job.rejoin(call)?, &PROCESSES[1]),
    };
    if !job.runtime().needs_every_call() {
        calls::favour_this_thread();
    }
    let fatal = Errhandler::fatal();
    let world = Communicator::new(job.world.clone(), abi().COMM_WORLD, fatal, c"MPI_COMM_WORLD");
    let parent = job.parents.take().map(|parents| world.adopt(parents)).transpose()?;
    parent.iter().for_each(|parent| parent.rename(c"MPI_COMM_PARENT"));
    Ok(slot.get_or_init(|| Process {
        world,
        parent: parent.as_ref().map_or_else(Weak::new, Arc::downgrade),
        program_number: OnceLock::new(),
        universe_size: OnceLock::new(),
        alone: Communicator::new(job.alone.clone(), abi().COMM_SELF, fatal, c"MPI_COMM_SELF"),
        job,
        has_threads: AtomicBool::new(false),
        main_thread: thread::current().id(),
        pid: std::process::id(),
    }))
}

/// Runs `entry`, which is that of the function `name`, if it could not [begin quickly](calls::begin_quickly).
#[inline(never)]
pub fn observe(name: &'static str, entry: &dyn Fn() -> c_int) -> c_int {
    match joined() {
        Some(process) => process.runtime().call(name, entry),
        None => calls::named(name, entry),
    }
}

/// Sets what [`running`] and [`with_world`] say from now on.
pub fn publish(is_running: bool, has_world: bool) {
    let process = joined().map_or(ptr::null(), ptr::from_ref).cast_mut();
    RUNNING.store(if is_running { process } else { ptr::null_mut() }, Release);
    WITH_WORLD.store(if has_world { process } else { ptr::null_mut() }, Release);
}

/// The process, from the time that it joined its job.
pub fn joined() -> Option<&'static Process> {
    PROCESSES[1].get().or_else(|| PROCESSES[0].get())
}

/// This process's rank in its job, once it has one.
pub fn rank() -> Option<u32> {
    joined().map(|process| process.job.runtime().rank())
}

/// The process, while the world or any session is open.
#[inline(always)]
pub fn running() -> Option<&'static Process> {
    // SAFETY: it is null or points into `PROCESSES`, which are never changed once set.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

/// The process, from `MPI_Init` to `MPI_Finalize`.
#[inline(always)]
pub fn with_world() -> Option<&'static Process> {
    // SAFETY: as in `running`.
    unsafe { WITH_WORLD.load(Acquire).as_ref() }
}

#[inline(always)]
pub fn get() -> Result<&'static Process> {
    running().ok_or_else(no_world)
}

#[inline(always)]
pub fn runtime() -> Result<&'static Arc<Runtime>> {
    Ok(get()?.job.runtime())
}

/// The error of a call that needs the world, or anything else that is not open.
#[cold]
pub fn no_world() -> Error {
    if init::is_initialized() {
        error!(Other, "MPI has ended: make this call before MPI_Finalize")
    } else if running().is_some() {
        error!(Other, "only a session is open, which has no world: call MPI_Init first")
    } else {
        error!(Other, "MPI has not started: call MPI_Init or MPI_Session_init first")
    }
}

/// Says why, and ends the job with `code`.
pub fn abort(code: c_int, message: &str) -> ! {
    // One write, so that the lines of several ranks do not mix.
    _ = std::io::stderr().write_all(format!("weft: {message}\n").as_bytes());
    match running().or_else(init::lingering) {
        Some(process) => process.job.runtime().abort(code),
        None => {
            weft_job::wait_until_output_is_read();
            // An exit status has eight bits, and a failure must not read as success.
            std::process::exit(if code != 0 && code % 256 == 0 { 1 } else { code })
        }
    }
}
