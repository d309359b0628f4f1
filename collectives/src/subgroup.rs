//! Subgroups of a team, and the hierarchy that divides them by host, package, NUMA node and L3 cache.
//!
//! Each rank computes its own branch of the hierarchy, with no messages. The results agree, because every
//! rank knows the host of every rank, and the ranks of a host know how all of them are bound.

use std::sync::Arc;

use weft_core::{Members, Rank};
use weft_topology::Level;

use crate::Team;
use crate::groups::Groups;
use crate::select::Placement;

/// The levels of a host at which its ranks are divided, from the outermost.
const HOST_LEVELS: &[Level] = &[Level::Package, Level::Numa, Level::L3Cache];

/// Some ranks of a team, including this process, renumbered from 0.
pub struct Subgroup {
    ranks: TeamRanks,
    /// This process's rank.
    pub rank: usize,
    /// How many ranks there are.
    pub size: usize,
    /// How the ranks lie on the machine.
    pub placement: Placement,
    /// Whether these ranks are on one host, and are all of the team's ranks there.
    pub is_whole_host: bool,
    /// The division into groups, if there is one.
    pub hierarchy: Option<Box<Hierarchy>>,
}

/// The team rank of each member of a subgroup.
enum TeamRanks {
    All,
    Listed(Members),
    /// The first rank of each of the team's groups.
    Leaders(Arc<Groups>),
}

/// A subgroup's division into groups: by host, or else at the first level that some of its ranks share but not
/// all. A group's first rank is its leader, and groups are numbered in the order of their leaders. The *ring* is all
/// ranks sorted by group.
pub struct Hierarchy {
    groups: Arc<Groups>,
    /// This process's group, by number.
    pub group: usize,
    /// This process's position in the ring.
    pub position: usize,
    /// The size of the largest group.
    pub greatest_size: usize,
    /// This process's group. The process's rank there is its index.
    pub inner: Subgroup,
    /// The leaders, if this process is one. A rank there is the number of its group.
    pub leaders: Option<Subgroup>,
}

impl Subgroup {
    pub(crate) fn whole(team: &Team) -> Self {
        let (members, locality) = (team.members(), &team.coll_config.locality);
        let subgroup = Self::new(TeamRanks::All, team.rank(), members.len());
        // Processes of different jobs would not agree on where each is bound.
        if spans_jobs(team) {
            return subgroup;
        }
        let groups = Groups::by_host(members, locality.hosts());
        match groups.count() {
            1 if subgroup.size <= 2 => Self { is_whole_host: true, ..subgroup },
            1 => subgroup.on_whole_host(team),
            2 if subgroup.size == 2 => subgroup,
            count if count == members.len() => {
                subgroup.divided(groups, Placement::OnePerHost, |inner| inner)
            }
            _ => subgroup.divided(groups, Placement::Hosts, |inner| inner.on_whole_host(team)),
        }
    }

    /// The ranks of `team` that may share this process's host, in order and with no hierarchy. In a team that
    /// spans jobs those are all its ranks, since their hosts are not known.
    pub fn near(team: &Team) -> Self {
        let (whole, own) = (team.subgroup(), team.rank());
        let ranks = match &whole.hierarchy {
            _ if whole.is_whole_host || spans_jobs(team) => Members::range(0..team.members().len()),
            Some(hierarchy) => hierarchy.groups.ranks_of(hierarchy.group as u32),
            None => Members::range(own..own + 1),
        };
        Self::flat(ranks, own)
    }

    /// The subgroup of these team `ranks`, with no hierarchy.
    pub(crate) fn flat(ranks: Members, own: Rank) -> Self {
        let (rank, size) =
            (ranks.rank_of(own).expect("a subgroup holds this process"), ranks.len());
        Self::new(TeamRanks::Listed(ranks), rank, size)
    }

    fn new(ranks: TeamRanks, rank: u32, size: u32) -> Self {
        let (rank, size, placement) = (rank as usize, size as usize, Placement::Flat);
        Self { ranks, rank, size, placement, is_whole_host: false, hierarchy: None }
    }

    /// The rank in the team of this subgroup's `rank`.
    #[inline(always)]
    pub fn team_rank(&self, rank: usize) -> Rank {
        match self.ranks {
            TeamRanks::All => rank as Rank,
            _ => self.ranks.get(rank as Rank),
        }
    }

