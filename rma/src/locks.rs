//! Passive target synchronization: locks, and the flushes within them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use weft_core::{Buffer, Engine, Error, PROC_NULL, Rank, Result, error};

use crate::channel::WindowTag;
use crate::control::{ControlBlock, LockKind};
use crate::epoch::{AccessEpoch, TargetAccess};
use crate::lock_queue::{GRANTED_AHEAD, REFUSED};
use crate::remote::RmaPacket;
use crate::{Completed, Shared, Target, Window};

/// Nothing wakes an origin that waits for a mapped target's lock. So the origin spins, then yields,
/// and then sleeps briefly.
const SPINS: u32 = 200;
const YIELDS: u32 = 2000;
const NAP: Duration = Duration::from_micros(100);
const COMPLETIONS_PER_PROGRESS: u8 = 64;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Only those that want the lock exclusively.
    Shared,
    /// All others.
    Exclusive,
}

/// The locks of `MPI_Win_lock_all`.
#[derive(Default)]
pub struct AllLocks {
    /// The targets whose locks the open epoch holds.
    held: Vec<Rank>,
    /// The targets at which that epoch has overtaken an exclusive request. The next one queues there as it
    /// begins, so no origin overtakes a request twice.
    overtaken: BTreeSet<Rank>,
}

impl Target {
    /// Whether this rank holds the target's lock.
    pub(crate) fn is_locked(&self) -> bool {
        TargetAccess::of(&self.target_access).held().is_some()
    }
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
    fn held(self) -> Option<LockKind> {
        match self {
            Self::SharedLock => Some(LockKind::Shared),
            Self::ExclusiveLock => Some(LockKind::Exclusive),
            Self::OvertakingLock => Some(LockKind::Overtaking),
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
        let access = TargetAccess::by(lock, is_unchecked);
        if let Some(kind) = access.held()
            && let Err(error) = self.acquire(rank, kind).await
        {
            return self.unlock(rank).await.and(Err(error));
        }
        access.store(target_access);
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
        completed.and(self.shared.release(rank, target_access).await)
    }

    /// `MPI_Win_lock_all`: begins an epoch at all ranks. Unless it `is_unchecked`, it takes a
    /// shared lock of this rank and of those whose locks it has mapped, which takes no message. Any other
    /// rank's lock is taken by the first access to that rank.
    pub async fn lock_all(&self, is_unchecked: bool) -> Result<()> {
        {
            let mut state = self.epochs.state.lock();
            state.require_no_access()?;
            state.access = AccessEpoch::LockedAll;
        }
        if is_unchecked {
            TargetAccess::UncheckedLock.store(&self.epochs.all);
            return Ok(());
        }
        TargetAccess::OvertakingLock.store(&self.epochs.all);
        let Shared { targets, all_locks, .. } = &*self.shared;
        let mut ranks = Vec::from_iter(std::mem::take(&mut all_locks.lock().overtaken));
        let is_at_hand =
            |&(rank, it): &(Rank, &Target)| it.control.is_some() || rank == self.comm().rank();
        ranks.extend(targets.all_on_host().filter(is_at_hand).map(|(rank, _)| rank));
        // All origins queue in the order of the ranks, so they cannot wait for each other in a cycle.
        ranks.sort_unstable();
        for rank in ranks {
            if let Err(error) = self.acquire(rank, LockKind::Shared).await {
                return self.unlock_all().await.and(Err(error));
            }
            TargetAccess::SharedLock.store(&targets.get(rank).target_access);
            all_locks.lock().held.push(rank);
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
        fence(SeqCst);
        let held = std::mem::take(&mut self.shared.all_locks.lock().held);
        for rank in held {
            let (shared, target) = (&self.shared, self.shared.targets.get(rank));
            let access = TargetAccess::of(&target.target_access);
            TargetAccess::Closed.store(&target.target_access);
            if target.control.is_some() {
                outcome = outcome.and(shared.release(rank, access).await);
            } else {
                // The servers answer at the same time.
                let window = Arc::clone(shared);
                let releasing = async move { window.release(rank, access).await };
                self.comm().runtime().detach(shared.spawn_operation(
                    rank,
                    (false, false),
                    releasing,
                ));
            }
        }
        outcome.and(self.shared.await_outstanding(None).await)
    }

    /// `MPI_Win_flush` and `MPI_Win_flush_local`: waits until the accesses to the locked `rank` have `completed`.
    #[inline(always)]
    pub fn flush(&self, rank: Rank, completed: Completed) -> Result<()> {
        match self.shared.targets.by_index(rank) {
            Some(target) => self.flush_at(rank, target, completed),
            None => self.flush_any(rank, completed),
        }
    }

    #[inline(never)]
    fn flush_any(&self, rank: Rank, completed: Completed) -> Result<()> {
        if rank == PROC_NULL { Ok(()) } else { self.flush_at(rank, self.target(rank)?, completed) }
    }

    #[inline(always)]
    fn flush_at(&self, rank: Rank, target: &Target, completed: Completed) -> Result<()> {
        if !self.epochs.is_locked(target) {
            return Err(not_locked(rank));
        }
        // Puts and gets of a mapped target are plain copies, even where its atomics go through the NIC.
        if completed == Completed::AtTarget {
            fence(SeqCst);
        }
        if target.mapped_for_atomics.is_none() {
            self.flush_outstanding(Some(rank), completed)?;
        }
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
            self.progress_and_yield();
        }
    }

    #[inline(never)]
    fn progress_and_yield(&self) {
        self.shared.channel.worker().test(|_| None::<()>);
        fence(SeqCst);
    }

    /// As [`flush`](Self::flush), for all targets that are locked.
    pub fn flush_all(&self, completed: Completed) -> Result<()> {
        if !matches!(
            self.epochs.state.lock().access,
            AccessEpoch::Locked(_) | AccessEpoch::LockedAll
        ) {
            return Err(error!(RmaSync, "no rank is locked: flush between a lock and its unlock"));
        }
        self.flush_outstanding(None, completed).inspect(|()| self.sync())
    }

    /// Completes all accesses that have been started, in any kind of epoch.
    pub fn complete_all(&self) -> Result<()> {
        self.flush_outstanding(None, Completed::AtTarget).inspect(|()| self.sync())
    }

    /// `MPI_Win_sync`: orders this rank's own loads and stores against the accesses of others. This
    /// makes progress once.
    #[inline(never)]
    pub fn sync(&self) {
        self.shared.channel.worker().progress_in_passing();
        fence(SeqCst);
    }

    #[inline(never)]
    pub(crate) fn flush_outstanding(
        &self,
        target: Option<Rank>,
        completed: Completed,
    ) -> Result<()> {
        if !self.shared.is_served {
            return Ok(());
        }
        self.comm().runtime().block_on(self.shared.await_completed(target, completed))
    }

    async fn complete_at(&self, rank: Rank) -> Result<()> {
        match self.target(rank)?.mapped_for_atomics {
            Some(_) => Ok(()),
            None => self.shared.await_outstanding(Some(rank)).await,
        }
    }

    async fn acquire(&self, rank: Rank, lock: LockKind) -> Result<()> {
        if let Some(control) = &self.target(rank)?.control {
            return self.acquire_mapped(rank, control.block(), lock).await;
        }
        self.shared.ask_for_lock(rank, lock).await.map(drop)
    }

    async fn acquire_mapped(
        &self,
        rank: Rank,
        control: &ControlBlock,
        lock: LockKind,
    ) -> Result<()> {
        let channel = &self.shared.channel;
        channel.loss_of(rank).map_or(Ok(()), Err)?;
        self.shared.own.control().mapped_locks.fetch_add(1, SeqCst);
        let ticket = control.queue_for(lock);
        let outcome = || match control.try_take(ticket) {
            true => Some(Ok(())),
            false => self.lock_failure(rank, control).map(Err),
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
                    let _awaited = self.shared.note_awaited_lock(rank);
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
    fn lock_failure(&self, rank: Rank, control: &ControlBlock) -> Option<Error> {
        let is_ahead = |lost: Rank| lost == rank || self.shared.may_hold_locks(lost);
        if self.shared.channel.lost_ranks().into_iter().any(is_ahead) {
            control.is_abandoned.store(true, SeqCst);
        }
        control.is_abandoned.load(SeqCst).then(|| abandoned(rank))
    }
}

impl Shared {
    /// Takes the lock of `rank` for the open epoch of `MPI_Win_lock_all`. The caller holds the turn to send to it.
    pub(crate) async fn take_deferred_lock(&self, rank: Rank) -> Result<()> {
        let answer = self.ask_for_lock(rank, LockKind::Overtaking).await?;
        TargetAccess::OvertakingLock.store(&self.targets.get(rank).target_access);
        let mut locks = self.all_locks.lock();
        locks.held.push(rank);
        locks.overtaken.extend((answer == GRANTED_AHEAD).then_some(rank));
        Ok(())
    }

    /// Waits for the server of `rank` to grant its lock, and returns its answer.
    async fn ask_for_lock(&self, rank: Rank, lock: LockKind) -> Result<u8> {
        let (channel, mut answer, _awaited) = (&self.channel, [0], self.note_awaited_lock(rank));
        channel
            .send_bytes(rank, WindowTag::Packet, RmaPacket::Lock(lock).encode())
            .await
            .result()?;
        // SAFETY: no future is dropped with a transfer in flight.
        let room = unsafe { Buffer::from_raw(answer.as_mut_ptr(), answer.len()) };
        channel
            .worker()
            .completion(channel.receive(rank, WindowTag::Granted, room))
            .await
            .result()?;
        if answer[0] == REFUSED { Err(abandoned(rank)) } else { Ok(answer[0]) }
    }

    async fn release(&self, rank: Rank, target_access: TargetAccess) -> Result<()> {
        let Some(lock) = target_access.held() else {
            fence(SeqCst);
            return Ok(());
        };
        let Some(control) = &self.targets.get(rank).control else {
            return self.request(rank, RmaPacket::Unlock(lock), Buffer::EMPTY).await.map(drop);
        };
        control.block().release(lock);
        self.own.control().mapped_locks.fetch_sub(1, SeqCst);
        if control.block().has_waiters.load(SeqCst) {
            self.channel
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
