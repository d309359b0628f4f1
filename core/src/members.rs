//! The processes of a group, by rank.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::{PeerId, Rank};

/// An ordered set of processes: a stride where it can be, and a table only where it must.
/// Cloning one is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members {
    first: PeerId,
    /// It wraps, and so may go backwards.
    stride: u32,
    len: u32,
    table: Option<Arc<[PeerId]>>,
}

impl Members {
    /// The processes whose ids are in `peers`.
    pub fn range(peers: std::ops::Range<PeerId>) -> Self {
        let first = if peers.is_empty() { 0 } else { peers.start };
        Self { first, stride: 1, len: peers.len() as u32, table: None }
    }

    /// The given processes, which all differ.
    pub fn new(peers: &[PeerId]) -> Self {
        let (first, stride) = match *peers {
            [] => (0, 1),
            [only] => (only, 1),
            [first, second, ..] => (first, second.wrapping_sub(first)),
        };
        let is_regular = peers.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);
        Self { first, stride, len: peers.len() as u32, table: (!is_regular).then(|| peers.into()) }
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
        match &self.table {
            None => {
                (rank < self.len).then(|| self.first.wrapping_add(rank.wrapping_mul(self.stride)))
            }
            Some(table) => table.get(rank as usize).copied(),
        }
    }

    /// The processes, in the order of their ranks.
    pub fn iter(&self) -> impl Iterator<Item = PeerId> {
        (0..self.len).filter_map(|rank| self.get(rank))
    }

    /// As [`rank_of`](Self::rank_of), for many questions.
    pub fn index(&self) -> impl Fn(PeerId) -> Option<Rank> {
        let hash =
            |table: &Arc<[PeerId]>| table.iter().copied().zip(0..).collect::<HashMap<_, _>>();
        let ranks = self.table.as_ref().map(hash);
        move |peer| ranks.as_ref().map_or_else(|| self.rank_of(peer), |it| it.get(&peer).copied())
    }

    /// The rank of `peer`, if it is one of them. A table is searched from end to end.
    pub fn rank_of(&self, peer: PeerId) -> Option<Rank> {
        let rank = match &self.table {
            Some(table) => table.iter().position(|&it| it == peer)? as Rank,
            None => peer.abs_diff(self.first) / self.stride.cast_signed().unsigned_abs(),
        };
        (self.get(rank) == Some(peer)).then_some(rank)
    }
}

impl FromIterator<PeerId> for Members {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        Self::new(&peers.into_iter().collect::<smallvec::SmallVec<[_; 16]>>())
    }
}
