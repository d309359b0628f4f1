//! Which targets an origin may access, and the epochs in which the targets take part.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

use parking_lot::Mutex;
use weft_core::{Buffer, Engine, Rank, Request, Result, error};

use crate::channel::WindowTag;
use crate::scoped_epoch::FailureRing;
use crate::{Target, Window};
use weft_comm::Group;

/// Why one target, or all, may be accessed. An access reads it without a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TargetAccess {
    Closed,
    /// By a fence or a start.
    Active,
    SharedLock,
    ExclusiveLock,
    /// A lock that was promised to meet no other, and so was not taken.
    UncheckedLock,
}

#[derive(Default)]
pub struct Epochs {
    /// An [`TargetAccess`].
    pub all: AtomicU8,
    /// Counts flushes, unlocks and requests, of which only some make progress.
    pub completions: AtomicU8,
    pub state: Mutex<State>,
    pub failure_ring: Arc<FailureRing>,
}

#[derive(Default)]
pub struct State {
    pub access: AccessEpoch,
    /// From a post to its wait: a receive for the end of each origin's epoch.
    exposure: Option<Vec<Request>>,
}

#[derive(Default)]
pub enum AccessEpoch {
    /// A fence's epoch gives way to any other, since only what follows shows whether it is one.
    #[default]
    NoneOrFence,
    Started(Vec<Rank>),
    /// So many targets.
    Locked(usize),
    LockedAll,
}

impl TargetAccess {
    #[inline(always)]
    pub fn of(word: &AtomicU8) -> Self {
        use TargetAccess::*;
        [Closed, Active, SharedLock, ExclusiveLock, UncheckedLock][usize::from(word.load(Relaxed))]
    }

    pub fn store(self, word: &AtomicU8) {
        word.store(self as u8, Relaxed);
    }
}

impl Epochs {
    #[inline(always)]
    pub(crate) fn is_open(&self, target: &Target) -> bool {
        self.all.load(Relaxed) | target.target_access.load(Relaxed) != TargetAccess::Closed as u8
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
    /// Completes all ranks' accesses, and if it `opens` an epoch, lets them make more.
    pub async fn fence(&self, opens: bool) -> Result<()> {
        self.require_no_epoch().map_err(|error| self.comm().refuse_operation(error))?;
        let completed = self.shared.await_outstanding(None).await;
        fence(SeqCst);
        let met = self.comm().runtime().completion(self.comm().barrier().start()).await.result();
        if opens && met.is_ok() { TargetAccess::Active } else { TargetAccess::Closed }
            .store(&self.epochs.all);
        met.and(completed)
    }

    fn require_no_epoch(&self) -> Result<()> {
        let state = self.epochs.state.lock();
        state.require_no_access().and(state.require_no_exposure())
    }

    /// Lets `origins` access this rank. If it `is_unchecked`, they are known not to have started yet
    /// and will not ask.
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

    /// Waits until each of `targets` has posted, unless that `is_unchecked`, and opens it.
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

    /// Completes the accesses since the start, and tells their targets.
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

    /// Waits until the origins of the post have all completed.
    pub async fn wait(&self) -> Result<()> {
        let ends = self.epochs.state.lock().exposure.take().ok_or_else(not_posted)?;
        let mut outcome = Ok(());
        for end in ends {
            outcome = outcome.and(self.comm().runtime().completion(end).await.result().map(drop));
        }
        fence(SeqCst);
        outcome
    }

    /// Whether [`wait`](Self::wait) would return at once. It advances all work once.
    pub fn may_stop_waiting(&self) -> Result<bool> {
        let worker = self.shared.channel.worker();
        // Only for its progress. The state's lock is never taken inside the engine's guard.
        worker.test(|_| None::<()>);
        let state = self.epochs.state.lock();
        let ends = state.exposure.as_ref().ok_or_else(not_posted)?;
        Ok(worker.with(|engine: &mut Engine| ends.iter().all(|end| engine.peek(end).is_some())))
    }
}

fn not_posted() -> weft_core::Error {
    error!(RmaSync, "no epoch has been posted: call MPI_Win_post first")
}
