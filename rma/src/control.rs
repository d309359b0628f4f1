//! A target's locks: the one of `MPI_Win_lock`, and the one that makes accumulates atomic.
//!
//! They lie in a control block beside the target's memory. An origin that has the target mapped
//! changes the block itself, and the target's server does so for the other origins.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use weft_core::{Rank, Result};

use crate::Lock;
use crate::channel::WindowChannel;

/// A wait for the atomics' lock yields after this many spins, since the holder may have lost its
/// CPU.
const SPINS_BEFORE_YIELDING: u32 = 200;

/// The locks of one target. All zeros is the initial state.
#[repr(C, align(128))]
pub struct ControlBlock {
    /// The lock for atomic accesses: one more than the rank that holds it, or 0.
    atomic_owner: AtomicU32,
    /// How many locks of mapped targets this block's rank holds or waits for. Other ranks read it
    /// if that rank is lost.
    pub mapped_locks: AtomicU32,
    /// Whether a ticket for this target's lock will never be released, so that waiting is useless.
    pub is_abandoned: AtomicBool,
    /// Whether the server has origins that wait for the lock, and so must be told of each release.
    pub has_waiters: AtomicBool,
    /// The ticket lock: how many locks were ever asked for, and below, how many were released. Each
    /// counts shared locks in its high half and exclusive ones in its low half. Both words wrap and
    /// carry alike.
    asked: AtomicU64,
    released: AtomicU64,
}

/// A position in the queue for a target's lock, which is granted in order.
#[derive(Clone, Copy)]
pub struct Ticket {
    lock: Lock,
    asked_before: u64,
}

impl ControlBlock {
    /// Runs `update`, which must not wait, while no other atomic access to this target runs. Fails
    /// if a rank was lost inside an atomic access, which may have left an element half written.
    #[inline(always)]
    pub fn atomically<T>(&self, channel: &WindowChannel, update: impl FnOnce() -> T) -> Result<T> {
        if self.begin_update(channel.comm.rank()).is_err() {
            self.wait_to_update(channel)?;
        }
        let outcome = update();
        self.atomic_owner.store(0, Release);
        Ok(outcome)
    }

    #[inline(always)]
    fn begin_update(&self, rank: Rank) -> Result<u32, u32> {
        self.atomic_owner.compare_exchange(0, rank + 1, Acquire, Relaxed)
    }

    #[cold]
    fn wait_to_update(&self, channel: &WindowChannel) -> Result<()> {
        let mut spins = 0;
        loop {
            match self.atomic_owner.load(Relaxed) {
                0 if self.begin_update(channel.comm.rank()).is_ok() => return Ok(()),
                atomic_owner @ 1.. if spins == SPINS_BEFORE_YIELDING => {
                    // The owner may have released the lock just before it was lost.
                    let is_stuck = |_: &_| self.atomic_owner.load(SeqCst) == atomic_owner;
                    channel.loss_of(atomic_owner - 1).filter(is_stuck).map_or(Ok(()), Err)?;
                    std::thread::yield_now();
                }
                _ => {
                    spins = SPINS_BEFORE_YIELDING.min(spins + 1);
                    std::hint::spin_loop();
                }
            }
        }
    }

    pub fn queue_for(&self, lock: Lock) -> Ticket {
        Ticket { lock, asked_before: self.asked.fetch_add(step(lock), SeqCst) }
    }

    /// Whether the ticket holds the lock. A shared lock waits only for the exclusive ones before
    /// it.
    pub fn is_granted(&self, Ticket { lock, asked_before }: Ticket) -> bool {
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
