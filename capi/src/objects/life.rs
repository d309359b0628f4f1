//! When the process joins its job and leaves it. The world and all sessions share one runtime.
//!
//! With no session in the job, `MPI_Finalize` leaves. Otherwise another session may always follow,
//! so the process leaves as it exits.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use weft_comm::{Guard, Job, Result, error};

use super::attributes::Bearer;
use super::process::{self, Process};
use super::{communicator, datatypes, messages, requests};
use crate::abi::Abi;

static USERS: Mutex<Users> =
    Mutex::new(Users { has_world: false, sessions: 0, leaves_at_exit: false, has_left: false });

static INITIALIZATION: OnceLock<Initialization> = OnceLock::new();

struct Users {
    has_world: bool,
    sessions: usize,
    leaves_at_exit: bool,
    has_left: bool,
}

/// How `MPI_Init` was called.
pub struct Initialization {
    pub thread_level: c_int,
    pub main_thread: ThreadId,
}

impl Users {
    fn publish(&self) {
        process::publish(self.has_world || self.sessions > 0, self.has_world);
    }

    fn leave_at_exit(&mut self) -> Result<()> {
        if !self.leaves_at_exit {
            Job::finalize_at_exit(|| lingering().map(|process| &process.job))?;
            self.leaves_at_exit = true;
        }
        Ok(())
    }
}

/// `None` before `MPI_Init`.
pub fn initialization() -> Option<&'static Initialization> {
    INITIALIZATION.get()
}

/// The process, if nothing is open but it is still in its job.
pub(super) fn lingering() -> Option<&'static Process> {
    let users = USERS.try_lock()?;
    process::joined().filter(|_| !users.has_left && !users.has_world && users.sessions == 0)
}

/// Opens the world, for the function `call`.
pub fn begin_world<A: Abi>(thread_level: c_int, call: &'static str) -> Result<()> {
    let mut users = USERS.lock();
    if initialization().is_some() {
        return Err(error!(Other, "MPI was already initialized: a process may do that only once"));
    }
    let process = process::join::<A>(call)?;
    process.has_threads.fetch_or(thread_level == A::THREAD_MULTIPLE, Relaxed);
    // At the other levels a guard takes no lock unless a second thread really calls.
    if thread_level == A::THREAD_SERIALIZED && users.sessions == 0 {
        // SAFETY: that threads take turns is what this level promises, until a session begins.
        unsafe { set_trust(process, true) };
    }
    users.has_world = true;
    users.publish();
    _ = INITIALIZATION.set(Initialization { thread_level, main_thread: thread::current().id() });
    Ok(())
}

/// Closes the world, after the callbacks of the predefined communicators' attributes.
pub fn end_world<A: Abi>() -> Result<()> {
    let process = process::with_world().ok_or_else(process::no_world)?;
    process.alone.delete_attributes::<A>()?;
    process.world.delete_attributes::<A>()?;
    let had_sessions = USERS.lock().leaves_at_exit;
    let is_last = !process.job.any(had_sessions)?;
    if is_last {
        process.job.finalize()?;
    } else {
        process.job.runtime().send_buffer().detach(process.job.runtime());
    }
    let mut users = USERS.lock();
    (users.has_world, users.has_left) = (false, is_last);
    users.publish();
    if is_last { Ok(()) } else { users.leave_at_exit() }
}

pub(super) fn begin_session<A: Abi>(thread_level: c_int, call: &'static str) -> Result<()> {
    let mut users = USERS.lock();
    if users.has_left {
        return Err(error!(
            Other,
            "MPI_Finalize has ended the job: begin the first session before it"
        ));
    }
    let process = process::join::<A>(call)?;
    process.has_threads.fetch_or(thread_level == A::THREAD_MULTIPLE, Relaxed);
    if initialization().is_some_and(|world| world.thread_level == A::THREAD_SERIALIZED) {
        // SAFETY: to withdraw trust is always safe.
        unsafe { set_trust(process, false) };
    }
    users.leave_at_exit()?;
    users.sessions += 1;
    users.publish();
    Ok(())
}

pub(super) fn end_session() {
    let mut users = USERS.lock();
    users.sessions -= 1;
    users.publish();
}

/// # Safety
/// If `is_trusted`, as for [`Guard::trust_all_threads`].
unsafe fn set_trust(process: &Process, is_trusted: bool) {
    unsafe fn set<T>(guard: &Guard<T>, is_trusted: bool) {
        // SAFETY: the caller makes the same promise.
        if is_trusted { unsafe { guard.trust_all_threads() } } else { guard.start_locking() }
    }
    // SAFETY: as above.
    unsafe {
        set(process.job.runtime().guard(), is_trusted);
        set(&requests::REQUESTS, is_trusted);
        set(&messages::MESSAGES, is_trusted);
        set(&communicator::COMMUNICATORS, is_trusted);
        set(&datatypes::DATATYPES, is_trusted);
    }
}
