//! A division of ranks into groups, such as their hosts.
//!
//! A regular division is kept as a formula, so neither making it nor asking it costs in proportion to the
//! number of ranks. Groups are numbered in the order of their first ranks, and a group's ranks are indexed in
//! rising order. A rank's *position* is its place when all ranks are sorted by group.

use std::collections::HashMap;
use std::ops::Range;

use weft_core::{Axis, Members, Rank};
use weft_topology::{HostMap, HostPattern};

/// A division of the ranks from 0 on into groups.
#[derive(Debug)]
pub struct Groups {
    ranks: u32,
    count: u32,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// Each group's ranks are consecutive.
    Consecutive(Vec<Run>),
    /// The groups take turns, and get `turn` consecutive ranks each time.
    Cycle { turn: u32 },
    /// The groups have one `size`, and the rank at each position is a lattice, as in a grid that is cut into blocks.
    Lattice { order: Members, size: u32 },
    /// The rank at each position, the position of each rank, and the first position of each group.
    Table { order: Vec<Rank>, positions: Vec<u32>, starts: Vec<u32> },
}

/// Consecutive groups whose sizes repeat every `period` ranks, until the next run.
#[derive(Debug)]
struct Run {
    first_rank: Rank,
    first_group: u32,
    period: u32,
    /// Where the groups of one period start within it.
    offsets: Vec<u32>,
}

impl Groups {
    /// Divides `members`, which are all of this job, by host.
    pub fn by_host(members: &Members, hosts: &HostMap) -> Self {
        let regular = match hosts.pattern() {
            _ if hosts.host_count() == 1 => Some(Self::cycle(members.len(), 1, 1)),
            Some(HostPattern::Blocks) => {
                members.is_monotone().then(|| Self::in_blocks(members, hosts))
            }
            Some(HostPattern::Cycle { ranks_per_turn }) => {
                Self::in_cycle(members, hosts.host_count(), ranks_per_turn)
            }
            None => None,
        };
        let regular = regular.or_else(|| Self::in_lattice(members, hosts));
        regular.unwrap_or_else(|| Self::listed(members.iter().map(|it| Some(hosts.host_of(it)))))
    }

    /// Groups the ranks that have the same part. A rank that has none is a group by itself.
    pub fn listed(part_of_each_rank: impl Iterator<Item = Option<u32>>) -> Self {
        let (mut numbers, mut starts) = (HashMap::new(), Vec::new());
        let group_of = |part: Option<u32>| {
            let next = starts.len();
            let group = part.map_or(next, |part| *numbers.entry(part).or_insert(next));
            starts.resize(next.max(group + 1), 0);
            starts[group] += 1;
            group as u32
        };
        let mut positions: Vec<_> = part_of_each_rank.map(group_of).collect();
        // The sizes become the groups' ends, and each end moves back to the start as its group is filled.
        let mut ranks = 0;
        for size in &mut starts {
            ranks += *size;
            *size = ranks;
        }
        let mut order = vec![0; positions.len()];
        for (rank, position) in positions.iter_mut().enumerate().rev() {
            let start = &mut starts[*position as usize];
            *start -= 1;
            (*position, order[*start as usize]) = (*start, rank as Rank);
        }
        Self { ranks, count: starts.len() as u32, form: Form::Table { order, positions, starts } }
    }

    fn cycle(ranks: u32, groups: u32, turn: u32) -> Self {
        Self { ranks, count: groups.min(ranks.div_ceil(turn)), form: Form::Cycle { turn } }
    }

    fn in_cycle(members: &Members, hosts: u32, turn: u32) -> Option<Self> {
        let (stride, into_turn) = (members.stride()?, members.get(0)? % turn);
        let step = stride.unsigned_abs();
        if step.is_multiple_of(turn) {
            return Some(Self::cycle(members.len(), hosts / gcd(hosts, step / turn), 1));
        }
        let starts_a_turn = if stride > 0 { into_turn } else { turn - 1 - into_turn } < step;
        (turn.is_multiple_of(step) && starts_a_turn)
            .then(|| Self::cycle(members.len(), hosts, turn / step))
    }

