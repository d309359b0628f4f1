//! The processes of a group, by rank.

use crate::{PeerId, Rank};

/// An ordered set of processes. Cloning one is cheap.
#[derive(Clone, Debug)]
pub struct Members {
    first: PeerId,
    len: u32,
}

impl Members {
    /// The processes whose ids are in `peers`.
    pub fn range(peers: std::ops::Range<PeerId>) -> Self {
        Self { first: peers.start, len: peers.len() as u32 }
    }

    /// How many there are.
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The process that has `rank`, if any does.
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<PeerId> {
        (rank < self.len).then(|| self.first + rank)
    }
}
