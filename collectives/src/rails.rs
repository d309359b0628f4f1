//! How the ranks of a host share the data that crosses between hosts.
//!
//! The data is cut into pieces, each of which keeps to one *rail*: a path through one rank of every host. So all
//! the ranks of a host send and receive, each through its own NIC. Where a host has fewer ranks than there are
//! rails, each of its ranks carries several consecutive ones.

use std::ops::Range;

use weft_core::Data;

use crate::subgroup::Hierarchy;
use crate::{BlockBounds, Blocks};

/// Some rails through the groups of a hierarchy.
#[derive(Clone, Copy)]
pub struct Rails<'a> {
    pub hierarchy: &'a Hierarchy,
    pub count: usize,
}

impl<'a> Rails<'a> {
    /// A rail for each rank of `group`.
    pub fn for_ranks_of(hierarchy: &'a Hierarchy, group: usize) -> Self {
        Self { hierarchy, count: hierarchy.group_size(group) }
    }

    /// The ranks of `group`, for which these rails were made.
    pub fn ranks_of(&self, group: usize) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.hierarchy.rank_at(group, index))
    }

    /// The rank that carries `rail` in `group`.
    pub fn carrier(&self, group: usize, rail: usize) -> usize {
        self.hierarchy.rank_at(group, rail * self.hierarchy.group_size(group) / self.count)
    }

    /// The rails that this process carries.
    pub fn ours(&self) -> Range<usize> {
        self.carried_by(self.hierarchy.inner.rank)
    }

    fn carried_by(&self, index: usize) -> Range<usize> {
        let first = |index: usize| (index * self.count).div_ceil(self.hierarchy.inner.size);
        first(index)..first(index + 1)
    }

    /// Joins `pieces`, which are adjacent and one for each rail, into a block for each rank of this group.
    pub fn shares(&self, pieces: &Blocks) -> Blocks {
        match (pieces, self.hierarchy.inner.size) {
            (Blocks::Adjacent(all, bounds), ranks) if ranks != self.count => {
                let lengths = (0..ranks).map(|index| bounds.of(self.carried_by(index)).len());
                Blocks::Adjacent(all.clone(), BlockBounds::of_lengths(lengths))
            }
            _ => pieces.clone(),
        }
    }

    /// This process's piece on `rail`, within `share`, which holds those of `pieces` that it carries.
    pub fn piece_within(&self, share: &Data, pieces: &Blocks, rail: usize) -> Data {
        let start = pieces.span(self.ours().start..rail).count();
        share.slice(start..start + pieces.get(rail).count())
    }
}