    /// Works if each axis of the members can be cut into pieces that either stay on a host or change it.
    fn in_lattice(members: &Members, hosts: &HostMap) -> Option<Self> {
        let (first, highest) = (members.get(0)?, members.highest()?);
        // A host has `turn` consecutive ids, and its turn comes again after `round`.
        let (start, turn, round) = match hosts.pattern()? {
            HostPattern::Cycle { ranks_per_turn: turn } => (0, turn, turn * hosts.host_count()),
            HostPattern::Blocks => {
                let (peers, turn) =
                    Some(hosts.run_of(first)).filter(|it| it.0.contains(&highest))?;
                (peers.start, turn, u32::MAX)
            }
        };
        let (mut within, mut between, mut weight) = (Vec::new(), Vec::new(), 1);
        let (mut reach_in_turn, mut reach_in_round) = ((first - start) % turn, 0);
        for axis in members.axes()? {
            let (mut left, mut stride) = (axis.places(), u32::try_from(axis.stride()).ok()?);
            while left > 1 {
                let (unit, limit, reach) = match stride {
                    _ if stride < turn => (1, turn, &mut reach_in_turn),
                    _ if stride < round => (turn, round, &mut reach_in_round),
                    _ => (round, u32::MAX, &mut 0),
                };
                let places = left.min(limit.div_ceil(stride));
                *reach += (places - 1) * stride;
                if *reach >= limit || !stride.is_multiple_of(unit) || !left.is_multiple_of(places) {
                    return None;
                }
                let side = if (turn..round).contains(&stride) { &mut between } else { &mut within };
                side.push(Axis::new(places, weight));
                (left, weight) = (left / places, weight * places.cast_signed());
                stride = stride.saturating_mul(places);
            }
        }
        let (ranks, size) = (members.len(), within.iter().map(|it| it.places()).product());
        let order = Members::lattice(0, &[within, between].concat());
        Some(Self { ranks, count: ranks / size, form: Form::Lattice { order, size } })
    }

    /// Within a run of equal hosts, the groups repeat as soon as the members have moved on by whole hosts.
    fn in_blocks(members: &Members, hosts: &HostMap) -> Self {
        let peer = |rank| members.get(rank).expect("the rank is below the length");
        let outermost = members.axes().and_then(|axes| axes.last().copied());
        let (mut runs, mut rank, mut count) = (Vec::new(), 0, 0);
        while rank < members.len() {
            let (peers, per_host) = hosts.run_of(peer(rank));
            let end = first_where(rank..members.len(), |it| !peers.contains(&peer(it)));
            let host = |rank| (peer(rank) - peers.start) / per_host;
            let next_group = |rank: Rank| {
                first_where(rank..end.min(rank.saturating_add(per_host)), |it| {
                    host(it) != host(rank)
                })
            };
            let period = outermost.map_or(u32::MAX, |axis| {
                let steps = per_host / gcd(per_host, axis.stride().unsigned_abs());
                steps.saturating_mul(members.len() / axis.places())
            });
            // The members may start in the middle of a host, so the first group is a run of its own.
            let second = next_group(rank);
            for ranks in [rank..second, second..end].into_iter().filter(|it| !it.is_empty()) {
                let (first_rank, period) = (ranks.start, period.min(ranks.len() as u32));
                let period = if first_rank == rank { second - rank } else { period };
                let next = |&it: &Rank| Some(next_group(it)).filter(|it| it - first_rank < period);
                let offsets =
                    std::iter::successors(Some(first_rank), next).map(|it| it - first_rank);
                let run =
                    Run { first_rank, first_group: count, period, offsets: offsets.collect() };
                count = run.group_of(ranks.end - 1) + 1;
                runs.push(run);
            }
            rank = end;
        }
        Self { ranks: members.len(), count, form: Form::Consecutive(runs) }
    }

    /// How many groups there are.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// How many ranks `group` has.
    pub fn size(&self, group: u32) -> u32 {
        self.start(group + 1) - self.start(group)
    }

    /// The sizes of the smallest group and of the largest.
    pub fn size_bounds(&self) -> (u32, u32) {
        let widen = |(least, most): (u32, u32), group| {
            (least.min(self.size(group)), most.max(self.size(group)))
        };
        let last = widen((u32::MAX, 0), self.count - 1);
        match &self.form {
            Form::Consecutive(runs) => {
                // The last group of a run may be cut short.
                let samples = |run: &Run| {
                    run.first_group.saturating_sub(1)..run.first_group + run.offsets.len() as u32
                };
                runs.iter().flat_map(samples).fold(last, widen)
            }
            Form::Cycle { .. } | Form::Lattice { .. } => widen(last, 0),
            Form::Table { .. } => (0..self.count).fold(last, widen),
        }
    }

