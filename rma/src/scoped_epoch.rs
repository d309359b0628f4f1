//! Rust's epochs, which are scopes. An error may leave a scope early, so an epoch ends with an
//! outcome, and a rank that gives one up leaves no other waiting.
//!
//! An epoch of all ranks ends in a vote instead of a barrier. The error of a failing rank goes
//! ahead of the vote, once round the ring of ranks, and so reaches those that still poll the
//! window. In an epoch of some ranks, a failing origin sends its error to its targets.
//!
//! The abort notices of collectives cannot take the ring's place. A notice ends a collective at
//! once on the other ranks, but no rank may leave the vote while another can still access its
//! memory. Nor would a notice reach a rank that polls the window and is in no collective.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use parking_lot::Mutex;
use weft_core::{Buffer, Completion, Data, Datatype, Error, Rank, Request, Result};

use crate::channel::{WindowChannel, WindowTag};
use crate::epoch::TargetAccess;
use crate::{Shared, Window};
use weft_comm::{Builtin, Group, Op, metadata};

/// A longer error message is cut to this length.
const MAX_CAUSE_BYTES: usize = 512;

/// Who takes part in a scoped epoch.
pub enum EpochKind {
    /// All ranks, each of which may access any.
    Fence,
    /// All ranks, each of which may lock any.
    Passive,
    /// The ranks that may access this one, and those that it may access.
    #[expect(missing_docs, reason = "the sentence above says it all")]
    Neighbors { origins: Vec<Rank>, targets: Vec<Rank> },
}

/// This rank's link in the ring that carries an error during an epoch of all ranks.
pub struct FailureRing {
    /// Whether `cause` is set, so that an access need not take its lock to find out.
    has_cause: AtomicBool,
    /// The first error of the epoch, which this rank has passed on.
    cause: Mutex<Option<Error>>,
    receive: Mutex<Request>,
    task: Mutex<Request>,
}

impl Default for FailureRing {
    fn default() -> Self {
        let [receive, task] = [Request::DONE, Request::DONE].map(Mutex::new);
        Self { has_cause: AtomicBool::new(false), cause: Mutex::new(None), receive, task }
    }
}

impl Window {
    /// An epoch with those processes of the two groups that are in the window, and an error if any
    /// is not.
    pub fn neighbors(&self, origins: &Group, targets: &Group) -> (EpochKind, Result<()>) {
        let (comm, mut outcome) = (self.comm(), Ok(()));
        let [origins, targets] = [origins, targets].map(|group| {
            comm.ranks_of(group).unwrap_or_else(|error| {
                outcome = Err(error);
                comm.ranks_of(&group.intersection(&comm.group())).expect("they are members")
            })
        });
        (EpochKind::Neighbors { origins, targets }, outcome)
    }

    /// Begins an epoch. If that succeeds, [`close`](Self::close) must follow.
    pub async fn open(&self, kind: &EpochKind) -> Result<()> {
        let EpochKind::Neighbors { origins, targets } = kind else {
            self.fence(matches!(kind, EpochKind::Fence)).await?;
            let listening = Arc::clone(&self.epochs.failure_ring).listen(Arc::clone(&self.shared));
            let task = self.shared.channel.worker().spawn(listening);
            *self.epochs.failure_ring.task.lock() = task;
            return Ok(());
        };
        self.post_to(origins, false)?;
        let started = self.start_epoch_at(targets.clone(), false).await;
        if started.is_err() {
            _ = self.complete_with(targets, started.clone()).await;
        }
        started
    }

    /// Ends an epoch, in which this rank's work has had `outcome`.
    ///
    /// The inner error is that of this rank or of another, and leaves the window usable. After an
    /// outer error the epoch has not ended properly, and other ranks may still access this one.
    pub async fn close(&self, kind: &EpochKind, outcome: Result<()>) -> Result<Result<()>> {
        let outcome = outcome.and(self.shared.await_outstanding(None).await);
        let EpochKind::Neighbors { origins, targets } = kind else {
            return self.vote(outcome).await;
        };
        self.complete_with(targets, outcome.clone()).await.and(self.wait().await)?;
        // An origin sends its error before it ends its epoch, so any error has arrived by now.
        let mut outcome = outcome;
        for &origin in origins.iter().filter(|&&it| self.shared.channel.has(it, WindowTag::Failed))
        {
            let mut room = [0; MAX_CAUSE_BYTES];
            // SAFETY: the receive has completed before `room` is read or dropped.
            let buffer = unsafe { Buffer::from_raw(room.as_mut_ptr(), room.len()) };
            let receive = self.shared.channel.receive(origin, WindowTag::Failed, buffer);
            let status = self.comm().runtime().completion(receive).await.result()?;
            outcome = outcome.and(Err(decode(&room[..status.length.bytes()])));
        }
        Ok(outcome)
    }

