//! The hierarchy: a team's ranks, divided by the parts of the machine that they share.
//!
//! Every rank works its own branch out alone, from what it knows of the placement. All know the
//! hosts, and the ranks of a host know the same about its inside, so they agree.

use std::collections::HashMap;

use weft_core::Rank;
use weft_topology::{Level, Locality};

use crate::Team;
use crate::select::Placement;

/// The levels that are worth a step of their own.
const LEVELS: &[Level] = &[Level::Host, Level::Package, Level::Numa, Level::L3Cache];

/// Some ranks of a team, this process's among them, numbered from 0.
pub struct Subgroup {
    /// The rank in the team of each, unless they are the whole team.
    ranks: Option<Vec<Rank>>,
    pub rank: usize,
    pub size: usize,
    pub placement: Placement,
    pub hierarchy: Option<Box<Hierarchy>>,
}

/// A circle's division into groups, at the first level that joins some of its ranks but not all.
/// Groups are numbered in the order of their first ranks, which lead them.
pub struct Hierarchy {
    /// The group of each rank.
    pub group_of: Vec<u32>,
    /// The ranks, group by group, and this process's place among them.
    pub order: Vec<u32>,
    pub position: usize,
    /// This process's group.
    pub inner: Subgroup,
    /// The leaders, if this process is one.
    pub leaders: Option<Subgroup>,
}

impl Subgroup {
    pub fn whole(team: &Team) -> Self {
        let (rank, size) = (team.rank() as usize, team.members().len() as usize);
        let subgroup =
            Self { ranks: None, rank, size, placement: Placement::Flat, hierarchy: None };
        // Processes of several jobs would not agree on their places.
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
            if is_on_one_host && !locality.knows_places() {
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

    /// The group of each rank, and the team rank of each group's first. A rank that is not bound
    /// inside one part is a group by itself.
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

    /// The group of `rank`, and its rank within that.
    pub fn locate(&self, rank: usize) -> (usize, usize) {
        let group = self.group_of[rank];
        (group as usize, self.group_of[..rank].iter().filter(|&&other| other == group).count())
    }
}
