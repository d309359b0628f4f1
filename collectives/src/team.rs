//! The ranks that run collectives together.

use std::sync::{Arc, OnceLock};

use weft_core::{Context, Members, Rank};
use weft_launch::Locality;

use crate::circle::Circle;
use crate::select::Choices;

/// What all the teams of a process share.
pub struct Surroundings {
    /// Where the processes are.
    pub locality: Locality,
    /// What the user has said about algorithms.
    pub choices: Choices,
}

/// The ranks of a communicator, as its collectives see them.
pub struct Team {
    pub(crate) context: Context,
    members: Members,
    remote: Option<Members>,
    rank: Rank,
    pub(crate) surroundings: Arc<Surroundings>,
    /// Worked out at the first collective, which many communicators never see.
    circle: OnceLock<Circle>,
}

impl Team {
    /// How many contexts it takes: one within its group, and one across to the other.
    pub const CONTEXTS: Context = 2;

    /// The [`CONTEXTS`](Self::CONTEXTS) from `context` on carry nothing but the team's collectives.
    pub fn new(
        context: Context,
        (members, rank): (Members, Rank),
        remote: Option<Members>,
        surroundings: Arc<Surroundings>,
    ) -> Self {
        Self { context, members, remote, rank, surroundings, circle: OnceLock::new() }
    }

    /// A team in which only `ranks`, this process's among them, take part. They keep their numbers
    /// on the wire, so that teams of different ranks can share a context.
    #[must_use]
    pub fn only(self, ranks: Vec<Rank>) -> Self {
        Self { circle: Circle::flat(ranks, self.rank).into(), ..self }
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
    pub(crate) fn circle(&self) -> &Circle {
        self.circle.get_or_init(|| Circle::whole(self))
    }
}
