//! Finds a cycle among the ranks of a deadlock.
//!
//! The root follows the edges from each rank to the peer that it waits for. It fetches them a *page* at a
//! time, as it needs them. A page holds runs of ranks whose peers are equally far from them, so one page
//! covers a ring of any length.

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

const MAX_RUNS: usize = 512;
/// A page begins at a multiple of this, and so reaches past the rank that it is fetched for.
const PAGE_ALIGNMENT: u32 = MAX_RUNS as u32 / 2;
/// After so many pages, the search goes on with the edges that it has.
const MAX_PAGES: usize = 32;
const MAX_SHOWN_RANKS: usize = 16;

/// The edges of the ranks from some rank on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EdgePage {
    /// For each rank, its peer minus itself, wrapping.
    offsets: RangeMap<u32, u32>,
    /// The first rank that there was no room for.
    end: Option<u32>,
}

/// Ranks that each wait for the next, and the last for the first. It is empty if none was found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cycle {
    pub shown: Vec<u32>,
    /// How many ranks follow those that are shown.
    pub more: usize,
}

/// The pages that the root has fetched.
#[derive(Default)]
pub struct CycleSearch {
    offsets: RangeMap<u32, u32>,
    covered: RangeSet<u32>,
    pages: usize,
    /// The first rank of the page that is being fetched.
    wanted: u32,
}

pub enum SearchStep {
    /// The search needs the page that begins at this rank.
    Fetch(u32),
    Found(Cycle),
}

impl EdgePage {
    pub fn add(&mut self, rank: u32, peer: u32) {
        self.offsets.insert(rank..rank + 1, peer.wrapping_sub(rank));
    }

    pub fn merge(&mut self, other: Self) {
        self.offsets.extend(other.offsets);
        let excess = self.offsets.iter().nth(MAX_RUNS).map(|(ranks, _)| ranks.start);
        self.end = [self.end, other.end, excess].into_iter().flatten().min();
        self.end.into_iter().for_each(|end| self.offsets.remove(end..u32::MAX));
    }
}

impl CycleSearch {
    /// Takes the page that was asked for, which at first is that of rank 0, and searches a job of `size`.
    pub fn advance(&mut self, page: EdgePage, size: u32) -> SearchStep {
        self.covered.insert(self.wanted..page.end.unwrap_or(size).max(self.wanted + 1));
        self.offsets.extend(page.offsets);
        self.pages += 1;
        let mut is_seen = vec![false; size as usize];
        for start in 0..size {
            let (mut path, mut next) = (Vec::new(), Some(start));
            while let Some(rank) = next.filter(|&it| is_seen.get(it as usize) == Some(&false)) {
                if !self.covered.contains(&rank) && self.pages < MAX_PAGES {
                    self.wanted = rank - rank % PAGE_ALIGNMENT;
                    return SearchStep::Fetch(self.wanted);
                }
                is_seen[rank as usize] = true;
                path.push(rank);
                next = self.offsets.get(&rank).map(|offset| rank.wrapping_add(*offset));
            }
            if let Some(at) = path.iter().position(|&it| Some(it) == next) {
                let shown = Vec::from_iter(path[at..].iter().copied().take(MAX_SHOWN_RANKS));
                return SearchStep::Found(Cycle { more: path.len() - at - shown.len(), shown });
            }
        }
        SearchStep::Found(Cycle::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cycle, and how many pages it took.
    fn search(size: u32, peer_of: impl Fn(u32) -> Option<u32>) -> (Cycle, usize) {
        let (mut search, mut first) = (CycleSearch::default(), 0);
        loop {
            let mut page = EdgePage::default();
            for start in (first..size).step_by(1000).rev() {
                let mut part = EdgePage::default();
                for rank in start..size.min(start + 1000) {
                    peer_of(rank).into_iter().for_each(|peer| part.add(rank, peer));
                }
                page.merge(part);
                assert!(page.offsets.len() <= MAX_RUNS);
            }
            match search.advance(page, size) {
                SearchStep::Fetch(rank) => first = rank,
                SearchStep::Found(cycle) => return (cycle, search.pages),
            }
        }
    }

    #[test]
    fn cycle_leaves_out_the_ranks_that_only_lead_to_it() {
        let found = search(5, |rank| [None, Some(3), Some(4), Some(4), Some(3)][rank as usize]);
        assert_eq!(found, (Cycle { shown: vec![3, 4], more: 0 }, 1));
        assert_eq!(search(5, |rank| rank.checked_sub(1)), (Cycle::default(), 1));
    }

    #[test]
    fn long_ring_takes_one_page() {
        let found = search(10_000, |rank| Some((rank + 1) % 10_000));
        assert_eq!(found, (Cycle { shown: Vec::from_iter(0..16), more: 9984 }, 1));
    }

    #[test]
    fn cycle_of_high_ranks_is_found_among_irregular_edges() {
        let peer_of = |rank| match rank {
            0 => Some(3000),
            3000 | 7001 => Some(5555),
            5555 => Some(7001),
            _ => Some(0),
        };
        assert_eq!(search(8000, peer_of), (Cycle { shown: vec![5555, 7001], more: 0 }, 4));
    }
}
