//! The words by which the origins of one target keep out of each other's way. They lie beside the
//! target's memory, where near origins change them, and its server does for the others.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::Lock;

/// The holder of the atomics' lock may have lost its CPU.
const SPINS_BEFORE_YIELDING: u32 = 200;

/// All zeros is its first state.
#[repr(C, align(128))]
pub struct Control {
    is_updating: AtomicBool,
    /// Whether the server has origins that wait for their turn, and must hear of each release.
    pub has_waiters: AtomicBool,
    /// How many locks were ever asked for and released: shared ones in the high half, and exclusive
    /// ones in the low. Both words wrap and carry alike.
    asked: AtomicU64,
    released: AtomicU64,
}

/// A place in the queue for a lock, which is served in order.
#[derive(Clone, Copy)]
pub struct Ticket {
    lock: Lock,
    asked_before: u64,
}

impl Control {
    /// Runs `update`, which does not wait, while no other runs on this target.
    #[inline(always)]
    pub fn atomically<T>(&self, update: impl FnOnce() -> T) -> T {
        if self.is_updating.swap(true, Acquire) {
            self.wait_to_update();
        }
        let outcome = update();
        self.is_updating.store(false, Release);
        outcome
    }

    #[cold]
    fn wait_to_update(&self) {
        let mut spins = 0;
        while self.is_updating.load(Relaxed) || self.is_updating.swap(true, Acquire) {
            if spins < SPINS_BEFORE_YIELDING {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }

    pub fn queue_for(&self, lock: Lock) -> Ticket {
        Ticket { lock, asked_before: self.asked.fetch_add(step(lock), SeqCst) }
    }

    /// A shared lock waits only for the exclusive ones before it.
    pub fn is_due(&self, Ticket { lock, asked_before }: Ticket) -> bool {
        let released = self.released.load(SeqCst);
        match lock {
            Lock::Shared => released as u32 == asked_before as u32,
            Lock::Exclusive => released == asked_before,
        }
    }

    pub fn release(&self, lock: Lock) {
        self.released.fetch_add(step(lock), SeqCst);
    }
}

fn step(lock: Lock) -> u64 {
    match lock {
        Lock::Shared => 1 << u32::BITS,
        Lock::Exclusive => 1,
    }
}
