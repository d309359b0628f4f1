//! The progress thread, which advances a worker's messages while the program computes.
//!
//! While the program's own threads poll, the progress thread only looks at their count of polls now and then. It
//! touches neither the guard nor the transports, so it costs messages nothing. Once the program stops polling, the
//! thread sleeps on the transports, and leases the guard for each burst of work.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use smallvec::SmallVec;

use super::Worker;
use super::idle::{FIRST_NAP, LONGEST_NAP, arm, sleep_on};
use crate::{Engine, Result, error};

/// How often the thread looks whether the program still makes progress.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// One request is soon followed by the next, for which a wake-up would take longer than this.
const LINGER: Duration = Duration::from_micros(50);

/// The thread ends when this is dropped.
pub struct ProgressThread {
    stop: Arc<StopSignal>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct StopSignal {
    is_set: AtomicBool,
    alarm: OwnedFd,
}

impl Worker {
    /// A share in this worker's one progress thread. A simulated rank needs none.
    pub fn progress_thread(self: &Arc<Self>) -> Result<Option<Arc<ProgressThread>>> {
        let Some(known) = &self.progress_thread else { return Ok(None) };
        let mut known = known.lock();
        if let Some(progress_thread) = known.upgrade() {
            return Ok(Some(progress_thread));
        }
        let progress_thread =
            Arc::new(ProgressThread::start(Arc::clone(self)).map_err(|cause| {
                error!(
                    Other,
                    "no progress thread can be started: {cause}; check `ulimit -u` and `-n`"
                )
            })?);
        *known = Arc::downgrade(&progress_thread);
        Ok(Some(progress_thread))
    }

    /// Ends the progress thread, whoever still has a share in it.
    pub fn stop_progress_thread(&self) {
        self.progress_thread
            .as_ref()
            .and_then(|known| known.lock().upgrade())
            .inspect(|it| it.stop());
    }

    fn run_progress_thread(&self, stop: &StopSignal) {
        let (mut polls, mut last_work) = (self.polls.load(Relaxed), Instant::now());
        while !stop.is_set.load(Relaxed) {
            let (transports, nap) =
                match mem::replace(&mut polls, self.polls.load(Relaxed)) == polls {
                    true => self.work_for_program(polls, &mut last_work),
                    false => (SmallVec::new(), CHECK_INTERVAL),
                };
            sleep_on(&transports, Some(&stop.alarm), nap);
        }
    }

    /// Works until no work is left, or the program is back. Returns what to sleep on, and for how long.
    fn work_for_program(
        &self,
        polls: u32,
        last_work: &mut Instant,
    ) -> (SmallVec<[RawFd; 2]>, Duration) {
        let _lease = self.engine.lease();
        while self.polls.load(Relaxed) == polls {
            if self.with(Engine::progress) | self.services.run_woken(self) {
                *last_work = Instant::now();
            } else if let idle = last_work.elapsed()
                && idle > LINGER
                && let Some(sleep) = self.with(|it| arm(it, idle.clamp(FIRST_NAP, LONGEST_NAP)))
            {
                return sleep;
            }
        }
        (SmallVec::new(), Duration::ZERO)
    }
}

impl ProgressThread {
    fn start(worker: Arc<Worker>) -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC)?;
        let stop = Arc::new(StopSignal { is_set: AtomicBool::new(false), alarm });
        let shared = Arc::clone(&stop);
        let thread = thread::Builder::new().name("weft-progress".into()).spawn(move || {
            leave_signals_to_the_program();
            worker.run_progress_thread(&shared);
        })?;
        Ok(Self { stop, thread: Mutex::new(Some(thread)) })
    }

    fn stop(&self) {
        self.stop.is_set.store(true, Relaxed);
        _ = rustix::io::write(&self.stop.alarm, &1_u64.to_ne_bytes());
        if let Some(Err(panic)) = self.thread.lock().take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stop();
    }
}

fn leave_signals_to_the_program() {
    // SAFETY: zeros are a set of signals, and both calls touch only that and this thread's mask.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}
