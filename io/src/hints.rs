//! The hints for two-phase I/O, and the choice of aggregators.

use std::collections::HashMap;

/// By default a host has one aggregator for this many of its ranks, rounded up.
const RANKS_PER_AGGREGATOR: usize = 16;

/// What a program may say about its collective accesses.
#[derive(Clone, Copy, Debug)]
pub struct Hints {
    /// Whether two-phase I/O may be used.
    pub collective_buffering: bool,
    /// How many bytes of the file an aggregator serves in one round: `cb_buffer_size`.
    pub buffer_bytes: usize,
    /// How many ranks are aggregators: `cb_nodes`.
    pub aggregators: usize,
}

/// All ranks, in the order in which they become aggregators: the first of each host, then the
/// second of each, and so on.
pub struct Aggregators {
    ranks: Vec<usize>,
    usual_count: usize,
}

impl Hints {
    pub(crate) fn new(aggregators: &Aggregators) -> Self {
        Self {
            collective_buffering: true,
            buffer_bytes: 4 << 20,
            aggregators: aggregators.usual_count,
        }
    }

    pub(crate) fn feasible(self, aggregators: &Aggregators) -> Self {
        Self {
            buffer_bytes: self.buffer_bytes.clamp(1, 256 << 20),
            aggregators: self.aggregators.clamp(1, aggregators.ranks.len()),
            ..self
        }
    }
}

impl Aggregators {
    pub fn among(host_of_each_rank: impl Iterator<Item = u64>) -> Self {
        let mut counts = HashMap::new();
        let place_on = |host| *counts.entry(host).and_modify(|it| *it += 1).or_insert(0_usize);
        let places: Vec<_> = host_of_each_rank.map(place_on).collect();
        let mut ranks: Vec<_> = (0..places.len()).collect();
        ranks.sort_by_key(|&rank| places[rank]);
        let usual_count =
            places.iter().filter(|it| it.is_multiple_of(RANKS_PER_AGGREGATOR)).count();
        Self { ranks, usual_count }
    }

    pub fn first(&self, count: usize) -> &[usize] {
        &self.ranks[..count]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_host_has_an_aggregator_before_any_has_two() {
        let hosts = [[7; 20].as_slice(), &[3; 2], &[7, 9]].concat();
        let aggregators = Aggregators::among(hosts.into_iter());
        assert_eq!(aggregators.first(Hints::new(&aggregators).aggregators), [0, 20, 23, 1]);
    }
}
