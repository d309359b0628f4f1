//! The shape of the monitors' tree, which every rank works out for itself from the losses that it knows.
//!
//! The hosts stand in a row, with that of rank 0 first. A *subtree* is a stretch of the row. After its first
//! host it is cut into at most `width` smaller subtrees. The first living rank of a subtree *leads* it, and is
//! the parent of those that lead the smaller subtrees, and of the other ranks of its host.
//!
//! A parent always comes before its child, so ranks that know of different losses form no cycle. A rank gets
//! a new parent only when the old one is lost. A rank that succeeds lost ones has at most `width` children on
//! other hosts for each subtree that it leads.

use std::ops::Range;

use rangemap::RangeSet;
use weft_topology::HostMap;

/// The tree of the ranks that are not `lost`.
pub struct Tree<'a> {
    pub hosts: &'a HostMap,
    pub width: u32,
    pub lost: &'a RangeSet<u32>,
}

impl Tree<'_> {
    /// `None` for the root.
    pub fn parent_of(&self, rank: u32) -> Option<u32> {
        let place = self.place_of(rank);
        let above = self.subtrees_around(place).map_while(|it| self.leader_of(it.start..place));
        self.leader_of(place..place + 1).filter(|&leader| leader < rank).or_else(|| above.last())
    }

    /// Those on other hosts come first.
    pub fn children_of(&self, rank: u32) -> Vec<u32> {
        let place = self.place_of(rank);
        if self.leader_of(place..place + 1) != Some(rank) {
            return Vec::new();
        }
        let led =
            self.subtrees_around(place).filter(|it| self.leader_of(it.start..place).is_none());
        let later = led.flat_map(|it| self.parts_of(it)).filter(|it| it.start > place);
        later.filter_map(|it| self.leader_of(it)).chain(self.living_at(place).skip(1)).collect()
    }

    /// The subtrees that have the host at `place`, from the whole job down to the one that begins there.
    fn subtrees_around(&self, place: u32) -> impl Iterator<Item = Range<u32>> {
        std::iter::successors(Some(0..self.hosts.host_count()), move |outer| {
            self.parts_of(outer.clone()).find(|it| it.contains(&place))
        })
    }

    /// The smaller subtrees in `subtree`. Their lengths differ by at most one.
    fn parts_of(&self, subtree: Range<u32>) -> impl Iterator<Item = Range<u32>> + use<> {
        let (first, hosts) = (subtree.start + 1, subtree.len() as u64 - 1);
        let parts = hosts.min(self.width.into());
        let start = move |part| first + (hosts * part / parts) as u32;
        (0..parts).map(move |part| start(part)..start(part + 1))
    }

    fn leader_of(&self, places: Range<u32>) -> Option<u32> {
        places.flat_map(|place| self.living_at(place)).next()
    }

    fn living_at(&self, place: u32) -> impl Iterator<Item = u32> {
        self.hosts.ranks_on(self.swapped(place)).filter(|rank| !self.lost.contains(rank))
    }

    fn place_of(&self, rank: u32) -> u32 {
        self.swapped(self.hosts.host_of(rank))
    }

    /// Turns a host into its place in the row, and back. The host of rank 0 changes places with host 0.
    fn swapped(&self, host: u32) -> u32 {
        match (host, self.hosts.host_of(0)) {
            (0, first) => first,
            (host, first) if host == first => 0,
            _ => host,
        }
    }
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;

    #[test]
    fn width_and_depth_are_bounded_in_a_large_job() {
        let hosts = HostMap::blocks(4096 * 2, 2);
        let tree = Tree { hosts: &hosts, width: 16, lost: &RangeSet::new() };
        for rank in 0..hosts.ranks() {
            let path = Vec::from_iter(std::iter::successors(Some(rank), |&it| tree.parent_of(it)));
            assert!(path.len() <= 5 && path.last() == Some(&0), "{path:?}");
            assert!(tree.children_of(rank).len() <= 16 + 1);
        }
    }

    #[test]
    fn survivors_of_any_losses_form_one_narrow_tree_and_keep_their_living_parents() {
        for seed in seeds(40) {
            let mut random = fastrand::Rng::with_seed(seed);
            let table = Vec::from_iter((0..random.u32(1..40)).map(|_| random.u32(..30)));
            let (hosts, width) = (HostMap::from_hosts(&table), random.u32(2..5));
            let levels = hosts.host_count().ilog(width) + 1;
            let mut living = Vec::from_iter(0..hosts.ranks());
            let (mut lost, mut parents) = (RangeSet::new(), vec![None; table.len()]);
            while !living.is_empty() {
                let tree = Tree { hosts: &hosts, width, lost: &lost };
                let mut reached = living.clone();
                reached.retain(|&rank| tree.parent_of(rank).is_none());
                assert!(
                    reached.len() == 1 && (reached[0] == 0 || lost.contains(&0)),
                    "seed {seed}"
                );
                for index in 0..living.len() {
                    let (rank, mut remote) = (reached[index], 0);
                    for child in tree.children_of(rank) {
                        assert_eq!(tree.parent_of(child), Some(rank), "seed {seed}");
                        let before = parents[child as usize].replace(rank);
                        assert!(before.is_none_or(|it| it == rank || lost.contains(&it)));
                        remote += u32::from(hosts.host_of(child) != hosts.host_of(rank));
                        reached.push(child);
                    }
                    assert!(remote <= width * levels, "seed {seed}");
                }
                reached.sort_unstable();
                assert_eq!(reached, living, "seed {seed}");
                let victim = living.remove(random.usize(..living.len()));
                lost.insert(victim..victim + 1);
            }
        }
    }
}
