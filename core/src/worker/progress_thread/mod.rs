//! The progress thread, which advances a worker's operations while the program is outside MPI.
//!
//! This file starts, wakes and stops the thread, and [`run`] has what the thread does. The thread starts when it is
//! first needed. While nothing is in flight it is *parked*: it sleeps until the program next leaves something to it.

mod float_mode;
mod run;
mod scheduling;

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use weft_process::CpuSet;

use self::float_mode::FloatMode;
use super::Worker;
use crate::{Result, error};

/// How long an exit waits for the thread, which may itself be waiting for the thread that exits.
const STOP_AT_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A share in the progress thread. While any lasts, the thread answers peers even if this rank has nothing in flight.
pub struct ProgressThread(Arc<Control>);

/// What the program's threads and the progress thread tell each other. Waking it is [`watch`](Self::watch).
pub(super) struct Control {
    worker: Weak<Worker>,
    /// Without `WEFT_PROGRESS_THREAD`, the thread runs only while it has shares.
    pub is_enabled: bool,
    spare_cpus: Option<CpuSet>,
    state: Mutex<State>,
    shares: AtomicU32,
    /// Whether the thread would not notice a new operation by itself.
    is_parked: AtomicBool,
    /// Whether the thread is to take over now, and not only once the program has long been away.
    is_handed_over: AtomicBool,
    /// Whether the thread is parked until a slow wait ends.
    awaits_slow_wait: AtomicBool,
    /// The program's [`FloatMode`].
    float_mode: AtomicU64,
}

enum State {
    NotStarted,
    Running(Arc<Alarm>, JoinHandle<()>),
    Stopped,
}

/// Wakes one run of the thread.
struct Alarm {
    descriptor: OwnedFd,
    must_stop: AtomicBool,
}

impl Alarm {
    fn ring(&self) {
        _ = rustix::io::write(&self.descriptor, &1_u64.to_ne_bytes());
    }

    /// Returns whether it had been rung.
    fn reset(&self) -> bool {
        rustix::io::read(&self.descriptor, &mut [0; 8]).is_ok()
    }
}

impl Control {
    pub fn new(worker: Weak<Worker>, is_enabled: bool, spare_cpus: Option<CpuSet>) -> Self {
        Self {
            worker,
            is_enabled,
            spare_cpus,
            state: Mutex::new(State::NotStarted),
            shares: AtomicU32::new(0),
            is_parked: AtomicBool::new(true),
            is_handed_over: AtomicBool::new(false),
            awaits_slow_wait: AtomicBool::new(false),
            float_mode: AtomicU64::new(FloatMode::current().0),
        }
    }

    /// Has the thread take over, should the program stay away for long. Something has just been started.
    #[inline]
    pub fn watch(&self) {
        if self.is_parked.load(SeqCst) && self.is_parked.swap(false, SeqCst) {
            self.wake_or_start();
        }
    }

    /// Has the thread take over now, unless the program is back by the time that it runs.
    pub fn hand_over(&self) {
        if !self.is_handed_over.swap(true, SeqCst) {
            self.is_parked.store(false, SeqCst);
            self.wake_or_start();
        }
    }

    /// The program is making progress itself again.
    pub fn take_back(&self) {
        self.is_handed_over.store(false, Relaxed);
    }

    pub fn note_end_of_slow_wait(&self) {
        if self.awaits_slow_wait.swap(false, SeqCst) {
            self.wake_or_start();
        }
    }

    /// Has the thread reduce as the calling thread would. Call it before the reduction starts.
    pub fn adopt_float_mode(&self) {
        self.float_mode.store(FloatMode::current().0, Relaxed);
    }

    fn has_shares(&self) -> bool {
        self.shares.load(SeqCst) > 0
    }

    #[cold]
    fn wake_or_start(&self) {
        let state = &mut *self.state.lock();
        match state {
            State::Running(alarm, _) => alarm.ring(),
            State::NotStarted if self.is_enabled => {
                if let Err(cause) = self.start(state) {
                    weft_log::info!("operations advance only in MPI calls: no thread: {cause}");
                }
            }
            State::NotStarted | State::Stopped => {}
        }
    }

    fn start(&self, state: &mut State) -> io::Result<()> {
        let Some(worker) = self.worker.upgrade() else { return Ok(()) };
        let descriptor = eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let alarm = Arc::new(Alarm { descriptor, must_stop: AtomicBool::new(false) });
        let (builder, its_alarm) = (thread::Builder::new(), Arc::clone(&alarm));
        let spawn =
            || builder.name("weft-progress".into()).spawn(move || run::run(&worker, &its_alarm));
        *state = State::Running(alarm, scheduling::with_signals_blocked(spawn)?);
        Ok(())
    }

    /// Tells the thread to end, and returns it unless it is the caller.
    fn end(state: &mut State, next: State) -> Option<JoinHandle<()>> {
        let State::Running(alarm, thread) = mem::replace(state, next) else { return None };
        alarm.must_stop.store(true, SeqCst);
        alarm.ring();
        (thread.thread().id() != thread::current().id()).then_some(thread)
    }
}

impl Wake for Control {
    fn wake(self: Arc<Self>) {
        self.watch();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.watch();
    }
}

impl Worker {
    /// A share in this worker's one progress thread. A simulated rank needs none.
    pub fn progress_thread(&self) -> Result<Option<Arc<ProgressThread>>> {
        if self.is_simulated {
            return Ok(None);
        }
        let (control, mut state) = (&self.control, self.control.state.lock());
        control.adopt_float_mode();
        if let State::NotStarted = *state {
            control.start(&mut state).map_err(|cause| {
                let remedy = "check `ulimit -u` and `-n`";
                error!(Other, "no progress thread can be started: {cause}; {remedy}")
            })?;
        }
        let is_first = control.shares.fetch_add(1, SeqCst) == 0;
        if is_first && let State::Running(alarm, _) = &*state {
            alarm.ring();
        }
        Ok(Some(Arc::new(ProgressThread(Arc::clone(control)))))
    }

    /// Ends the progress thread for good, whoever still has a share in it.
    pub fn stop_progress_thread(&self) {
        let thread = Control::end(&mut self.control.state.lock(), State::Stopped);
        join(thread);
    }

    /// As [`stop_progress_thread`](Self::stop_progress_thread), for an exit handler. The exit may have interrupted
    /// a call, so this does not wait for ever.
    pub fn stop_progress_thread_at_exit(&self) {
        let deadline = Instant::now() + STOP_AT_EXIT_TIMEOUT;
        let state = self.control.state.try_lock_until(deadline);
        let thread = state.and_then(|mut state| Control::end(&mut state, State::Stopped));
        while thread.as_ref().is_some_and(|it| !it.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let (control, mut state) = (&self.0, self.0.state.lock());
        let is_last = control.shares.fetch_sub(1, SeqCst) == 1;
        if is_last && !control.is_enabled && matches!(*state, State::Running(..)) {
            let thread = Control::end(&mut state, State::NotStarted);
            drop(state);
            join(thread);
        }
    }
}

fn join(thread: Option<JoinHandle<()>>) {
    if let Some(Err(panic)) = thread.map(JoinHandle::join) {
        std::panic::resume_unwind(panic);
    }
}
