//! The groups that the ranks of a host form, level by level, for collectives through shared memory.
//!
//! The lowest groups share a last-level cache. Higher levels follow NUMA nodes and packages, but only as far as
//! is needed to keep each group's children few, since every level costs a cache line's trip. Ranks are named by
//! their *position* in an order in which every group is consecutive.

use std::ops::Range;

use weft_topology::Level;

/// The most children of a group. One rank reads a flag of each, and those loads overlap.
const MOST_CHILDREN: usize = 16;
/// So few ranks are one group, wherever they are.
const MOST_UNDIVIDED: usize = 4;
/// How many ranks accumulate a slice in turn, where each step costs a turn on a CPU.
const GROUP_IF_OVERSUBSCRIBED: usize = 8;
const HOST_LEVELS: [Level; 3] = [Level::Package, Level::Numa, Level::L3Cache];

/// This rank's view of the groups.
pub struct Levels {
    /// The rank at each position.
    order: Vec<u32>,
    /// The position of each rank.
    positions: Vec<u32>,
    /// For each level from the lowest, the first position of each child of this rank's group, and then its end.
    children: Vec<Vec<u32>>,
    /// Whether the ranks take turns on too few CPUs. They are then one group.
    pub is_oversubscribed: bool,
    /// The fewest ranks that any group of the lowest level has.
    pub narrowest: usize,
    /// The most.
    pub widest: usize,
    /// Smaller groups, if the ranks are oversubscribed.
    divided: Option<Box<Self>>,
}

/// This rank's group at some level.
#[derive(Clone, Copy)]
pub struct Group<'a>(&'a [u32]);

impl Levels {
    /// `part_of` gives the part of the host that a rank is bound inside, at a level.
    pub fn new(
        (own, ranks): (usize, usize),
        is_oversubscribed: bool,
        part_of: impl Fn(usize, Level) -> Option<u32>,
    ) -> Self {
        if !is_oversubscribed {
            return Self::of((own, ranks), ranks <= MOST_UNDIVIDED, part_of);
        }
        let groups = ranks.div_ceil(GROUP_IF_OVERSUBSCRIBED);
        let divided = Self::of((own, ranks), false, |rank, _| Some((rank * groups / ranks) as u32));
        let flat = Self::of((own, ranks), true, part_of);
        Self { is_oversubscribed, divided: Some(Box::new(divided)), ..flat }
    }

    fn of(
        (own, ranks): (usize, usize),
        is_flat: bool,
        part_of: impl Fn(usize, Level) -> Option<u32>,
    ) -> Self {
        let place = |rank| HOST_LEVELS.map(|level| part_of(rank, level).filter(|_| !is_flat));
        let mut places = Vec::from_iter((0..ranks).map(|rank| (place(rank), rank as u32)));
        places.sort_unstable();
        let mut positions = vec![0; ranks];
        (0..).zip(&places).for_each(|(position, it)| positions[it.1 as usize] = position);

        // Each pass joins the groups that agree in the first `depth` parts.
        let (mut starts, mut children) = (Vec::from_iter(0..ranks as u32), Vec::new());
        let (mut depth, mut narrowest, mut widest) = (HOST_LEVELS.len(), ranks, 1);
        while starts.len() > 1 {
            let joins_all = is_flat || !children.is_empty() && starts.len() <= MOST_CHILDREN;
            let parts =
                |start: &u32| &places[*start as usize].0[..if joins_all { 0 } else { depth }];
            let divide = |alike: &'_ [u32]| -> Vec<Vec<u32>> {
                let groups = if is_flat { 1 } else { alike.len().div_ceil(MOST_CHILDREN) };
                alike.chunks(alike.len().div_ceil(groups)).map(<[u32]>::to_vec).collect()
            };
            let groups =
                Vec::from_iter(starts.chunk_by(|a, b| parts(a) == parts(b)).flat_map(divide));
            if groups.len() < starts.len() {
                for group in groups.iter().filter(|_| children.is_empty()) {
                    (narrowest, widest) = (narrowest.min(group.len()), widest.max(group.len()));
                }
                let ours = groups.partition_point(|group| group[0] <= positions[own]) - 1;
                let end = groups.get(ours + 1).map_or(ranks as u32, |next| next[0]);
                children.push(groups[ours].iter().copied().chain([end]).collect());
                starts = groups.iter().map(|group| group[0]).collect();
            }
            depth = depth.saturating_sub(1);
        }
        let order = places.into_iter().map(|it| it.1).collect();
        Self {
            order,
            positions,
            children,
            is_oversubscribed: false,
            narrowest,
            widest,
            divided: None,
        }
    }

    /// The levels of a reduction that accumulates, which takes a step for each rank of a lowest group.
    #[inline]
    pub fn for_accumulating(&self) -> &Self {
        self.divided.as_deref().unwrap_or(self)
    }

    /// This rank's group at the lowest level.
    #[inline]
    pub fn lowest(&self) -> Group<'_> {
        Group(&self.children[0])
    }

    /// How many levels there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.children.len()
    }

    /// This rank's groups, from the lowest. The last has all ranks.
    #[inline]
    pub fn groups(&self) -> impl DoubleEndedIterator<Item = Group<'_>> + ExactSizeIterator {
        self.children.iter().map(|it| Group(it))
    }

    #[inline]
    pub fn rank_at(&self, position: usize) -> usize {
        self.order[position] as usize
    }

    #[inline]
    pub fn position_of(&self, rank: usize) -> usize {
        self.positions[rank] as usize
    }
}

impl Group<'_> {
    /// The positions of its ranks.
    #[inline]
    pub fn positions(self) -> Range<usize> {
        self.0[0] as usize..self.0[self.child_count()] as usize
    }

    #[inline]
    pub fn child_count(self) -> usize {
        self.0.len() - 1
    }

    /// The positions of a child: a group of the level below, or at the lowest level, one rank.
    #[inline]
    pub fn child(self, index: usize) -> Range<usize> {
        self.0[index] as usize..self.0[index + 1] as usize
    }

    /// The index of the child that has `position`, if any has.
    #[inline]
    pub fn child_with(self, position: usize) -> Option<usize> {
        let index = || self.0.partition_point(|&start| start as usize <= position) - 1;
        self.positions().contains(&position).then(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the groups of the last rank, where each part of a level has so many cores.
    fn sizes(ranks: usize, cores: [usize; 3], core_of: impl Fn(usize) -> usize) -> Vec<usize> {
        let part_of = |rank, level| {
            let cores = cores[HOST_LEVELS.iter().position(|it| *it == level).unwrap()];
            Some((core_of(rank) / cores) as u32)
        };
        let levels = Levels::new((ranks - 1, ranks), false, part_of);
        levels.groups().map(|group| group.positions().len()).collect()
    }

    #[test]
    fn levels_follow_the_machine_as_far_as_groups_would_be_too_wide() {
        assert_eq!(sizes(128, [64, 16, 8], |rank| rank), [8, 128]);
        assert_eq!(sizes(128, [64, 16, 8], |rank| rank % 2 * 64 + rank / 2), [8, 128]);
        assert_eq!(sizes(256, [128, 32, 8], |rank| rank), [8, 32, 256]);
        assert_eq!(sizes(112, [56, 56, 56], |rank| rank), [14, 112]);
        assert_eq!(sizes(16, [64, 16, 8], |rank| rank * 8), [2, 16]);
        assert_eq!(sizes(4, [2, 2, 2], |rank| rank), [4]);
        assert_eq!(sizes(1000, [1000; 3], |rank| rank), [8, 232, 1000]);
    }
}
