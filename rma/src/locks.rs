//! Passive target synchronization: locks, and the flushes within them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weft_core::{Buffer, Engine, Error, PROC_NULL, Rank, Result, error};

use crate::channel::WindowTag;
use crate::epoch::{AccessEpoch, TargetAccess};
use crate::remote::RmaPacket;
use crate::{MappedPart, Window};

/// Nothing wakes an origin that waits for a mapped target's lock. So the origin spins, then yields,
/// and then sleeps briefly.
const SPINS: u32 = 200;
const YIELDS: u32 = 2000;
const NAP: Duration = Duration::from_micros(100);
const COMPLETIONS_PER_PROGRESS: u8 = 64;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lock {
    /// Only those that want the lock exclusively.
    Shared,
    /// All others.
    Exclusive,
}

impl TargetAccess {
    fn by(lock: Lock, is_unchecked: bool) -> Self {
        match lock {
            _ if is_unchecked => Self::UncheckedLock,
            Lock::Shared => Self::SharedLock,
            Lock::Exclusive => Self::ExclusiveLock,
        }
    }

    #[inline(always)]
    fn is_lock(self) -> bool {
        !matches!(self, Self::Closed | Self::Active)
    }

    /// The lock that was really taken, and so must be released.
    fn held(self) -> Option<Lock> {
        match self {
            Self::SharedLock => Some(Lock::Shared),
            Self::ExclusiveLock => Some(Lock::Exclusive),
            _ => None,
        }
    }
}

