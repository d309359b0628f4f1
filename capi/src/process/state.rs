//! The process's job and its predefined objects, as every call finds them.

use std::ffi::c_int;
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use weft_comm::{Error, Result, Runtime, calls, error};
use weft_job::{Instance, Job, Opened};

use crate::abi::abi;
use crate::error::handlers::Errhandler;
use crate::handles::Callers;
use crate::objects::Communicator;

pub(super) static INSTANCE: Mutex<Instance> = Mutex::new(Instance::new());

/// The thread level of the world model. It is set by `MPI_Init`.
pub(super) static WORLD_LEVEL: OnceLock<c_int> = OnceLock::new();

/// The second is for the sessions that begin after `MPI_Finalize` has left the job.
static PROCESSES: [OnceLock<Process>; 2] = [OnceLock::new(), OnceLock::new()];

/// One of [`PROCESSES`], or null while nothing is open, so that a call needs only one test.
static RUNNING: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub struct Process {
    pub job: &'static Job,
    /// The job's runtime, with fewer loads on the way.
    runtime: Arc<Runtime>,
    pub world: Communicator,
    /// `MPI_COMM_SELF`.
    pub alone: Communicator,
    /// What `MPI_Comm_get_parent` gives, until the program frees it.
    pub parent: Weak<Communicator>,
    /// `MPI_APPNUM` and `MPI_UNIVERSE_SIZE`. The process manager is asked when the program first asks.
    program_number: OnceLock<c_int>,
    universe_size: OnceLock<c_int>,
    /// Whether the world or any session has had `MPI_THREAD_MULTIPLE`.
    pub(super) has_threads: AtomicBool,
    /// The thread that joined the job.
    pub main_thread: ThreadId,
}

impl Process {
    /// The process of the job that was `opened`. If the job has just been joined, this makes its predefined objects.
    pub(super) fn of(Opened { job, has_joined, parents }: Opened) -> Result<&'static Self> {
        let slot = match joined() {
            Some(process) if !has_joined => return Ok(process),
            before => &PROCESSES[usize::from(before.is_some())],
        };
        if !job.runtime().needs_every_call() {
            calls::favour_this_thread();
        }
        crate::error::codes::set_recovery(job.runtime().settings().recovery);
        let fatal = Errhandler::fatal();
        let world =
            Communicator::new(job.world.clone(), abi().COMM_WORLD, fatal, c"MPI_COMM_WORLD");
        let parent = parents.map(|parents| world.insert_child(parents)).transpose()?;
        parent.iter().for_each(|parent| parent.rename(c"MPI_COMM_PARENT"));
        Ok(slot.get_or_init(|| Self {
            job,
            runtime: Arc::clone(job.runtime()),
            world,
            alone: Communicator::new(job.alone.clone(), abi().COMM_SELF, fatal, c"MPI_COMM_SELF"),
            parent: parent.as_ref().map_or_else(Weak::new, Arc::downgrade),
            program_number: OnceLock::new(),
            universe_size: OnceLock::new(),
            has_threads: AtomicBool::new(false),
            main_thread: thread::current().id(),
        }))
    }

    /// Lets calls find the objects that `instance` says are open, and no others.
    pub(super) fn publish(&'static self, instance: &Instance) {
        let process = if instance.is_open() { ptr::from_ref(self) } else { ptr::null() };
        RUNNING.store(process.cast_mut(), Release);
        Callers::set(match (instance.is_open(), self.has_threads.load(Relaxed)) {
            (false, _) => Callers::None,
            (true, false) => Callers::OneAtATime,
            (true, true) => Callers::Concurrent,
        });
        Communicator::set_predefined(instance.has_world().then_some([&self.world, &self.alone]));
    }

    pub fn program_number(&self) -> &c_int {
        self.program_number.get_or_init(|| self.runtime.program_number().cast_signed())
    }

    pub fn universe_size(&self) -> &c_int {
        self.universe_size.get_or_init(|| self.runtime.universe_size().cast_signed())
    }
}

/// Runs `entry` as the call `name`, where the profile and the checker see it. This is the way of a call that could
/// not [begin quickly](calls::begin_quickly).
#[inline(never)]
pub fn observe(name: &'static str, entry: &dyn Fn() -> c_int) -> c_int {
    match joined() {
        Some(process) => {
            let code = process.runtime.call(name, entry);
            if weft_comm::events::is_recording() {
                crate::tools::events::deliver();
            }
            code
        }
        None => calls::named(name, entry),
    }
}

/// Whether `MPI_Init` has been called.
pub fn is_initialized() -> bool {
    WORLD_LEVEL.get().is_some()
}

/// The process, from the time that it first joined its job.
pub fn joined() -> Option<&'static Process> {
    PROCESSES[1].get().or_else(|| PROCESSES[0].get())
}

/// This process's rank in its job, once it has one.
pub fn rank() -> Option<u32> {
    joined().map(|process| process.runtime.rank())
}

/// The process, while the world or any session is open.
#[inline(always)]
pub fn running() -> Option<&'static Process> {
    // SAFETY: the pointer is null or points into `PROCESSES`, which never change once set.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

/// As [`running`], with an error for a call that is made while nothing is open.
#[inline(always)]
pub fn get() -> Result<&'static Process> {
    running().ok_or_else(no_world)
}

#[inline(always)]
pub fn runtime() -> Result<&'static Arc<Runtime>> {
    Ok(&get()?.runtime)
}

/// The error of a call that needs the world, or a session, when that is not open.
#[cold]
pub fn no_world() -> Error {
    if is_initialized() {
        error!(Other, "MPI has ended: make this call before MPI_Finalize")
    } else if running().is_some() {
        error!(Other, "only a session is open, which has no world: call MPI_Init first")
    } else {
        error!(Other, "MPI has not started: call MPI_Init or MPI_Session_init first")
    }
}

/// Prints `message`, and ends the job with `code`.
pub fn abort(code: c_int, message: &str) -> ! {
    // One write, so that the lines of several ranks do not mix.
    _ = std::io::stderr().write_all(format!("weft: {message}\n").as_bytes());
    match running().map(|process| process.job).or_else(|| INSTANCE.try_lock()?.paused_job()) {
        Some(job) => job.runtime().abort(code),
        None => {
            weft_job::wait_until_output_is_read();
            // An exit status has eight bits, and a failure must not read as success.
            std::process::exit(if code != 0 && code % 256 == 0 { 1 } else { code })
        }
    }
}
