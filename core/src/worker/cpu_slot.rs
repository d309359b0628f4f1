//! Spreads ranks evenly over CPUs that are too few for them.
//!
//! Ranks that take turns at short messages go at the pace of the CPU that has the most of them, and the
//! kernel is slow to move a task that keeps yielding. Binding would harm ranks that compute unevenly.
//! So a thread that does little but wait moves itself to its CPU slot, and stays free to be moved away.

use std::cell::Cell;
use std::time::Duration;

use rustix::thread::sched_getcpu;
use weft_process::CpuSet;

use super::forecast::cpu_time;

/// A thread does little else if it begins this many waits in so little time on a CPU.
const WAITS: u32 = 32;
const MOST_CPU_TIME: Duration = Duration::from_millis(1);

thread_local! {
    /// How many waits have begun, and the thread's CPU time before the first.
    static COUNT: Cell<(u32, Duration)> = const { Cell::new((0, Duration::ZERO)) };
}

/// See [`CpuSharing::slot`](crate::CpuSharing::slot).
#[derive(Clone, Copy)]
pub struct CpuSlot(pub usize);

impl CpuSlot {
    /// This thread begins to wait.
    pub fn note_wait(self) {
        let (waits, before) = COUNT.get();
        if waits < WAITS {
            return COUNT.set((waits + 1, before));
        }
        let now = cpu_time();
        COUNT.set((0, now));
        if now - before < MOST_CPU_TIME {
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
