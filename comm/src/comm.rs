//! Communicators.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use weft_collectives::Team;
use weft_core::{Context, Endpoint, Members, Rank, Tag};

use crate::{MAX_TAG, Runtime};

/// A group of processes with a context of their own. A clone is the same communicator.
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

struct Shared {
    runtime: Arc<Runtime>,
    /// The runtime's, one load nearer.
    endpoint: Arc<Endpoint>,
    context: Context,
    team: Team,
    collectives_started: AtomicU32,
}

impl Comm {
    /// `context` is even: collectives use the next.
    pub(crate) fn new(
        runtime: Arc<Runtime>,
        context: Context,
        members: Members,
        rank: Rank,
    ) -> Self {
        Self(Arc::new(Shared {
            endpoint: Arc::clone(&runtime.endpoint),
            runtime,
            context,
            team: Team { context: context + 1, members, rank },
            collectives_started: AtomicU32::new(0),
        }))
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.team.rank
    }

    /// How many processes it has.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.team.members.len()
    }

    /// The process that it belongs to.
    #[inline]
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    #[inline]
    pub(crate) fn context(&self) -> Context {
        self.0.context
    }

    #[inline]
    pub(crate) fn team(&self) -> &Team {
        &self.0.team
    }

    /// All ranks start a communicator's collectives in one order, so they agree on the tags, and
    /// no two threads are here at once.
    #[inline]
    pub(crate) fn next_collective_tag(&self) -> Tag {
        let started = self.0.collectives_started.load(Relaxed);
        self.0.collectives_started.store(started.wrapping_add(1), Relaxed);
        started as Tag & MAX_TAG
    }
}