impl Window {
    /// `MPI_Win_lock`: begins an epoch at `rank`. Unless it `is_unchecked`, it waits for that
    /// rank's lock.
    pub async fn lock(&self, rank: Rank, lock: Lock, is_unchecked: bool) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target_access = &self.target(rank)?.target_access;
        {
            let state = &mut *self.epochs.state.lock();
            match &mut state.access {
                AccessEpoch::Locked(_) if TargetAccess::of(target_access).is_lock() => {
                    return Err(error!(RmaSync, "rank {rank} is already locked: unlock it first"));
                }
                AccessEpoch::Locked(count) => *count += 1,
                _ => state.require_no_access().map(|()| state.access = AccessEpoch::Locked(1))?,
            }
            TargetAccess::Closed.store(&self.epochs.all);
            TargetAccess::UncheckedLock.store(target_access);
        }
        if !is_unchecked && let Err(error) = self.acquire(rank, lock).await {
            return self.unlock(rank).await.and(Err(error));
        }
        TargetAccess::by(lock, is_unchecked).store(target_access);
        Ok(())
    }

    /// Completes the accesses to `rank`, and releases its lock.
    pub async fn unlock(&self, rank: Rank) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let word = &self.target(rank)?.target_access;
        let target_access = {
            let (access, target_access) =
                (&mut self.epochs.state.lock().access, TargetAccess::of(word));
            *access = match *access {
                AccessEpoch::Locked(1) if target_access.is_lock() => AccessEpoch::NoneOrFence,
                AccessEpoch::Locked(count) if target_access.is_lock() => {
                    AccessEpoch::Locked(count - 1)
                }
                _ => return Err(not_locked(rank)),
            };
            TargetAccess::Closed.store(word);
            target_access
        };
        self.progress_now_and_then();
        let completed = self.complete_at(rank).await;
        completed.and(self.release(rank, target_access).await)
    }

    /// `MPI_Win_lock_all`: begins an epoch at all ranks. Unless it `is_unchecked`, it takes a
    /// shared lock of each in turn.
    pub async fn lock_all(&self, is_unchecked: bool) -> Result<()> {
        {
            let mut state = self.epochs.state.lock();
            state.require_no_access()?;
            state.access = AccessEpoch::LockedAll;
        }
        TargetAccess::UncheckedLock.store(&self.epochs.all);
        for (rank, target) in (0..).zip(&self.shared.targets).filter(|_| !is_unchecked) {
            if let Err(error) = self.acquire(rank, Lock::Shared).await {
                return self.unlock_all().await.and(Err(error));
            }
            TargetAccess::SharedLock.store(&target.target_access);
        }
        Ok(())
    }

    /// Completes all accesses, and releases the locks of [`lock_all`](Self::lock_all).
    pub async fn unlock_all(&self) -> Result<()> {
        match &mut self.epochs.state.lock().access {
            access @ AccessEpoch::LockedAll => *access = AccessEpoch::NoneOrFence,
            _ => {
                return Err(error!(
                    RmaSync,
                    "the ranks are not all locked: call MPI_Win_lock_all first"
                ));
            }
        }
        TargetAccess::Closed.store(&self.epochs.all);
        self.progress_now_and_then();
        let mut outcome = self.shared.await_outstanding(None).await;
        for (rank, target) in (0..).zip(&self.shared.targets) {
            let target_access = TargetAccess::of(&target.target_access);
            TargetAccess::Closed.store(&target.target_access);
            outcome = outcome.and(self.release(rank, target_access).await);
        }
        outcome
    }

    /// `MPI_Win_flush`: completes the accesses to the locked `rank`, at the origin and at the
    /// target.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target = self.target(rank)?;
        if !self.epochs.is_locked(target) {
            return Err(not_locked(rank));
        }
        if target.mapped_for_atomics.is_none() {
            return self.flush_outstanding(Some(rank));
        }
        fence(SeqCst);
        self.progress_now_and_then();
        Ok(())
    }

    /// Makes progress on one call in every few. A flush of a mapped target has nothing to wait for,
    /// but a program may spin on it while other ranks need this one's progress.
    #[inline(always)]
    pub(crate) fn progress_now_and_then(&self) {
        let completions = self.epochs.completions.load(Relaxed).wrapping_add(1);
        self.epochs.completions.store(completions, Relaxed);
        if completions.is_multiple_of(COMPLETIONS_PER_PROGRESS) {
            self.sync();
        }
    }

    /// As [`flush`](Self::flush), for all targets that are locked.
    pub fn flush_all(&self) -> Result<()> {
        if !matches!(
            self.epochs.state.lock().access,
            AccessEpoch::Locked(_) | AccessEpoch::LockedAll
        ) {
            return Err(error!(RmaSync, "no rank is locked: flush between a lock and its unlock"));
        }
        self.complete_all()
    }

    /// Completes all accesses that have been started, in any kind of epoch.
    pub fn complete_all(&self) -> Result<()> {
        self.sync();
        self.flush_outstanding(None)
    }

    /// `MPI_Win_sync`: orders this rank's own loads and stores against the accesses of others. This
    /// makes progress once.
    #[inline(never)]
    pub fn sync(&self) {
        self.shared.channel.worker().test(|_| None::<()>);
        fence(SeqCst);
    }

    #[inline(never)]
    fn flush_outstanding(&self, target: Option<Rank>) -> Result<()> {
        self.comm().runtime().block_on(self.shared.await_outstanding(target))
    }

    async fn complete_at(&self, rank: Rank) -> Result<()> {
        match self.target(rank)?.mapped_for_atomics {
            Some(_) => Ok(()),
            None => self.shared.await_outstanding(Some(rank)).await,
        }
    }

    async fn acquire(&self, rank: Rank, lock: Lock) -> Result<()> {
        let channel = &self.shared.channel;
        if let Some(mapped) = &self.target(rank)?.mapped {
            return self.acquire_mapped(rank, mapped, lock).await;
        }
        channel
            .send_bytes(rank, WindowTag::Packet, RmaPacket::Lock(lock).encode())
            .await
            .result()?;
        let mut refusal = [0_u8];
        // SAFETY: no future is dropped with a transfer in flight.
        let room = unsafe { Buffer::from_raw(refusal.as_mut_ptr(), refusal.len()) };
        let answer =
            channel.worker().completion(channel.receive(rank, WindowTag::Granted, room)).await;
        if answer.result()?.length.bytes() == 0 { Ok(()) } else { Err(abandoned(rank)) }
    }

    async fn acquire_mapped(&self, rank: Rank, mapped: &MappedPart, lock: Lock) -> Result<()> {
        let (channel, control) = (&self.shared.channel, mapped.control());
        channel.loss_of(rank).map_or(Ok(()), Err)?;
        self.shared.own.control().mapped_locks.fetch_add(1, SeqCst);
        let ticket = control.queue_for(lock);
        let outcome = || match control.is_granted(ticket) {
            true => Some(Ok(())),
            false => self.lock_failure(rank, mapped).map(Err),
        };
        let mut polls = 0_u32;
        loop {
            polls = polls.saturating_add(1);
            if let Some(outcome) = outcome() {
                return outcome;
            }
            match polls {
                ..SPINS => {
                    std::hint::spin_loop();
                    continue;
                }
                SPINS..YIELDS => std::thread::yield_now(),
                _ => {
                    let failure = |engine: &Engine| engine.isolation().map(Err);
                    let look = |engine: &mut Engine| outcome().or_else(|| failure(engine));
                    if let Some(outcome) = channel.worker().wait_in_naps(NAP, look) {
                        return outcome;
                    }
                }
            }
            // Let this rank's other work advance, since the lock's holder may be waiting for it.
            channel.signal(channel.comm.rank(), WindowTag::Yield);
            channel.await_signal(channel.comm.rank(), WindowTag::Yield).await.result()?;
        }
    }

    /// An error if a loss means that the lock of `rank` may never be granted. The caller's ticket
    /// then stays in the queue for good, so the lock is marked as abandoned for later origins too.
    fn lock_failure(&self, rank: Rank, mapped: &MappedPart) -> Option<Error> {
        let is_ahead = |lost: Rank| lost == rank || self.shared.may_hold_locks(lost);
        if self.shared.channel.lost_ranks().into_iter().any(is_ahead) {
            mapped.control().is_abandoned.store(true, SeqCst);
        }
        mapped.control().is_abandoned.load(SeqCst).then(|| abandoned(rank))
    }

    async fn release(&self, rank: Rank, target_access: TargetAccess) -> Result<()> {
        let Some(lock) = target_access.held() else {
            fence(SeqCst);
            return Ok(());
        };
        let Some(mapped) = &self.target(rank)?.mapped else {
            return self
                .shared
                .request(rank, RmaPacket::Unlock(lock), Buffer::EMPTY)
                .await
                .map(drop);
        };
        mapped.control().release(lock);
        self.shared.own.control().mapped_locks.fetch_sub(1, SeqCst);
        if mapped.control().has_waiters.load(SeqCst) {
            self.shared
                .channel
                .send_bytes(rank, WindowTag::Packet, RmaPacket::Recheck.encode())
                .await
                .result()?;
        }
        Ok(())
    }
}

#[cold]
fn abandoned(rank: Rank) -> Error {
    error!(
        ProcAborted,
        "the lock of rank {rank} cannot be had: a process was lost while it held or awaited a lock of \
         this window"
    )
}

#[cold]
#[inline(never)]
fn not_locked(rank: Rank) -> Error {
    error!(RmaSync, "rank {rank} is not locked: call MPI_Win_lock first")
}
