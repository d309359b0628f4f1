//! Spreads ranks evenly over CPUs that are too few for them.
//!
//! Ranks that take turns at short messages go at the pace of the CPU that has the most of them, and the
//! kernel is slow to move a task that keeps yielding. Binding would harm ranks that compute unevenly.
//! So a thread that does little but wait moves itself to its CPU slot, and stays free to be moved away.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A thread does little else if it begins this many waits within a tick of the scheduler.
const WAITS: u32 = 32;
const TICK: Duration = Duration::from_millis(4);

thread_local! {
    /// How many waits have begun, and since when.
    static COUNT: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
}

/// See [`CpuSharing::slot`](crate::CpuSharing::slot).
#[derive(Clone, Copy)]
pub struct CpuSlot(pub usize);

impl CpuSlot {
    /// This thread begins to wait, at `now`.
    pub fn note_wait(self, now: Instant) {
        let (waits, since) = COUNT.get().unwrap_or((0, now));
        COUNT.set((waits < WAITS).then_some((waits + 1, since)));
        if waits == WAITS && now - since < TICK {
            _ = self.take();
        }
    }

    fn take(self) -> rustix::io::Result<()> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let ours = cpus.nth(self.0 % allowed.count() as usize);
        let Some(cpu) = ours.filter(|&cpu| cpu != sched_getcpu()) else { return Ok(()) };
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only)?;
        sched_setaffinity(None, &allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thread_that_takes_its_slot_keeps_all_its_cpus() {
        let allowed = sched_getaffinity(None).unwrap();
        for slot in 0..3 {
            CpuSlot(slot).take().unwrap();
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }
    }
}
