//! The ranks that run collectives together.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use weft_core::{Aborted, Class, Context, Error, Members, Rank, Worker};
use weft_topology::Locality;

use crate::select::AlgorithmSettings;
use crate::subgroup::Subgroup;

/// What all the teams of a process share.
pub struct CollConfig {
    /// Where the processes are.
    pub locality: Locality,
    /// What the user has said about algorithms.
    pub algorithms: AlgorithmSettings,
}

/// The ranks of a communicator, as its collectives see them.
pub struct Team {
    pub(crate) context: Context,
    members: Members,
    remote: Option<Members>,
    rank: Rank,
    pub(crate) coll_config: Arc<CollConfig>,
    /// Worked out at the first collective, which many communicators never see.
    subgroup: OnceLock<Subgroup>,
    aborts_on_failure: AtomicBool,
}

impl Team {
    /// How many contexts it takes: one within its group, and one across to the other.
    pub const CONTEXTS: Context = 2;

    /// The [`CONTEXTS`](Self::CONTEXTS) from `context` on carry nothing but the team's collectives.
    pub fn new(
        context: Context,
        (members, rank): (Members, Rank),
        remote: Option<Members>,
        coll_config: Arc<CollConfig>,
    ) -> Self {
        let (subgroup, aborts_on_failure) = (OnceLock::new(), AtomicBool::new(false));
        Self { context, members, remote, rank, coll_config, subgroup, aborts_on_failure }
    }

    /// Says whether [`abort`](Self::abort) does anything, which at first it does not. It suits only a team whose
    /// tags hold serial numbers.
    pub fn set_aborts_on_failure(&self, aborts: bool) {
        self.aborts_on_failure.store(aborts, Relaxed);
    }

    /// Fails the operations that have `serials` on every rank, since they have failed on this one with `error`.
    /// Any `others` of the call's messages go with them.
    #[cold]
    pub fn abort(&self, worker: &Worker, serials: Range<u64>, others: Vec<Aborted>, error: &Error) {
        // Every survivor learns of a lost process anyway.
        if !self.aborts_on_failure.load(Relaxed) || error.class() == Class::ProcAborted {
            return;
        }
        let own = self.members.get(self.rank);
        let peers = self.members.iter().chain(self.remote.iter().flat_map(Members::iter));
        let peers = peers.filter(|&peer| Some(peer) != own);
        let group = if self.remote.is_some() { " of one of the groups" } else { "" };
        let error = error.clone().told_by(format_args!("rank {}{group}", self.rank));
        let contexts = self.context..self.context + Self::CONTEXTS;
        let messages = [Aborted { contexts, serials: Some(serials) }].into_iter().chain(others);
        worker.with(|engine| engine.abort(messages.collect(), peers, error));
    }

    /// A team in which only `ranks`, this process's among them, take part. They keep their numbers
    /// on the wire, so that teams of different ranks can share a context.
    #[must_use]
    pub fn only(self, ranks: Vec<Rank>) -> Self {
        Self { subgroup: Subgroup::flat(ranks, self.rank).into(), ..self }
    }

    /// This process's group.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The other group, if there are two.
    #[inline]
    pub fn remote(&self) -> Option<&Members> {
        self.remote.as_ref()
    }

    /// This process's rank in its group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    #[inline]
    pub(crate) fn subgroup(&self) -> &Subgroup {
        self.subgroup.get_or_init(|| Subgroup::whole(self))
    }
}
