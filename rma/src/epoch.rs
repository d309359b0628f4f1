//! Which targets an origin may access, and active target synchronization: fence, and post, start,
//! complete and wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

use parking_lot::Mutex;
use weft_core::{Buffer, Engine, Rank, Request, Result, error};

use crate::channel::WindowTag;
use crate::scoped_epoch::FailureRing;
use crate::{Completed, Target, Window};
use weft_comm::Group;

/// The kind of epoch in which a target may be accessed. It is kept in an atomic byte, so that an
/// access needs no lock to check it. The locks come last.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TargetAccess {
    Closed,
    /// An epoch of a fence or a start.
    Active,
    SharedLock,
    ExclusiveLock,
    /// For one target, an [overtaking](crate::control::LockKind::Overtaking) lock. For all, an epoch that takes
    /// such locks as it needs them.
    OvertakingLock,
    /// A lock with `MPI_MODE_NOCHECK`, which conflicts with no other and so was not taken.
    UncheckedLock,
}

#[derive(Default)]
pub struct Epochs {
    /// The [`TargetAccess`] that holds for all targets, after a fence or a `lock_all`.
    pub all: AtomicU8,
    /// Counts flushes, unlocks and requests, so that one in every few makes progress.
    pub completions: AtomicU8,
    pub state: Mutex<State>,
    pub failure_ring: Arc<FailureRing>,
}

#[derive(Default)]
pub struct State {
    pub access: AccessEpoch,
    /// The exposure epoch, from a post to its wait: a receive for the end of each origin's access
    /// epoch.
    exposure: Option<Vec<Request>>,
}

#[derive(Default)]
pub enum AccessEpoch {
    /// No epoch, or a fence's. Any other may follow a fence, since only later calls show whether
    /// the fence began an epoch.
    #[default]
    NoneOrFence,
    Started(Vec<Rank>),
    /// With the number of targets that are locked.
    Locked(usize),
    LockedAll,
}

impl TargetAccess {
    #[inline(always)]
    pub fn of(word: &AtomicU8) -> Self {
        use TargetAccess::*;
        [Closed, Active, SharedLock, ExclusiveLock, OvertakingLock, UncheckedLock]
            [usize::from(word.load(Relaxed))]
    }

    pub fn store(self, word: &AtomicU8) {
        word.store(self as u8, Relaxed);
    }
}

impl Epochs {
    /// Whether an access must first take its target's lock, unless that is held.
    pub(crate) fn defers_locks(&self) -> bool {
        TargetAccess::of(&self.all) == TargetAccess::OvertakingLock
    }

    #[inline(always)]
    pub(crate) fn is_open(&self, target: &Target) -> bool {
        self.all.load(Relaxed) | target.target_access.load(Relaxed) != TargetAccess::Closed as u8
    }

    #[inline(always)]
    pub(crate) fn is_locked(&self, target: &Target) -> bool {
        let is_lock = |word: &AtomicU8| word.load(Relaxed) > TargetAccess::Active as u8;
        is_lock(&self.all) || is_lock(&target.target_access)
    }
}

impl State {
    /// Fails if an access epoch is open, other than a fence's.
    pub fn require_no_access(&self) -> Result<()> {
        let (epoch, end) = match self.access {
            AccessEpoch::NoneOrFence => return Ok(()),
            AccessEpoch::Started(_) => ("a start", "MPI_Win_complete"),
            AccessEpoch::Locked(_) => ("a lock", "MPI_Win_unlock"),
            AccessEpoch::LockedAll => ("a lock of all ranks", "MPI_Win_unlock_all"),
        };
        Err(error!(RmaSync, "the epoch of {epoch} is still open: end it with {end} first"))
    }

    fn require_no_exposure(&self) -> Result<()> {
        match self.exposure {
            None => Ok(()),
            Some(_) => Err(error!(
                RmaSync,
                "the epoch of a post is still open: end it with MPI_Win_wait first"
            )),
        }
    }
}

impl Window {
    /// `MPI_Win_fence`: completes all ranks' accesses. If it `opens` an epoch, the ranks may then
    /// make more.
    pub async fn fence(&self, opens: bool) -> Result<()> {
        self.require_no_epoch().map_err(|error| self.comm().refuse_operation(error))?;
        let completed = self.shared.await_outstanding(None).await;
        fence(SeqCst);
        let met =
            self.comm().runtime().completion(self.comm().barrier().start_as_step()).await.result();
        self.end_fence(opens, met).and(completed)
    }