    /// The position of the first rank of `group`. One past the last group, it is the number of ranks.
    pub fn start(&self, group: u32) -> u32 {
        match &self.form {
            _ if group == self.count => self.ranks,
            Form::Consecutive(runs) => {
                runs[runs.partition_point(|run| run.first_group <= group) - 1].start(group)
            }
            Form::Cycle { turn } => {
                let (round, before) = (self.count * turn, group * turn);
                self.ranks / round * before + before.min(self.ranks % round)
            }
            Form::Lattice { size, .. } => group * size,
            Form::Table { starts, .. } => starts[group as usize],
        }
    }

    /// The group of `rank`, and its index there.
    pub fn locate(&self, rank: Rank) -> (u32, u32) {
        match &self.form {
            Form::Consecutive(runs) => {
                let run = &runs[runs.partition_point(|run| run.first_rank <= rank) - 1];
                let group = run.group_of(rank);
                (group, rank - run.start(group))
            }
            Form::Cycle { turn } => {
                (rank / turn % self.count, rank / turn / self.count * turn + rank % turn)
            }
            Form::Lattice { order, size } => {
                let position = order.rank_of(rank).expect("every rank has a position");
                (position / size, position % size)
            }
            Form::Table { positions, .. } => self.locate_position(positions[rank as usize]),
        }
    }

    fn locate_position(&self, position: u32) -> (u32, u32) {
        let group = first_where(0..self.count, |group| self.start(group) > position) - 1;
        (group, position - self.start(group))
    }

    /// The rank at `index` of `group`.
    pub fn rank_at(&self, group: u32, index: u32) -> Rank {
        match &self.form {
            Form::Cycle { turn } => (index / turn * self.count + group) * turn + index % turn,
            _ => self.rank_at_position(self.start(group) + index),
        }
    }

    /// The rank at `position`.
    pub fn rank_at_position(&self, position: u32) -> Rank {
        match &self.form {
            Form::Consecutive(_) => position,
            Form::Cycle { .. } => {
                let (group, index) = self.locate_position(position);
                self.rank_at(group, index)
            }
            Form::Lattice { order, .. } => order.get(position).expect("every position has a rank"),
            Form::Table { order, .. } => order[position as usize],
        }
    }

    /// Whether each rank is at its own position, so that each group's ranks are consecutive.
    pub fn are_consecutive(&self) -> bool {
        match &self.form {
            Form::Consecutive(_) => true,
            Form::Cycle { turn } => self.count == 1 || self.ranks <= self.count * turn,
            Form::Lattice { order, .. } => order.stride().is_some(),
            Form::Table { order, .. } => order.is_sorted(),
        }
    }

    /// The rank at each position, if a lattice describes that.
    pub fn as_lattice(&self) -> Option<Members> {
        match self.form {
            Form::Consecutive(_) => Some(Members::range(0..self.ranks)),
            Form::Cycle { turn } => {
                let round = turn * self.count;
                let axes = [(turn, 1), (self.ranks / round, round), (self.count, turn)];
                let axis = |(places, stride): (_, u32)| Axis::new(places, stride.cast_signed());
                self.ranks.is_multiple_of(round).then(|| Members::lattice(0, &axes.map(axis)))
            }
            Form::Lattice { ref order, .. } => Some(order.clone()),
            Form::Table { .. } => None,
        }
    }

    /// The ranks of `group`.
    pub fn ranks_of(&self, group: u32) -> Members {
        match self.form {
            Form::Consecutive(_) => Members::range(self.start(group)..self.start(group + 1)),
            _ => (0..self.size(group)).map(|index| self.rank_at(group, index)).collect(),
        }
    }
}

impl Run {
    fn group_of(&self, rank: Rank) -> u32 {
        let (periods, offset) =
            ((rank - self.first_rank) / self.period, (rank - self.first_rank) % self.period);
        let within = self.offsets.partition_point(|&start| start <= offset) - 1;
        self.first_group + periods * self.offsets.len() as u32 + within as u32
    }

    fn start(&self, group: u32) -> Rank {
        let (index, per_period) = (group - self.first_group, self.offsets.len() as u32);
        self.first_rank
            + index / per_period * self.period
            + self.offsets[(index % per_period) as usize]
    }
}

