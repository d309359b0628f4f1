//! When the process joins its job and leaves it. The world and all sessions share one runtime.
//!
//! With no session in the job, `MPI_Finalize` leaves it, and a later session joins it again. Otherwise
//! the process pauses whenever nothing is open, and leaves as it exits.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_comm::{Guard, Result, error};
use weft_job::Job;

use crate::abi::abi;
use crate::objects::attributes::HasAttributes;
use crate::objects::{communicator, datatypes, messages, requests, window};
use crate::process::{self, Process};

static USERS: Mutex<Users> = Mutex::new(Users {
    has_world: false,
    sessions: 0,
    had_sessions: false,
    awaits_exit: false,
    has_left: false,
    is_exiting: false,
});

/// The thread level of the world, from `MPI_Init` on, and the highest of any session.
static WORLD_LEVEL: OnceLock<c_int> = OnceLock::new();
static SESSION_LEVEL: AtomicI32 = AtomicI32::new(0);

struct Users {
    has_world: bool,
    sessions: usize,
    had_sessions: bool,
    /// Whether an exit handler is yet to run.
    awaits_exit: bool,
    /// Whether it has left the job, and not joined it again.
    has_left: bool,
    /// Whether the exit handler has found nothing open, after which nothing may be opened.
    is_exiting: bool,
}

impl Users {
    fn are_none(&self) -> bool {
        !self.has_world && self.sessions == 0
    }

    /// Follows each change. The last user may end inside an exit handler of the program's, after ours
    /// has run, and one that is added then runs too.
    fn publish(&mut self) -> Result<()> {
        process::publish(!self.are_none(), self.has_world);
        if self.are_none() && !std::mem::replace(&mut self.awaits_exit, true) {
            Job::finalize_at_exit(depart)?;
        }
        Ok(())
    }

    /// Follows the end of the world or of a session.
    fn publish_an_end(&mut self, process: &Process) -> Result<()> {
        if self.are_none() && !self.has_left && !process.is_forked() {
            process.job.pause();
        }
        self.publish()
    }
}

/// The job that an exiting process is to leave.
fn depart() -> Option<&'static Job> {
    let mut users = USERS.try_lock()?;
    users.awaits_exit = false;
    let leaves = users.are_none() && !std::mem::replace(&mut users.is_exiting, true);
    process::joined().filter(|it| leaves && !it.is_forked()).map(|process| &process.job)
}

/// The process, if nothing is open but it is still in its job.
pub fn lingering() -> Option<&'static Process> {
    let users = USERS.try_lock()?;
    process::joined().filter(|_| users.are_none() && !users.has_left && !users.is_exiting)
}

/// Whether `MPI_Init` has been called.
pub fn is_initialized() -> bool {
    WORLD_LEVEL.get().is_some()
}

/// That of the world, or if there has been none, the highest of the sessions.
pub fn thread_level() -> c_int {
    WORLD_LEVEL.get().copied().unwrap_or(SESSION_LEVEL.load(Relaxed))
}

/// Opens the world, for the function `call`.
pub fn begin_world(thread_level: c_int, call: &'static str) -> Result<()> {
    let mut users = USERS.lock();
    if is_initialized() {
        return Err(error!(Other, "MPI was already initialized: a process may do that only once"));
    }
    let process = join(&mut users, thread_level, call)?;
    // At the other levels a guard takes no lock unless a second thread really calls.
    if thread_level == abi().THREAD_SERIALIZED && users.sessions == 0 {
        // SAFETY: that threads take turns is what this level promises, until a session begins.
        unsafe { set_trust(process, true) };
    }
    users.has_world = true;
    users.publish().inspect(|()| _ = WORLD_LEVEL.set(thread_level))
}

/// Closes the world, after the callbacks of the predefined communicators' attributes.
pub fn end_world() -> Result<()> {
    let process = process::with_world().ok_or_else(process::no_world)?;
    // A forked child gets here through an exit handler of the program's.
    if process.is_forked() {
        let mut users = USERS.lock();
        users.has_world = false;
        return users.publish();
    }
    process.alone.delete_attributes()?;
    process.world.delete_attributes()?;
    if process.world.is_checked() {
        requests::require_all_complete().map_err(|error| {
            process.runtime().stop_for(error.at(process.runtime().rank(), "MPI_Finalize"))
        })?;
    }
    let mut users = USERS.lock();
    // Past this, every receive of the world is complete, and with it the sends that were freed.
    let is_last = !process.job.any(users.had_sessions)?;
    if is_last {
        process.job.leave()?;
    }
    (users.has_world, users.has_left) = (false, is_last);
    users.publish_an_end(process)
}

pub fn begin_session(thread_level: c_int, call: &'static str) -> Result<()> {
    let mut users = USERS.lock();
    let process = join(&mut users, thread_level, call)?;
    if WORLD_LEVEL.get() == Some(&abi().THREAD_SERIALIZED) {
        // SAFETY: to withdraw trust is always safe.
        unsafe { set_trust(process, false) };
    }
    SESSION_LEVEL.fetch_max(thread_level, Relaxed);
    (users.sessions, users.had_sessions) = (users.sessions + 1, true);
    users.publish()
}

pub fn end_session() -> Result<()> {
    let mut users = USERS.lock();
    let process = process::get()?;
    users.sessions -= 1;
    users.publish_an_end(process)
}

fn join(users: &mut Users, thread_level: c_int, call: &'static str) -> Result<&'static Process> {
    if users.is_exiting {
        return Err(error!(
            Other,
            "this process has left its job: begin no session while it exits"
        ));
    }
    let process = match process::joined() {
        Some(process) if process.is_forked() => {
            return Err(error!(
                Other,
                "this process is a fork of a rank: call `exec` before using MPI"
            ));
        }
        Some(process) if !users.has_left => process.job.resume().map(|()| process)?,
        _ => process::join(call)?,
    };
    users.has_left = false;
    process.has_threads.fetch_or(thread_level == abi().THREAD_MULTIPLE, Relaxed);
    // Each session, and the world, may have a thread of its own.
    if thread_level == abi().THREAD_MULTIPLE || !users.are_none() {
        process.runtime().expect_threads();
    }
    Ok(process)
}

/// # Safety
/// If `is_trusted`, as for [`Guard::trust_all_threads`].
unsafe fn set_trust(process: &Process, is_trusted: bool) {
    unsafe fn set<T>(guard: &Guard<T>, is_trusted: bool) {
        // SAFETY: the caller makes the same promise.
        if is_trusted { unsafe { guard.trust_all_threads() } } else { guard.distrust_threads() }
    }
    // SAFETY: as above.
    unsafe {
        set(process.job.runtime().guard(), is_trusted);
        set(&requests::REQUESTS, is_trusted);
        set(&messages::MESSAGES, is_trusted);
        set(communicator::COMMUNICATORS.guard(), is_trusted);
        set(&datatypes::DATATYPES, is_trusted);
        set(window::WINDOWS.guard(), is_trusted);
    }
}
