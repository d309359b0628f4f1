//! A thread that makes a rank's progress while the program computes.
//!
//! While the program's own threads poll, it only looks at their count now and then. It touches neither
//! the guard nor the transports, so messages cost what they did. Once they stop, it sleeps on the
//! transports, and leases the guard for each burst of work.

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
use super::idle::{FIRST_NAP, LONGEST_NAP, NAP_WHILE_STALLED, sleep_on};
use crate::{Engine, Result, error};

/// How often it looks whether the program still makes progress.
const DOZE: Duration = Duration::from_millis(2);
/// One request is soon followed by the next, for which a wake-up would take longer than this.
const LINGER: Duration = Duration::from_micros(50);

/// The thread ends when this is dropped.
pub struct ProgressThread {
    dismissal: Arc<Dismissal>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Dismissal {
    is_given: AtomicBool,
    alarm: OwnedFd,
}

impl Worker {
    /// A share in this rank's one attendant. A simulated rank needs none.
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

    /// Ends the attendant's thread, whoever still has a share in it.
    pub fn stop_progress_thread(&self) {
        self.progress_thread
            .as_ref()
            .and_then(|known| known.lock().upgrade())
            .inspect(|it| it.stop());
    }

    fn attend(&self, dismissal: &Dismissal) {
        let (mut polls, mut last_work) = (self.polls.load(Relaxed), Instant::now());
        while !dismissal.is_given.load(Relaxed) {
            let (transports, nap) =
                match mem::replace(&mut polls, self.polls.load(Relaxed)) == polls {
                    true => self.stand_in(polls, &mut last_work),
                    false => (SmallVec::new(), DOZE),
                };
            sleep_on(&transports, Some(&dismissal.alarm), nap);
        }
    }

    /// Works until there is none, or the program is back. Returns what to sleep on, and for how long.
    fn stand_in(&self, polls: u32, last_work: &mut Instant) -> (SmallVec<[RawFd; 2]>, Duration) {
        let _lease = self.engine.lease();
        while self.polls.load(Relaxed) == polls {
            if self.with(Engine::progress) | self.services.run_woken(self) {
                *last_work = Instant::now();
            } else if last_work.elapsed() > LINGER
                && let Some((transports, is_stalled)) =
                    self.with(|it| Some((it.arm()?, it.is_stalled())))
            {
                let nap = last_work.elapsed().clamp(FIRST_NAP, LONGEST_NAP);
                return (transports, if is_stalled { NAP_WHILE_STALLED } else { nap });
            }
        }
        (SmallVec::new(), Duration::ZERO)
    }
}

impl ProgressThread {
    fn start(worker: Arc<Worker>) -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC)?;
        let dismissal = Arc::new(Dismissal { is_given: AtomicBool::new(false), alarm });
        let shared = Arc::clone(&dismissal);
        let thread = thread::Builder::new().name("weft-progress".into()).spawn(move || {
            leave_signals_to_the_program();
            worker.attend(&shared);
        })?;
        Ok(Self { dismissal, thread: Mutex::new(Some(thread)) })
    }

    fn stop(&self) {
        self.dismissal.is_given.store(true, Relaxed);
        _ = rustix::io::write(&self.dismissal.alarm, &1_u64.to_ne_bytes());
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
