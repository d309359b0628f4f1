//! Groups.

use std::collections::HashSet;

use weft_core::{Members, PROC_NULL, PeerId, Rank, Result, error};

use crate::Session;

/// An ordered set of processes. Cloning one is cheap.
#[derive(Clone, Debug)]
pub struct Group {
    members: Members,
    rank: Option<Rank>,
    session: Option<Session>,
}

/// How alike two groups or communicators are, from the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    /// One communicator, or groups of the same processes in the same order.
    Identical,
    /// Two communicators with identical groups.
    Congruent,
    /// The same processes in another order.
    Similar,
    /// Different processes.
    Unequal,
}

impl Group {
    pub(crate) fn new(members: Members, rank: Option<Rank>, session: Option<Session>) -> Self {
        Self { members, rank, session }
    }

    /// The group of no processes.
    pub fn empty() -> Self {
        Self::new(Members::range(0..0), None, None)
    }

    /// How many processes the group has.
    pub fn size(&self) -> u32 {
        self.members.len()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<Rank> {
        self.rank
    }

    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    pub(crate) fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// The processes that have `ranks`, in that order.
    pub fn include(&self, ranks: &[Rank]) -> Result<Self> {
        self.distinct(ranks)?;
        Ok(self.of(self, ranks.iter().filter_map(|&rank| self.members.get(rank))))
    }

    /// The processes that do not have `ranks`.
    pub fn exclude(&self, ranks: &[Rank]) -> Result<Self> {
        let excluded = self.distinct(ranks)?;
        let kept = (0..).zip(self.members.iter()).filter(|(rank, _)| !excluded.contains(rank));
        Ok(self.of(self, kept.map(|(_, peer)| peer)))
    }

    /// The ranks in `ranges`, each of which is a first, a last and a stride.
    pub fn ranks_in(&self, ranges: &[[i32; 3]]) -> Result<Vec<Rank>> {
        let mut ranks = Vec::new();
        for range in ranges {
            let [first, last, stride] = range.map(i64::from);
            if stride == 0 || (last - first) * stride < 0 {
                return Err(error!(
                    Arg,
                    "the range {range:?} never reaches its end: check its stride"
                ));
            }
            for step in 0..=(last - first) / stride {
                ranks.push((first + step * stride) as Rank);
                self.peer(ranks[ranks.len() - 1])?;
            }
            // Ranges that repeat ranks must not be left to fill memory.
            if ranks.len() > self.size() as usize {
                self.distinct(&ranks)?;
            }
        }
        Ok(ranks)
    }

    /// This group's processes, and then the others of `other`.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.of(other, self.members.iter().chain(other.difference(self).members.iter()))
    }

    /// This group's processes that are in `other`.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let rank_in_other = other.members.index();
        self.of(other, self.members.iter().filter(|&peer| rank_in_other(peer).is_some()))
    }

    /// This group's processes that are not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        let rank_in_other = other.members.index();
        self.of(other, self.members.iter().filter(|&peer| rank_in_other(peer).is_none()))
    }

    /// The rank in `other` of the process that has each of `ranks`. [`PROC_NULL`] stays as it is.
    pub fn translate(&self, ranks: &[Rank], other: &Self) -> Result<Vec<Option<Rank>>> {
        let rank_in_other = other.members.index();
        let translate = |&rank| match rank {
            PROC_NULL => Ok(Some(PROC_NULL)),
            rank => self.peer(rank).map(&rank_in_other),
        };
        ranks.iter().map(translate).collect()
    }

    /// How alike this group and `other` are.
    pub fn compare(&self, other: &Self) -> Similarity {
        if self.members == other.members {
            Similarity::Identical
        } else if self.size() == other.size() && self.difference(other).size() == 0 {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    /// The group of `peers`, which come from this group and from `other`.
    fn of(&self, other: &Self, peers: impl Iterator<Item = PeerId>) -> Self {
        let own = [self, other].into_iter().find_map(|group| group.members.get(group.rank?));
        let members: Members = peers.collect();
        let session = self.session().or(other.session()).cloned();
        Self { rank: own.and_then(|own| members.rank_of(own)), members, session }
    }

    pub(crate) fn peer(&self, rank: Rank) -> Result<PeerId> {
        self.members.get(rank).ok_or_else(|| {
            let (rank, size) = (rank.cast_signed(), self.size());
            error!(Rank, "the group has no rank {rank}: use one below its size, {size}")
        })
    }

    fn distinct(&self, ranks: &[Rank]) -> Result<HashSet<Rank>> {
        let mut seen = HashSet::with_capacity(ranks.len());
        for &rank in ranks {
            self.peer(rank)?;
            if !seen.insert(rank) {
                return Err(error!(Rank, "rank {rank} is named twice: name each once"));
            }
        }
        Ok(seen)
    }
}
