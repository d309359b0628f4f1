//! A list of ranks whose size in bytes is bounded, however large the job is.

use std::fmt::{self, Formatter};
use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// Under a cyclic placement, a subtree has a range for each rank of a host.
const MAX_KEPT_RANGES: usize = 512;
const MAX_SHOWN_RANGES: usize = 12;

/// The lowest ranges of a set of ranks, and the number of the other ranks. It prints as in "ranks 0-3, 7".
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankList {
    listed: RangeSet<u32>,
    unlisted: usize,
    /// Whether a rank may have been added twice, so that `unlisted` may be too high.
    may_repeat: bool,
}

impl RankList {
    pub fn of(rank: u32) -> Self {
        Self::from_iter(std::iter::once(rank..rank + 1))
    }

    /// A list that may be merged with others that have the same rank.
    pub fn repeatable(rank: Option<u32>) -> Self {
        Self { may_repeat: true, ..rank.map(Self::of).unwrap_or_default() }
    }

    pub fn merge(&mut self, other: Self) {
        self.listed.extend(other.listed);
        self.unlisted += other.unlisted;
        for range in Vec::from_iter(self.listed.iter().skip(MAX_KEPT_RANGES).cloned()) {
            self.unlisted += range.len();
            self.listed.remove(range);
        }
    }

    pub fn count(&self) -> usize {
        count_of(&self.listed) + self.unlisted
    }

    pub fn first(&self) -> Option<u32> {
        self.listed.first().map(|range| range.start)
    }
}

pub fn count_of(ranks: &RangeSet<u32>) -> usize {
    ranks.iter().map(Range::len).sum()
}

impl FromIterator<Range<u32>> for RankList {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        Self { listed: ranges.into_iter().collect(), ..Self::default() }
    }
}

impl fmt::Display for RankList {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let range = |range: &Range<u32>| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        };
        let list = Vec::from_iter(self.listed.iter().take(MAX_SHOWN_RANGES).map(range)).join(", ");
        let is_cut = self.unlisted > 0 || self.listed.len() > MAX_SHOWN_RANGES;
        match self.count() {
            0 => Ok(()),
            1 => write!(f, "rank {list}"),
            _ if self.may_repeat && self.unlisted > 0 => write!(f, "ranks {list}, ..."),
            all if is_cut => write!(f, "ranks {list}, ... ({all} in all)"),
            _ => write!(f, "ranks {list}"),
        }
    }
}
