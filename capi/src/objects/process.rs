//! This process's life in MPI, from `MPI_Init` to `MPI_Finalize`.

use std::ffi::c_int;
use std::io::Write;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use weft_comm::{Error, Job, Result, Runtime, error};

use super::attributes::Bearer;
use super::{Communicator, communicator, datatypes, messages, requests};
use crate::abi::Abi;
use crate::error::handlers::Handler;

static PROCESS: OnceLock<Process> = OnceLock::new();

/// `PROCESS` while it may communicate, and null before and after, so that a call needs one test.
static RUNNING: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub struct Process {
    job: Job,
    pub world: Communicator,
    pub alone: Communicator,
    /// Until the program frees it.
    pub parent: Weak<Communicator>,
    /// The manager is asked for these when the program first asks.
    program_number: OnceLock<c_int>,
    universe_size: OnceLock<c_int>,
    pub thread_level: c_int,
    pub main_thread: ThreadId,
}

impl Process {
    pub fn program_number(&self) -> &c_int {
        self.program_number.get_or_init(|| self.job.runtime().program_number().cast_signed())
    }

    pub fn universe_size(&self) -> &c_int {
        self.universe_size.get_or_init(|| self.job.runtime().universe_size().cast_signed())
    }
}

/// Joins the job, for the function `call`.
pub fn start<A: Abi>(thread_level: c_int, call: &'static str) -> Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    if has_started() {
        return Err(error!(Other, "MPI was already initialized: a process may do that only once"));
    }
    let mut job = Job::join(call)?;
    // At the other levels a guard takes no lock unless a second thread really calls.
    if thread_level == A::THREAD_SERIALIZED {
        // SAFETY: that threads take turns is what this level promises.
        unsafe {
            job.runtime().trust_all_threads();
            requests::REQUESTS.trust_all_threads();
            messages::MESSAGES.trust_all_threads();
            communicator::COMMUNICATORS.trust_all_threads();
            datatypes::DATATYPES.trust_all_threads();
        }
    }
    let fatal = Handler::fatal::<A>();
    let world = Communicator::new(job.world.clone(), A::COMM_WORLD, fatal, c"MPI_COMM_WORLD");
    let parent = job.parents.take().map(|parents| world.adopt::<A>(parents)).transpose()?;
    parent.iter().for_each(|parent| *parent.name.lock() = c"MPI_COMM_PARENT".into());
    let process = PROCESS.get_or_init(|| Process {
        world,
        parent: parent.as_ref().map_or_else(Weak::new, Arc::downgrade),
        program_number: OnceLock::new(),
        universe_size: OnceLock::new(),
        alone: Communicator::new(job.alone.clone(), A::COMM_SELF, fatal, c"MPI_COMM_SELF"),
        job,
        thread_level,
        main_thread: thread::current().id(),
    });
    RUNNING.store(ptr::from_ref(process).cast_mut(), Release);
    Ok(())
}

/// Leaves the job, after the callbacks of the predefined communicators' attributes.
pub fn finish<A: Abi>() -> Result<()> {
    let process = get()?;
    process.alone.delete_attributes::<A>()?;
    process.world.delete_attributes::<A>()?;
    process.job.finalize()?;
    RUNNING.store(ptr::null_mut(), Release);
    Ok(())
}

pub fn has_started() -> bool {
    PROCESS.get().is_some()
}

pub fn has_finished() -> bool {
    has_started() && running().is_none()
}

/// This process's rank in its job, once it has one.
pub fn rank() -> Option<u32> {
    PROCESS.get().map(|process| process.job.runtime().rank())
}

#[inline(always)]
pub fn running() -> Option<&'static Process> {
    // SAFETY: it is null or points into `PROCESS`, which is never changed once set.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

#[inline(always)]
pub fn get() -> Result<&'static Process> {
    running().ok_or_else(not_running)
}

#[inline(always)]
pub fn runtime() -> Result<&'static Runtime> {
    Ok(get()?.job.runtime())
}

#[cold]
fn not_running() -> Error {
    if has_started() {
        error!(Other, "MPI has ended: make this call before MPI_Finalize")
    } else {
        error!(Other, "MPI has not started: call MPI_Init first")
    }
}

/// Says why, and ends the job with `code`.
pub fn abort(code: c_int, message: &str) -> ! {
    // One write, so that the lines of several ranks do not mix.
    _ = std::io::stderr().write_all(format!("weft: {message}\n").as_bytes());
    match running() {
        Some(process) => process.job.runtime().abort(code),
        None => {
            weft_comm::wait_until_output_is_read();
            // An exit status has eight bits, and a failure must not read as success.
            std::process::exit(if code != 0 && code % 256 == 0 { 1 } else { code })
        }
    }
}