/// The first of `numbers` for which `holds` is true, or their end. It must hold for all after that one.
fn first_where(Range { mut start, mut end }: Range<u32>, holds: impl Fn(u32) -> bool) -> u32 {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { end = middle } else { start = middle + 1 }
    }
    start
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares every answer with that of a plain list of lists.
    fn check(members: &Members, hosts: &HostMap) -> Groups {
        let mut lists: Vec<(u32, Vec<Rank>)> = Vec::new();
        for (rank, host) in (0..).zip(members.iter().map(|peer| hosts.host_of(peer))) {
            match lists.iter_mut().find(|it| it.0 == host) {
                Some((_, ranks)) => ranks.push(rank),
                None => lists.push((host, vec![rank])),
            }
        }
        let (groups, mut position) = (Groups::by_host(members, hosts), 0);
        assert_eq!(groups.count() as usize, lists.len(), "{members:?} on {hosts:?}");
        for (group, (_, ranks)) in (0..).zip(&lists) {
            assert_eq!(groups.ranks_of(group), Members::new(ranks), "{members:?} on {hosts:?}");
            for (index, &rank) in (0..).zip(ranks) {
                assert_eq!(groups.locate(rank), (group, index));
                assert_eq!(
                    [groups.rank_at(group, index), groups.rank_at_position(position)],
                    [rank; 2]
                );
                position += 1;
            }
        }
        let sizes = || lists.iter().map(|it| it.1.len() as u32);
        assert_eq!(groups.size_bounds(), (sizes().min().unwrap(), sizes().max().unwrap()));
        assert_eq!(groups.are_consecutive(), lists.iter().flat_map(|it| &it.1).is_sorted());
        groups
    }

    #[test]
    fn formulas_agree_with_lists() {
        let regular =
            ["(0,99,8)", "(0,3,6),(3,1,1),(4,9,10),(13,9,4)", "(0,7,1)", "(0,6,1)", "(0,1,1)"];
        let others = ["(0,5,4)", "(0,4,1),(0,2,1)", "(2,2,3),(0,2,5)", "(5,9,9),(0,5,7)"];
        for mapping in regular.iter().chain(&others) {
            let map = HostMap::from_mapping(&format!("(vector,{mapping})"), 115).unwrap();
            let listed = HostMap::from_hosts(&Vec::from_iter((0..115).map(|it| map.host_of(it))));
            for (hosts, first) in [(&map, 0_u32), (&map, 3), (&listed, 0), (&listed, 14)] {
                for step in 1..=13_u32 {
                    let (len, stride) = ((115 - first).div_ceil(step), step.cast_signed());
                    for (first, stride) in [(first, stride), (114 - first, -stride)] {
                        let groups =
                            check(&Members::lattice(first, &[Axis::new(len, stride)]), hosts);
                        assert!(
                            !regular.contains(mapping)
                                || !matches!(groups.form, Form::Table { .. })
                        );
                        check(&Members::lattice(first, &[Axis::new(2, stride)]), hosts);
                    }
                    let rows = Axis::new(100 / (step + 2), stride + 2);
                    check(&Members::lattice(first, &[Axis::new(step, 1), rows]), hosts);
                    check(&Members::lattice(first, &[rows, Axis::new(step, 1)]), hosts);
                    check(
                        &(first..115).filter(|it| it * it % 13 < step).chain([0]).skip(1).collect(),
                        hosts,
                    );
                }
            }
        }
    }

    #[test]
    fn the_blocks_of_a_grid_and_its_planes_need_no_table() {
        for mapping in
            ["(0,20,6)", "(0,10,12)", "(0,4,1)", "(0,5,2)", "(0,1,7),(1,19,6)", "(0,3,5)"]
        {
            let hosts = HostMap::from_mapping(&format!("(vector,{mapping})"), 120).unwrap();
            let digits = [(2, 1), (3, 2), (2, 6), (5, 12), (2, 60)].map(|it| Axis::new(it.0, it.1));
            // Each number picks some of the digits, in some order.
            for mut number in 0..6_usize.pow(4) {
                let (mut left, mut axes) = (digits.to_vec(), Vec::new());
                while number % 6 < left.len() {
                    axes.push(left.remove(number % 6));
                    number /= 6;
                }
                let first = left.iter().map(|it| it.stride().cast_unsigned()).sum();
                let groups = check(&Members::lattice(first, &axes), &hosts);
                let is_aligned = ["(0,20,6)", "(0,10,12)"].contains(&mapping);
                assert!(!is_aligned || !matches!(groups.form, Form::Table { .. }), "{axes:?}");
            }
        }
    }

    #[test]
    fn a_billion_strided_ranks_are_a_few_numbers() {
        let members = Members::lattice(5, &[Axis::new(1_000_000_000, 3)]);
        let groups = Groups::by_host(&members, &HostMap::blocks(3_000_000_005, 128));
        assert!(
            matches!(&groups.form, Form::Consecutive(runs) if runs.len() == 2 && runs[1].offsets.len() == 3)
        );
        assert_eq!((groups.count(), groups.size_bounds()), (3_000_000_002 / 128 + 1, (1, 43)));
    }
}
