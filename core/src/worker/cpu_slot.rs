//! Spreads ranks evenly over CPUs that are too few for them.
//!
//! Ranks that take turns at short messages go at the pace of the CPU that has the most of them, and the
//! kernel is slow to move a task that keeps yielding. Binding would harm ranks that compute unevenly.
//! So a thread that does little but wait moves itself to its CPU slot, and stays free to be moved away.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::thread::sched_getcpu;
use weft_process::CpuSet;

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

    fn take(self) -> std::io::Result<()> {
        let allowed = CpuSet::of_this_thread()?;
        let ours = allowed.iter().nth(self.0 % allowed.count());
        let Some(cpu) = ours.filter(|&cpu| cpu != sched_getcpu()) else { return Ok(()) };
        CpuSet::from_iter([cpu]).bind_this_thread()?;
        allowed.bind_this_thread()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thread_that_takes_its_slot_keeps_all_its_cpus() {
        let allowed = CpuSet::of_this_thread().unwrap();
        for slot in 0..3 {
            CpuSlot(slot).take().unwrap();
            assert_eq!(CpuSet::of_this_thread().unwrap(), allowed);
        }
    }
}
