//! What a thread does while there is nothing to do: spin, then yield, then sleep.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use smallvec::SmallVec;

use super::{Worker, guard};
use crate::Engine;

/// These polls take some tens of microseconds, after which a system call's delay no longer shows.
const SPINS: u32 = 4096;
/// A blocking receive spins this often without leaving the guard.
pub const SPINS_IN_GUARD: u32 = SPINS / 4;
/// Other threads of the rank may need the CPU or the guard.
const SPINS_AMONG_THREADS: u32 = 16;
/// A wake-up takes tens of microseconds, so only a much longer wait is worth a sleep.
const YIELD_FOR: Duration = Duration::from_millis(10);
const YIELD_IF_OVERSUBSCRIBED_FOR: Duration = Duration::from_millis(1);
/// A transport can miss a wake-up at the moment of arming, so the first naps are short.
pub const FIRST_NAP: Duration = Duration::from_millis(1);
pub const LONGEST_NAP: Duration = Duration::from_millis(100);
/// No wake-up tells of room in a full queue, or of the end of a device's copy.
const NAP_WHILE_STALLED: Duration = Duration::from_micros(200);
/// A look at a flag is so much shorter than a poll of the transports that it is repeated.
const LOOKS_PER_POLL: u32 = 8;
/// One yield takes milliseconds while many other ranks are at work, and that is no sign of a long wait.
const LEAST_POLLS_OF_MEMORY: u32 = 64;

/// How long a wait has found nothing.
pub struct Idle {
    polls: u32,
    yielding_since: Option<Instant>,
    /// How much of the time since then is in the worker's total, in microseconds that wrap around.
    counted: u32,
}

impl Idle {
    #[inline(always)]
    pub fn new() -> Self {
        Self { polls: 0, counted: 0, yielding_since: None }
    }

    /// Follows a poll that found nothing. Returns how long to sleep, once it is time to.
    #[inline(always)]
    pub fn pause(&mut self, worker: &Worker) -> Option<Duration> {
        let spins = if worker.has_rival_threads() { SPINS_AMONG_THREADS } else { SPINS };
        if !worker.is_oversubscribed && self.polls < spins {
            self.polls += 1;
            return None;
        }
        self.yield_or_nap(worker)
    }

    #[cold]
    fn yield_or_nap(&mut self, worker: &Worker) -> Option<Duration> {
        let now = Instant::now();
        if let (None, Some(slot)) = (self.yielding_since, worker.cpu_slot)
            && !worker.engine.is_shared()
        {
            slot.note_wait();
        }
        let patience =
            if worker.is_oversubscribed { YIELD_IF_OVERSUBSCRIBED_FOR } else { YIELD_FOR };
        let overdue = (now - *self.yielding_since.get_or_insert(now)).checked_sub(patience);
        self.count_time(worker, now);
        if overdue.is_none() {
            worker.give_way();
        }
        overdue.map(|overdue| overdue.clamp(FIRST_NAP, LONGEST_NAP))
    }

    /// Adds the wait so far to the worker's total.
    pub fn count_time(&mut self, worker: &Worker, now: Instant) {
        let lasted = self.yielding_since.map_or(0, |since| (now - since).as_micros() as u32);
        let more = lasted.wrapping_sub(std::mem::replace(&mut self.counted, lasted));
        worker.waited_micros.fetch_add(more.into(), Relaxed);
    }
}

impl Worker {
    /// How long its threads have waited. The spinning with which a wait begins reads no clock, and is left out.
    pub fn time_waited(&self) -> Duration {
        Duration::from_micros(self.waited_micros.load(Relaxed))
    }

    /// Polls `is_ready`, which reads memory that another rank writes, and advances all work meanwhile. Returns
    /// false once it is time to sleep.
    #[inline(always)]
    pub fn poll_briefly(&self, is_ready: impl Fn() -> bool) -> bool {
        let mut idle = Idle::new();
        let looks = if self.is_oversubscribed { 1 } else { LOOKS_PER_POLL };
        for polls in 0_u32.. {
            if idle.pause(self).is_some() {
                if polls >= LEAST_POLLS_OF_MEMORY {
                    break;
                }
                self.give_way();
            }
            // The first look comes before any other work, since most waits end with it.
            if (0..looks).any(|_| is_ready()) {
                return true;
            }
            self.progress();
        }
        false
    }
}

/// The eventfds of the sleeping threads. A thread that gets work done wakes them, since that work may be what they wait
/// for, and has used up the transports' own wake-up.
#[derive(Default)]
pub struct Sleepers(Vec<Arc<OwnedFd>>);

impl Sleepers {
    #[inline(always)]
    pub fn wake(&mut self) {
        if !self.0.is_empty() {
            self.ring();
        }
    }

    #[cold]
    fn ring(&mut self) {
        for alarm in self.0.drain(..) {
            _ = rustix::io::write(&alarm, &1_u64.to_ne_bytes());
        }
    }
}

/// A sleep that is prepared, to be taken outside the guard.
pub struct Sleep {
    transports: SmallVec<[RawFd; 2]>,
    /// Absent if the process is out of descriptors; the nap's end must then do.
    alarm: Option<Arc<OwnedFd>>,
    nap: Duration,
}

/// `None` if there is work after all.
#[cold]
pub fn prepare_sleep(engine: &mut Engine, nap: Duration) -> Option<Sleep> {
    let transports = engine.transports.fabric().arm()?;
    let nap = if engine.work.is_empty() { nap } else { NAP_WHILE_STALLED };
    let alarm = eventfd(0, EventfdFlags::CLOEXEC).ok().map(Arc::new);
    engine.sleepers.0.extend(alarm.clone());
    Some(Sleep { transports, alarm, nap })
}

impl Sleep {
    #[cold]
    pub fn until_woken(self, worker: &Worker) {
        guard::rest(|| _ = sleep_on(&self.transports, self.alarm.as_deref(), Some(self.nap)));
        if let Some(alarm) = &self.alarm {
            worker.with(|engine| engine.sleepers.0.retain(|other| !Arc::ptr_eq(other, alarm)));
        }
    }
}

/// Sleeps until a transport or the alarm is readable, for at most `nap`. Returns whether one is.
pub fn sleep_on(transports: &[RawFd], alarm: Option<&OwnedFd>, nap: Option<Duration>) -> bool {
    // SAFETY: the transports own these. If another thread closes them meanwhile, `poll` only
    // reports on whatever has their numbers, and the sleep ends early or at its limit.
    let transports = transports.iter().map(|&it| unsafe { BorrowedFd::borrow_raw(it) });
    let mut watched: SmallVec<[_; 3]> = (transports.chain(alarm.map(AsFd::as_fd)))
        .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
        .collect();
    // An interrupted sleep is only a short one.
    let limit = nap.and_then(|nap| Timespec::try_from(nap).ok());
    rustix::event::poll(&mut watched, limit.as_ref()).is_ok_and(|ready| ready > 0)
}
