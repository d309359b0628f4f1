//! Opening and closing the world and sessions. [`Instance`] counts them and decides when the process joins, pauses
//! and leaves. This file adds what only C has: thread levels, handles and callbacks.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use weft_comm::{Guard, Result, error};
use weft_job::{Instance, Job, Model};

use super::state::{self, INSTANCE, Process, WORLD_LEVEL};
use crate::abi::abi;
use crate::error::Failure;
use crate::error::handlers::Errhandler;
use crate::objects::attributes::HasAttributes;
use crate::objects::{Communicator, Session, communicator, datatypes, messages, requests, window};

/// The highest thread level that any session has had.
static SESSION_LEVEL: AtomicI32 = AtomicI32::new(0);

/// Whether an exit handler is registered and has yet to run. It changes only under the lock of [`INSTANCE`].
static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);

/// The world's thread level, or if there has been no world, the highest of the sessions'.
pub fn thread_level() -> c_int {
    WORLD_LEVEL.get().copied().unwrap_or(SESSION_LEVEL.load(Relaxed))
}

/// Opens the world, for the function `call`.
pub fn open_world(thread_level: c_int, call: &'static str) -> Result<()> {
    let mut instance = INSTANCE.lock();
    if state::is_initialized() {
        return Err(error!(Other, "MPI was already initialized: a process may do that only once"));
    }
    let process = open(&mut instance, Model::World, thread_level, call)?;
    // At the other levels a guard takes no lock unless a second thread really calls.
    if thread_level == abi().THREAD_SERIALIZED && !instance.has_sessions() {
        // SAFETY: this level promises that threads take turns, until a session begins.
        unsafe { set_trust(process, true) };
    }
    process.publish(&instance);
    _ = WORLD_LEVEL.set(thread_level);
    Ok(())
}

/// Deletes the attributes of `MPI_COMM_SELF` and of `MPI_COMM_WORLD`, and closes the world.
pub fn close_world() -> Result<(), Failure> {
    let process = Communicator::world().and(state::running()).ok_or_else(state::no_world)?;
    // A forked child gets here through an exit handler of the program's.
    if !process.job.is_forked() {
        process.alone.delete_attributes()?;
        process.world.delete_attributes()?;
        if process.world.is_checked() {
            let runtime = process.job.runtime();
            requests::require_all_complete(Communicator::session_of)
                .or_else(|error| runtime.findings().judge(error))
                .map_err(|error| runtime.stop_for(error.at(runtime.rank(), "MPI_Finalize")))?;
        }
    }
    let mut instance = INSTANCE.lock();
    instance.close_world()?;
    Ok(publish_close(process, &instance)?)
}

/// Opens a session, for the function `call`.
pub fn open_session(
    handler: Errhandler,
    thread_level: c_int,
    call: &'static str,
) -> Result<Arc<Session>> {
    let mut instance = INSTANCE.lock();
    let process = open(&mut instance, Model::Session, thread_level, call)?;
    if WORLD_LEVEL.get() == Some(&abi().THREAD_SERIALIZED) {
        // SAFETY: to withdraw trust is always safe.
        unsafe { set_trust(process, false) };
    }
    SESSION_LEVEL.fetch_max(thread_level, Relaxed);
    process.publish(&instance);
    Session::insert(handler, thread_level)
}

/// Waits until the session uses none of the program's buffers, frees its communicators and closes it.
pub fn close_session(session: &Session) -> Result<(), Failure> {
    let process = state::get()?;
    if !process.job.is_forked() {
        session.shared.finish_sends(process.job.runtime())?;
        Communicator::free_all_of(&session.shared)?;
    }
    if session.release_handle() {
        let mut instance = INSTANCE.lock();
        instance.close_session();
        publish_close(process, &instance)?;
    }
    Ok(())
}

fn open(
    instance: &mut Instance,
    model: Model,
    thread_level: c_int,
    call: &'static str,
) -> Result<&'static Process> {
    let has_threads = thread_level == abi().THREAD_MULTIPLE;
    let process = Process::of(instance.open(model, has_threads, call)?)?;
    process.has_threads.fetch_or(has_threads, Relaxed);
    Ok(process)
}

/// The exit handler is registered when the last user closes, and not at the start. That may happen inside an exit
/// handler of the program's, after ours has run, and a handler that is added then still runs.
fn publish_close(process: &'static Process, instance: &Instance) -> Result<()> {
    process.publish(instance);
    if instance.is_open() || HAS_EXIT_HANDLER.swap(true, Relaxed) {
        return Ok(());
    }
    Job::finalize_at_exit(|| {
        let mut instance = INSTANCE.try_lock()?;
        HAS_EXIT_HANDLER.store(false, Relaxed);
        instance.begin_exit()
    })
}

/// Sets whether every guard lets any thread in without a lock.
///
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
        set(&requests::REQUESTS[0], is_trusted);
        set(&messages::MESSAGES, is_trusted);
        set(communicator::COMMUNICATORS.guard(), is_trusted);
        set(&datatypes::DATATYPES, is_trusted);
        set(window::WINDOWS.guard(), is_trusted);
    }
}