    /// Fails if another rank is known to have given up the epoch of all ranks that is open.
    #[inline]
    pub fn require_no_failure(&self) -> Result<()> {
        let failure_ring = &self.epochs.failure_ring;
        failure_ring
            .has_cause
            .load(Relaxed)
            .then(|| failure_ring.cause.lock().clone())
            .flatten()
            .map_or(Ok(()), Err)
    }

    /// Whether no other rank can reach this one any more, since the job has ended.
    pub fn is_isolated(&self) -> bool {
        self.shared.channel.worker().with(|engine| engine.is_isolated())
    }

    async fn complete_with(&self, targets: &[Rank], outcome: Result<()>) -> Result<()> {
        if let Err(error) = outcome {
            let cause = encode(&self.as_cause(&error));
            for &target in targets {
                // The target receives the error only after this epoch has ended, so the send is not
                // waited for.
                let (shared, cause) = (Arc::clone(&self.shared), cause.clone());
                let telling = async move {
                    shared.channel.send_bytes(target, WindowTag::Failed, cause).await
                };
                self.comm().runtime().detach(self.shared.channel.worker().spawn(telling));
            }
        }
        self.complete().await
    }

    async fn vote(&self, outcome: Result<()>) -> Result<Result<()>> {
        let (failure_ring, runtime) = (&self.epochs.failure_ring, self.comm().runtime());
        if let Err(error) = &outcome {
            failure_ring.pass_on(&self.shared.channel, self.as_cause(error)).await;
        }
        fence(SeqCst);
        let has_any_failed = self.is_true_on_any(outcome.is_err()).await;
        TargetAccess::Closed.store(&self.epochs.all);
        if has_any_failed != Ok(true) {
            runtime.cancel(&failure_ring.receive.lock());
        }
        let task = std::mem::replace(&mut *failure_ring.task.lock(), Request::DONE);
        _ = runtime.completion(task).await;
        failure_ring.has_cause.store(false, Relaxed);
        let cause = failure_ring.cause.lock().take();
        has_any_failed.map(|it| outcome.and(cause.filter(|_| it).map_or(Ok(()), Err)))
    }

    async fn is_true_on_any(&self, value: bool) -> Result<bool> {
        let mut word = u8::from(value);
        // SAFETY: the reduction ends before the word is read.
        let data = unsafe { Data::from_raw(&raw mut word, 1, Datatype::BYTE) }?;
        let reduction =
            self.comm().allreduce(None, data, Op::Builtin(Builtin::BitOr))?.start_as_step();
        self.comm().runtime().completion(reduction).await.result().map(|_| word != 0)
    }

    fn as_cause(&self, error: &Error) -> Error {
        let rank = self.comm().rank();
        Error::new(error.class(), format_args!("rank {rank} has left the epoch early: {error}"))
    }
}

impl FailureRing {
    /// Waits for an error from the previous rank in the ring, and passes it on.
    async fn listen(self: Arc<Self>, window: Arc<Shared>) -> Completion {
        let channel = &window.channel;
        let (comm, mut room) = (&channel.comm, [0; MAX_CAUSE_BYTES]);
        let before = (comm.rank() + comm.size() - 1) % comm.size();
        // SAFETY: the receive has completed before `room` is read or dropped.
        let buffer = unsafe { Buffer::from_raw(room.as_mut_ptr(), room.len()) };
        *self.receive.lock() = channel.receive(before, WindowTag::Failed, buffer);
        let received = poll_fn(|it| channel.worker().poll_completion(&mut self.receive.lock(), it));
        match received.await.result() {
            Ok(status) if status.is_cancelled() => {}
            Ok(status) => self.pass_on(channel, decode(&room[..status.length.bytes()])).await,
            Err(loss) => self.pass_on(channel, loss).await,
        }
        Completion::EMPTY
    }

    /// Sends `cause` to the next rank in the ring, unless an error of this epoch has been sent
    /// already.
    async fn pass_on(&self, channel: &WindowChannel, cause: Error) {
        let bytes = match &mut *self.cause.lock() {
            Some(_) => return,
            none => encode(none.insert(cause)),
        };
        self.has_cause.store(true, Relaxed);
        let next = (channel.comm.rank() + 1) % channel.comm.size();
        // If the next rank is lost, the receive of the one after it fails, and that rank passes the
        // loss on.
        _ = channel.send_bytes(next, WindowTag::Failed, bytes).await;
    }
}

fn encode(cause: &Error) -> Vec<u8> {
    // Eight bytes are left for the error's class and the length of its text.
    metadata::encode(&cause.shortened(MAX_CAUSE_BYTES - 8))
}

fn decode(bytes: &[u8]) -> Error {
    metadata::decode(bytes).unwrap_or_else(|malformed| malformed)
}
