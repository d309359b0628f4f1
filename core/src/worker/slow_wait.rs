//! Waits that last long enough to sleep. Only these are recorded for the monitor, so it costs short waits nothing.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;

use super::Worker;
use super::idle::{self, Idle};
use super::siblings::LOOK_INTERVAL;
use crate::{Engine, Pending, WorkerId};

/// A thread's wait that has lasted for a millisecond or more.
#[derive(Clone, Debug)]
pub struct SlowWait {
    /// The function that the program called.
    pub call: &'static str,
    /// The kernel's id of the thread.
    pub thread: i32,
    /// The worker that it waits on.
    pub worker: WorkerId,
    /// When the wait turned slow.
    pub since: Instant,
    /// What the wait last found missing.
    pub missed: Option<Pending>,
    /// How often the thread has found nothing to do, and has slept.
    pub naps: u64,
}

#[derive(Default)]
pub(super) struct SlowWaits {
    waits: Mutex<Slab<SlowWait>>,
    current_call: OnceLock<fn() -> &'static str>,
    /// The call that made the first poll after the latest look at [`Worker::polls`].
    pub sampled_call: Mutex<&'static str>,
    /// How many of the waits sleep on the transports.
    polling: AtomicU32,
}

impl SlowWaits {
    pub fn is_any_polling(&self) -> bool {
        self.polling.load(SeqCst) > 0
    }
}

/// The entry of a [`SlowWait`], until it is dropped.
pub struct Waiting<'a> {
    waits: &'a Mutex<Slab<SlowWait>>,
    key: usize,
}

impl Waiting<'_> {
    fn note_nap(&self, missed: Option<Pending>) {
        let wait = &mut self.waits.lock()[self.key];
        (wait.missed, wait.naps) = (missed, wait.naps + 1);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.waits.lock().remove(self.key);
    }
}

impl Worker {
    /// Says how a thread can learn which of the program's calls it is in.
    pub fn name_calls_by(&self, current_call: fn() -> &'static str) {
        _ = self.slow.current_call.set(current_call);
    }

    /// The call that this thread is in.
    pub fn current_call(&self) -> &'static str {
        self.slow.current_call.get().map_or("a call", |current_call| current_call())
    }

    /// The call that has made the latest poll which [`polls`](Self::polls) counts.
    pub fn sampled_call(&self) -> &'static str {
        *self.slow.sampled_call.lock()
    }

    /// The slow waits of all threads. It does not enter the engine.
    pub fn slow_waits(&self) -> Vec<SlowWait> {
        self.slow.waits.lock().iter().map(|(_, wait)| wait.clone()).collect()
    }

    /// Records a wait that this thread begins. A wait for something other than a packet
    /// takes no naps, and so is never part of a deadlock.
    pub fn note_wait(&self) -> Waiting<'_> {
        let wait = SlowWait {
            call: self.current_call(),
            thread: rustix::thread::gettid().as_raw_pid(),
            worker: self.id,
            since: Instant::now(),
            missed: None,
            naps: 0,
        };
        Waiting { waits: &self.slow.waits, key: self.slow.waits.lock().insert(wait) }
    }

    /// As [`wait_until`](Self::wait_until), for a change that no packet announces, so it looks again after
    /// each `nap`. A simulated rank cannot wait so, and gets `None`.
    pub fn wait_in_naps<T>(
        &self,
        nap: Duration,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        let waiting = (!self.is_simulated).then(|| self.note_wait())?;
        loop {
            let is_busy = self.progress();
            if let Some(found) = self.with(&mut check) {
                return Some(found);
            } else if !is_busy {
                waiting.note_nap(None);
                super::guard::rest(|| std::thread::sleep(nap));
            }
        }
    }

    /// The rest of a [`wait_until`](Self::wait_until) that has come to its first nap.
    #[cold]
    #[inline(never)]
    pub(super) fn wait_slowly<T>(
        &self,
        mut idle: Idle,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> T {
        let waiting = self.note_wait();
        self.slow.polling.fetch_add(1, SeqCst);
        let mut found = None;
        let mut look = |engine: &mut Engine| {
            found = check(engine);
            found.is_some()
        };
        while !self.without_unwinding(|| self.look_or_rest(&mut idle, &waiting, &mut look)) {
            // A warning may be all that explains a wait that never ends.
            weft_log::deliver();
        }
        self.slow.polling.fetch_sub(1, SeqCst);
        self.control.note_end_of_slow_wait();
        found.expect("the look has succeeded")
    }

    /// Returns whether `look` has succeeded. If not, it advances all work, or with none, rests.
    fn look_or_rest(
        &self,
        idle: &mut Idle,
        waiting: &Waiting<'_>,
        look: &mut dyn FnMut(&mut Engine) -> bool,
    ) -> bool {
        let siblings = self.siblings.get();
        if self.progress() || siblings.is_some_and(|it| it.look(self)) {
            *idle = Idle::new();
            return self.with(look);
        }
        let Some(nap) = idle.pause(self) else {
            return self.with(look);
        };
        let is_watching = siblings.is_some_and(|it| it.is_any_other_used(self));
        let nap = if is_watching { nap.min(LOOK_INTERVAL) } else { nap };
        // The last look and the arming are one step, so no other thread's work is missed.
        let mut sleep = None;
        let is_over = self.with(|engine| {
            let is_over = look(engine);
            if !is_over && !self.tasks.has_woken() {
                sleep = idle::prepare_sleep(engine, nap).map(|sleep| (sleep, engine.missed()));
            }
            is_over
        });
        let Some((sleep, missed)) = sleep else { return is_over };
        waiting.note_nap(missed);
        sleep.until_woken(self);
        idle.count_time(self, Instant::now());
        false
    }
}
