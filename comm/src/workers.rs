//! A rank's workers. Beside the default one it may have *thread workers*, so that threads which send and receive on
//! separate communicators share no lock.
//!
//! A communicator's sends, receives and probes go through the worker that its contexts choose, which is the same on all its
//! ranks. Everything else goes through the default worker.

use std::sync::Arc;

use weft_core::{Engine, Request, Worker, WorkerId};

use crate::{Contexts, Runtime};

/// Some of a rank's workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerSet(u32);

impl WorkerSet {
    /// None.
    pub const EMPTY: Self = Self(0);
    /// The default worker alone.
    pub const DEFAULT: Self = Self::EMPTY.with(WorkerId::DEFAULT);

    /// These, and `id`.
    #[inline(always)]
    #[must_use]
    pub const fn with(self, id: WorkerId) -> Self {
        Self(self.0 | 1 << id.0)
    }

    /// The worker that is to complete `request`.
    #[inline(always)]
    pub fn of(request: &Request) -> Self {
        Self::EMPTY.with(request.worker())
    }

    /// The worker, if there is just one.
    #[inline(always)]
    pub fn only(self) -> Option<WorkerId> {
        self.0.is_power_of_two().then(|| WorkerId(self.0.trailing_zeros()))
    }

    /// Those of both sets.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// In the order of their ids, which is the order in which a thread enters several guards.
    pub fn ids(self) -> impl Iterator<Item = WorkerId> + Clone {
        let rest = std::iter::successors(Some(self.0), |&it| Some(it & it.wrapping_sub(1)));
        rest.take_while(|&it| it != 0).map(|it| WorkerId(it.trailing_zeros()))
    }
}

impl Runtime {
    /// The default worker, and then the thread workers.
    pub fn workers(&self) -> &[Arc<Worker>] {
        &self.workers
    }

    /// Whether any request may be of another worker than the default one.
    #[inline(always)]
    pub fn has_thread_workers(&self) -> bool {
        self.workers.len() > 1
    }

    #[inline(always)]
    pub(crate) fn worker_of(&self, request: &Request) -> &Arc<Worker> {
        &self.workers[request.worker().0 as usize]
    }

    /// The worker for the messages of a communicator within this job. Consecutive calls' communicators take turns.
    pub(crate) fn worker_for(&self, contexts: Contexts) -> &Arc<Worker> {
        match self.workers.len() as u64 - 1 {
            count @ 1.. if !contexts.are_predefined() => {
                &self.workers[1 + (contexts.number() % count) as usize]
            }
            _ => &self.worker,
        }
    }

    /// Runs `work` on the engine of every worker, and leaves each with the thread that uses it.
    pub fn visit_engines(&self, mut work: impl FnMut(&mut Engine)) {
        self.workers.iter().for_each(|worker| worker.visit(&mut work));
    }

    /// As [`visit_engines`](Self::visit_engines), in one of the program's calls.
    pub(crate) fn with_engines(&self, mut work: impl FnMut(&mut Engine)) {
        self.worker.with(&mut work);
        self.workers[1..].iter().for_each(|worker| worker.visit(&mut work));
    }

    /// Whether any worker has lost a peer, or could not reach one.
    pub fn misses_a_peer(&self) -> bool {
        self.workers.iter().any(|worker| worker.visit(|engine| engine.misses_a_peer()))
    }
}
