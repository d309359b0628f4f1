//! Subgroups of a team, and the hierarchy that divides them by host, package, NUMA node and L3 cache.
//!
//! Each rank computes its own branch of the hierarchy, with no messages. The results agree, because every
//! rank knows the host of every rank, and the ranks of a host know how all of them are bound.

use std::collections::HashMap;

use weft_core::Rank;
use weft_topology::{Level, Locality};

use crate::Team;
use crate::select::Placement;

/// The levels of the machine at which a team is divided, from the outermost.
const LEVELS: &[Level] = &[Level::Host, Level::Package, Level::Numa, Level::L3Cache];

/// Some ranks of a team, including this process, renumbered from 0.
pub struct Subgroup {
    /// The team rank of each member. `None` if the subgroup is the whole team.
    ranks: Option<Vec<Rank>>,
    pub rank: usize,
    pub size: usize,
    pub placement: Placement,
    pub hierarchy: Option<Box<Hierarchy>>,
}

/// A subgroup's division into groups, at the first level that some of its ranks share but not all. A group's
/// first rank is its leader, and groups are numbered in the order of their leaders.
pub struct Hierarchy {
    /// The group of each rank.
    pub group_of: Vec<u32>,
    /// The ranks sorted by group. `position` is this process's index in that order.
    pub order: Vec<u32>,
    pub position: usize,
    /// This process's group.
    pub inner: Subgroup,
    /// The subgroup of the leaders, if this process is a leader.
    pub leaders: Option<Subgroup>,
}

impl Subgroup {
    pub fn whole(team: &Team) -> Self {
        let (rank, size) = (team.rank() as usize, team.members().len() as usize);
        let subgroup =
            Self { ranks: None, rank, size, placement: Placement::Flat, hierarchy: None };
        // Processes of different jobs would not agree on where each is bound.
        let spans_jobs =
            || !team.members().iter().all(|it| team.coll_config.locality.is_of_this_job(it));
        if size <= 2 || spans_jobs() { subgroup } else { subgroup.divided(team, LEVELS) }
    }

    pub fn flat(ranks: Vec<Rank>, own: Rank) -> Self {
        let rank =
            ranks.iter().position(|&rank| rank == own).expect("a subgroup holds this process");
        Self {
            rank,
            size: ranks.len(),
            ranks: Some(ranks),
            placement: Placement::Flat,
            hierarchy: None,
        }
    }

    #[inline(always)]
    pub fn team_rank(&self, rank: usize) -> Rank {
        self.ranks.as_ref().map_or(rank as Rank, |ranks| ranks[rank])
    }

    fn divided(mut self, team: &Team, levels: &[Level]) -> Self {
        let locality = &team.coll_config.locality;
        let mut is_on_one_host = levels.first() != Some(&Level::Host);
        for (depth, &level) in levels.iter().enumerate() {
            if is_on_one_host && !locality.knows_locations() {
                break;
            }
            let (group_of, leaders) = self.group(team, locality, level);
            if leaders.len() == 1 {
                is_on_one_host = true;
                continue;
            } else if leaders.len() < self.size {
                let ours = (0..self.size).filter(|&rank| group_of[rank] == group_of[self.rank]);
                let inner =
                    Self::flat(ours.map(|rank| self.team_rank(rank)).collect(), team.rank());
                let inner = inner.divided(team, &levels[depth + 1..]);
                let leaders = (inner.rank == 0).then(|| Self::flat(leaders, team.rank()));
                self.hierarchy =
                    Some(Box::new(Hierarchy::new(self.rank, group_of, inner, leaders)));
                self.placement =
                    if is_on_one_host { Placement::HostParts } else { Placement::Hosts };
            }
            break;
        }
        if is_on_one_host && locality.is_oversubscribed() {
            self.placement = Placement::Oversubscribed;
        }
        self
    }

    /// Returns the group of each rank at `level`, and the team rank of each group's leader. A rank that is
    /// not bound within a single object of that level is a group by itself.
    fn group(&self, team: &Team, locality: &Locality, level: Level) -> (Vec<u32>, Vec<Rank>) {
        let (mut groups, mut leaders) = (HashMap::new(), Vec::new());
        let group_of = |rank| {
            let rank = self.team_rank(rank);
            let part = team.members().get(rank).and_then(|peer| locality.part_of(peer, level));
            let next = leaders.len() as u32;
            let group = part.map_or(next, |part| *groups.entry(part).or_insert(next));
            if group == next {
                leaders.push(rank);
            }
            group
        };
        ((0..self.size).map(group_of).collect(), leaders)
    }
}

impl Hierarchy {
    fn new(rank: usize, group_of: Vec<u32>, inner: Subgroup, leaders: Option<Subgroup>) -> Self {
        let mut order: Vec<_> = (0..group_of.len() as u32).collect();
        order.sort_by_key(|&rank| group_of[rank as usize]);
        let position =
            order.partition_point(|&it| group_of[it as usize] < group_of[rank]) + inner.rank;
        Self { group_of, order, position, inner, leaders }
    }

    /// The group of `rank`, and its rank within that group.
    pub fn locate(&self, rank: usize) -> (usize, usize) {
        let group = self.group_of[rank];
        (group as usize, self.group_of[..rank].iter().filter(|&&other| other == group).count())
    }
}
