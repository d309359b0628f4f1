//! A target's locks: the one of `MPI_Win_lock`, and the one that makes accumulates atomic.
//!
//! They lie in a control block, which the ranks of the target's host map and change by themselves. The target's server
//! does so for the other origins.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};
use weft_core::{Rank, Result};

use crate::channel::WindowChannel;

/// A wait for the atomics' lock yields after this many spins, since the holder may have lost its
/// CPU.
const SPINS_BEFORE_YIELDING: u32 = 24;
/// Each look at that lock takes its line from the holder, who may well want it again at once.
const PAUSES_PER_SPIN: u32 = 8;
const SPINS_IN_THE_ENGINE: u32 = 8;

/// The bit of [`ControlBlock::gate`] that the holder of an exclusive lock sets.
const EXCLUSIVE: u32 = 1 << 31;

/// The ways to ask for a target's lock.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    Shared,
    Exclusive,
    /// A shared lock that takes no place in the queue, and so waits only for an exclusive lock that is held.
    /// `MPI_Win_lock_all` takes its locks in the order of its accesses. If it queued for them, two such epochs could
    /// each wait behind an exclusive request that waits for the other.
    Overtaking,
}

/// The locks of one target. All zeros is the initial state.
#[repr(C, align(128))]
pub struct ControlBlock {
    /// The lock for atomic accesses: one more than the rank that holds it, or 0.
    atomic_owner: AtomicU32,
    /// Whether a ticket for this target's lock will never be released, so that waiting is useless.
    pub is_abandoned: AtomicBool,
    /// Whether the server has origins that wait for the lock, and so must be told of each release.
    pub has_waiters: AtomicBool,
    /// The ticket lock: how many locks were ever asked for, and below, how many were released. Each
    /// counts shared locks in its high half and exclusive ones in its low half. Both words wrap and
    /// carry alike.
    asked: AtomicU64,
    released: AtomicU64,
    /// How many overtaking locks are held or awaited, and [`EXCLUSIVE`].
    gate: AtomicU32,
    /// Keeps what only this block's rank writes off the line that its origins write.
    _padding: [u8; 64],
    /// How many locks of mapped targets this block's rank holds or waits for. Other ranks read it
    /// if that rank is lost.
    pub mapped_locks: AtomicU32,
}

/// A position in the queue for a target's lock, which is granted in order.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub lock: LockKind,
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

    /// As [`atomically`](Self::atomically) for `rank`, but gives up soon, and returns the rank that holds the lock.
    #[inline(always)]
    pub fn try_atomically<T>(&self, rank: Rank, update: impl FnOnce() -> T) -> Result<T, Rank> {
        let mut spins = 0;
        while let Err(owner) = self.begin_update(rank) {
            spins += 1;
            if spins == SPINS_IN_THE_ENGINE {
                return Err(owner - 1);
            }
            std::hint::spin_loop();
        }
        let outcome = update();
        self.atomic_owner.store(0, Release);
        Ok(outcome)
    }

    /// Whether `rank` holds the lock for atomic accesses.
    pub fn is_updated_by(&self, rank: Rank) -> bool {
        self.atomic_owner.load(SeqCst) == rank + 1
    }

    #[inline(always)]
    fn begin_update(&self, rank: Rank) -> Result<u32, u32> {
        self.atomic_owner.compare_exchange(0, rank + 1, Acquire, Relaxed)
    }

    #[cold]
    fn wait_to_update(&self, channel: &WindowChannel) -> Result<()> {
        let mut spins = 0;
        loop {
            (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop());
            match self.atomic_owner.load(Relaxed) {
                0 if self.begin_update(channel.comm.rank()).is_ok() => return Ok(()),
                atomic_owner @ 1.. if spins == SPINS_BEFORE_YIELDING => {
                    // The owner may have released the lock just before it was lost.
                    let is_stuck = |_: &_| self.atomic_owner.load(SeqCst) == atomic_owner;
                    channel.loss_of(atomic_owner - 1).filter(is_stuck).map_or(Ok(()), Err)?;
                    std::thread::yield_now();
                }
                _ => spins = SPINS_BEFORE_YIELDING.min(spins + 1),
            }
        }
    }

    pub fn queue_for(&self, lock: LockKind) -> Ticket {
        let asked_before = match lock {
            LockKind::Shared => self.asked.fetch_add(1 << u32::BITS, SeqCst),
            LockKind::Exclusive => self.asked.fetch_add(1, SeqCst),
            LockKind::Overtaking => self.gate.fetch_add(1, SeqCst).into(),
        };
        Ticket { lock, asked_before }
    }

    /// Takes the lock if the ticket's turn has come, after which the ticket is spent. A shared lock waits only for
    /// the exclusive ones before it.
    pub fn try_take(&self, Ticket { lock, asked_before }: Ticket) -> bool {
        let released = self.released.load(SeqCst);
        match lock {
            LockKind::Shared => released as u32 == asked_before as u32,
            LockKind::Exclusive => {
                released == asked_before
                    && self.gate.compare_exchange(0, EXCLUSIVE, SeqCst, SeqCst).is_ok()
            }
            LockKind::Overtaking => self.gate.load(SeqCst) & EXCLUSIVE == 0,
        }
    }

    /// Whether an exclusive lock has been asked for and not released.
    pub fn has_exclusive_request(&self) -> bool {
        self.released.load(SeqCst) as u32 != self.asked.load(SeqCst) as u32
    }

    pub fn release(&self, lock: LockKind) {
        match lock {
            LockKind::Shared => _ = self.released.fetch_add(1 << u32::BITS, SeqCst),
            LockKind::Exclusive => {
                self.gate.fetch_sub(EXCLUSIVE, SeqCst);
                self.released.fetch_add(1, SeqCst);
            }
            LockKind::Overtaking => _ = self.gate.fetch_sub(1, SeqCst),
        }
    }
}
