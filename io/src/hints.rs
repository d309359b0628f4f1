//! The hints for two-phase I/O, and the choice of aggregators.

use serde::{Deserialize, Serialize};
use weft_collectives::{Subgroup, Team};

use crate::Striping;

/// By default a host has one aggregator for this many of its ranks, rounded up.
const RANKS_PER_AGGREGATOR: usize = 16;
const MOST_BUFFER_BYTES: usize = 256 << 20;

/// What a program may say about its collective accesses.
#[derive(Clone, Copy, Debug)]
pub struct Hints {
    /// Whether two-phase I/O may be used.
    pub collective_buffering: bool,
    /// How many bytes of the file an aggregator serves in one round: `cb_buffer_size`.
    pub buffer_bytes: usize,
    /// How many ranks are aggregators: `cb_nodes`.
    pub aggregators: usize,
    /// The file's stripes, as its file system tells them, or else as the program has.
    pub striping: Striping,
}

/// What the choice of aggregators needs to know of a file's ranks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Aggregators {
    ranks: usize,
    hosts: usize,
    usual_count: usize,
}

impl Hints {
    pub(crate) fn new(aggregators: &Aggregators) -> Self {
        Self {
            collective_buffering: true,
            buffer_bytes: 4 << 20,
            aggregators: aggregators.usual_count,
            striping: Striping::default(),
        }
    }

    pub(crate) fn feasible(self, aggregators: &Aggregators) -> Self {
        Self {
            buffer_bytes: self.buffer_bytes.clamp(1, MOST_BUFFER_BYTES),
            striping: Striping {
                unit_bytes: self.striping.unit_bytes.min(MOST_BUFFER_BYTES),
                ..self.striping
            },
            aggregators: self.aggregators.clamp(1, aggregators.ranks),
            ..self
        }
    }
}

impl Aggregators {
    /// This rank's share of the counts.
    pub fn of_rank(team: &Team) -> Self {
        Self::at_index_on_host(Subgroup::near(team).rank)
    }

    fn at_index_on_host(index: usize) -> Self {
        let usual_count = index.is_multiple_of(RANKS_PER_AGGREGATOR).into();
        Self { ranks: 1, hosts: (index == 0).into(), usual_count }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            ranks: self.ranks + other.ranks,
            hosts: self.hosts + other.hosts,
            usual_count: self.usual_count + other.usual_count,
        }
    }

    /// The rank of aggregator number `index` of `count`.
    pub fn rank(&self, all: &Subgroup, index: usize, count: usize) -> usize {
        let position = self.position(index, count);
        all.hierarchy.as_ref().map_or(position, |it| it.rank_in_ring(position))
    }

    /// The aggregators are evenly spaced among the ranks sorted by host. Their numbers go round the hosts, so
    /// that a short access is spread over the hosts too.
    fn position(&self, index: usize, count: usize) -> usize {
        let (round, host) = (index / self.hosts, index % self.hosts);
        let hosts = self.hosts.min(count);
        let place = host * (count / hosts) + host.min(count % hosts) + round;
        place * self.ranks / count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_hosts(sizes: &[usize]) -> Aggregators {
        let indices = sizes.iter().flat_map(|&size| 0..size);
        indices.map(Aggregators::at_index_on_host).reduce(Aggregators::merge).unwrap()
    }

    #[test]
    fn every_host_has_an_aggregator_before_any_has_two() {
        let aggregators = on_hosts(&[20; 3]);
        let count = Hints::new(&aggregators).aggregators;
        assert!((0..count).map(|it| aggregators.position(it, count)).eq([0, 20, 40, 10, 30, 50]));
    }

    #[test]
    fn no_rank_is_two_aggregators() {
        let aggregators = on_hosts(&[20, 2, 1, 7]);
        for count in 1..=30 {
            let mut positions =
                Vec::from_iter((0..count).map(|it| aggregators.position(it, count)));
            positions.sort_unstable();
            assert!(positions.is_sorted_by(|a, b| a < b) && positions[count - 1] < 30);
        }
    }
}