    /// As [`fence`](Self::fence), which all ranks then call in this form. A blocking barrier is the faster one.
    pub fn blocking_fence(&self, opens: bool) -> Result<()> {
        self.require_no_epoch().map_err(|error| self.comm().refuse_operation(error))?;
        let completed = self.flush_outstanding(None, Completed::AtTarget);
        fence(SeqCst);
        self.end_fence(opens, self.comm().barrier().run()).and(completed)
    }

    fn end_fence<T>(&self, opens: bool, met: Result<T>) -> Result<()> {
        if opens && met.is_ok() { TargetAccess::Active } else { TargetAccess::Closed }
            .store(&self.epochs.all);
        met.map(drop)
    }

    fn require_no_epoch(&self) -> Result<()> {
        let state = self.epochs.state.lock();
        state.require_no_access().and(state.require_no_exposure())
    }

    /// `MPI_Win_post`: lets `origins` access this rank. With `is_unchecked` (`MPI_MODE_NOCHECK`)
    /// they do not wait to be told, and no message is sent.
    pub fn post(&self, origins: &Group, is_unchecked: bool) -> Result<()> {
        self.post_to(&self.comm().ranks_of(origins)?, is_unchecked)
    }

    pub(crate) fn post_to(&self, origins: &[Rank], is_unchecked: bool) -> Result<()> {
        let channel = &self.shared.channel;
        let mut state = self.epochs.state.lock();
        state.require_no_exposure()?;
        let end_of = |&origin: &Rank| channel.receive(origin, WindowTag::Completed, Buffer::EMPTY);
        state.exposure = Some(origins.iter().map(end_of).collect());
        fence(SeqCst);
        origins
            .iter()
            .filter(|_| !is_unchecked)
            .for_each(|&it| channel.signal(it, WindowTag::Posted));
        Ok(())
    }

    /// `MPI_Win_start`: begins an access epoch at `targets`. Unless it `is_unchecked`, it waits for
    /// each to post.
    pub async fn start_epoch(&self, targets: &Group, is_unchecked: bool) -> Result<()> {
        self.start_epoch_at(self.comm().ranks_of(targets)?, is_unchecked).await
    }

    pub(crate) async fn start_epoch_at(
        &self,
        targets: Vec<Rank>,
        is_unchecked: bool,
    ) -> Result<()> {
        {
            let mut state = self.epochs.state.lock();
            state.require_no_access()?;
            state.access = AccessEpoch::Started(targets.clone());
        }
        TargetAccess::Closed.store(&self.epochs.all);
        for target in targets {
            if !is_unchecked {
                self.shared.channel.await_signal(target, WindowTag::Posted).await.result()?;
            }
            TargetAccess::Active.store(&self.target(target)?.target_access);
        }
        Ok(())
    }

    /// `MPI_Win_complete`: completes the accesses since the start, and tells their targets.
    pub async fn complete(&self) -> Result<()> {
        let targets = {
            let access = &mut self.epochs.state.lock().access;
            let AccessEpoch::Started(targets) = access else {
                return Err(error!(RmaSync, "no epoch has been started: call MPI_Win_start first"));
            };
            let targets = std::mem::take(targets);
            *access = AccessEpoch::NoneOrFence;
            targets
        };
        let mut outcome = self.shared.await_outstanding(None).await;
        fence(SeqCst);
        for target in targets {
            TargetAccess::Closed.store(&self.target(target)?.target_access);
            outcome = outcome.and(
                self.shared
                    .channel
                    .send_bytes(target, WindowTag::Completed, Vec::new())
                    .await
                    .result()
                    .map(drop),
            );
        }
        outcome
    }

    /// `MPI_Win_wait`: waits until all origins of the post have completed.
    pub async fn wait(&self) -> Result<()> {
        let ends = self.epochs.state.lock().exposure.take().ok_or_else(not_posted)?;
        let mut outcome = Ok(());
        for end in ends {
            outcome = outcome.and(self.comm().runtime().completion(end).await.result().map(drop));
        }
        fence(SeqCst);
        outcome
    }

    /// Whether [`wait`](Self::wait) would return at once. This makes progress once.
    pub fn may_stop_waiting(&self) -> Result<bool> {
        let worker = self.shared.channel.worker();
        // This only makes progress. The test is below, since the state's lock is never taken inside
        // the engine.
        worker.test(|_| None::<()>);
        let state = self.epochs.state.lock();
        let ends = state.exposure.as_ref().ok_or_else(not_posted)?;
        Ok(worker.with(|engine: &mut Engine| ends.iter().all(|end| engine.peek(end).is_some())))
    }
}

fn not_posted() -> weft_core::Error {
    error!(RmaSync, "no epoch has been posted: call MPI_Win_post first")
}