    fn on_whole_host(self, team: &Team) -> Self {
        Self { is_whole_host: true, ..self }.within_host(team, HOST_LEVELS)
    }

    /// Divides ranks of one host at the first of `levels` that they do not all share. A rank that is not bound
    /// within a single object of that level is a group by itself.
    fn within_host(mut self, team: &Team, levels: &[Level]) -> Self {
        let locality = &team.coll_config.locality;
        for (depth, &level) in levels.iter().enumerate().filter(|_| locality.knows_locations()) {
            let part_of = |rank| locality.part_of(team.members().get(self.team_rank(rank))?, level);
            let groups = Groups::listed((0..self.size).map(part_of));
            if groups.count() == 1 {
                continue;
            } else if (groups.count() as usize) < self.size {
                let divide = |inner: Self| inner.within_host(team, &levels[depth + 1..]);
                self = self.divided(groups, Placement::HostParts, divide);
            }
            break;
        }
        if locality.is_oversubscribed() {
            self.placement = Placement::Oversubscribed;
        }
        self
    }

    fn divided(
        self,
        groups: Groups,
        placement: Placement,
        divide: impl FnOnce(Self) -> Self,
    ) -> Self {
        let (groups, is_team) = (Arc::new(groups), matches!(self.ranks, TeamRanks::All));
        let (group, index) = groups.locate(self.rank as Rank);
        let ours = groups.ranks_of(group);
        let ours = if is_team { ours } else { ours.iter().map(|it| self.ranks.get(it)).collect() };
        let inner = divide(Self::new(TeamRanks::Listed(ours), index, groups.size(group)));
        let leaders = (index == 0).then(|| {
            let listed = (0..groups.count()).map(|it| self.ranks.get(groups.rank_at(it, 0)));
            let ranks = match is_team {
                true => TeamRanks::Leaders(groups.clone()),
                false => TeamRanks::Listed(listed.collect()),
            };
            let is_across_hosts = matches!(placement, Placement::Hosts | Placement::OnePerHost);
            let placement = if is_across_hosts && groups.count() > 2 {
                Placement::OnePerHost
            } else {
                Placement::Flat
            };
            Self { placement, ..Self::new(ranks, group, groups.count()) }
        });
        let hierarchy = Hierarchy {
            group: group as usize,
            position: (groups.start(group) + index) as usize,
            greatest_size: groups.size_bounds().1 as usize,
            groups,
            inner,
            leaders,
        };
        Self { placement, hierarchy: Some(Box::new(hierarchy)), ..self }
    }
}

fn spans_jobs(team: &Team) -> bool {
    !team.members().highest().is_some_and(|peer| team.coll_config.locality.is_of_this_job(peer))
}

impl TeamRanks {
    fn get(&self, rank: Rank) -> Rank {
        match self {
            Self::All => rank,
            Self::Listed(ranks) => ranks.get(rank).expect("an algorithm stays within its subgroup"),
            Self::Leaders(groups) => groups.rank_at(rank, 0),
        }
    }
}

impl Hierarchy {
    /// How many groups there are.
    pub fn group_count(&self) -> usize {
        self.groups.count() as usize
    }

    /// How many ranks `group` has.
    pub fn group_size(&self, group: usize) -> usize {
        self.groups.size(group as u32) as usize
    }

    /// The position in the ring at which `group` starts. One past the last group, it is the number of ranks.
    pub fn group_start(&self, group: usize) -> usize {
        self.groups.start(group as u32) as usize
    }

    /// The group of `rank`, and its index within that group.
    pub fn locate(&self, rank: usize) -> (usize, usize) {
        let (group, index) = self.groups.locate(rank as Rank);
        (group as usize, index as usize)
    }

    /// The rank at `index` of `group`.
    pub fn rank_at(&self, group: usize, index: usize) -> usize {
        self.groups.rank_at(group as u32, index as u32) as usize
    }

    /// The rank at `position` of the ring.
    pub fn rank_in_ring(&self, position: usize) -> usize {
        self.groups.rank_at_position(position as u32) as usize
    }

    /// Whether the ring is in rank order, so that each group's ranks are consecutive.
    pub fn is_in_rank_order(&self) -> bool {
        self.groups.are_consecutive()
    }
}
