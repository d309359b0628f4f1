//! Splitting a communicator by colour, by hardware or by process set.

mod pattern;

use smallvec::SmallVec;
use weft_collectives::{Coll, Subgroup};
use weft_core::{Members, Rank, Result};
use weft_topology::Level;

use self::pattern::{Pattern, Point};
use crate::metadata::Metadata;
use crate::summary::summarize;
use crate::{Comm, Group};

/// Up to this many ranks, one allgather is quicker than the search for a pattern.
const MOST_RANKS_TO_GATHER: usize = 64;

/// The colour of a rank that is to be in no communicator.
const NO_COLOR: u64 = u64::MAX;

/// What the processes of each new communicator are to share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// A part of the machine at this level.
    At(Level),
    /// A part at the highest level that the processes do not all share already.
    Unguided,
    /// As [`At`](Self::At), but a process that is not bound inside one part is alone in its communicator.
    AtOrAlone(Level),
    /// Nothing, so all that ask for this are in one communicator. Its level is reported as the
    /// host.
    Cluster,
}

impl Sharing {
    fn level(self) -> Option<Level> {
        match self {
            Self::At(level) | Self::AtOrAlone(level) => Some(level),
            Self::Cluster => Some(Level::Host),
            Self::Unguided => None,
        }
    }
}

impl Comm {
    /// A communicator for each colour, in the order of the keys and then of the ranks. Between two
    /// groups, a colour that only one side has gives none.
    pub async fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let (contexts, coll) = (self.next_contexts(), self.next_coll());
        let (ours, theirs) = self.groups_of(&coll, color.map_or(NO_COLOR, u64::from), key).await?;
        Ok(self.successor(contexts, ours, theirs))
    }

    /// The processes that have `color`, in the local group and in any remote one.
    async fn groups_of(
        &self,
        coll: &Coll<'_>,
        color: u64,
        key: i64,
    ) -> Result<(Members, Option<Members>)> {
        let (members, own) =
            (self.team().members(), Point { color: color.into(), key: key.into() });
        if !self.is_inter()
            && coll.size() > MOST_RANKS_TO_GATHER
            && let Some(pattern) = Pattern::find(coll, own).await?
        {
            let arguments = |rank| (pattern.at(rank).color as u64, pattern.at(rank).key as i64);
            let lattice = pattern.select(members, self.rank()).filter(|_| color != NO_COLOR);
            return Ok((lattice.unwrap_or_else(|| sort(members, color, arguments)), None));
        }
        let mut words = Metadata::from_iter([color, key.cast_unsigned()]);
        let sort = |all: Metadata, members| {
            let word = |rank: Rank, at| all.get(2 * rank as usize + at);
            sort(members, color, |rank| (word(rank, 0), word(rank, 1).cast_signed()))
        };
        let ours = sort(words.allgather(coll).await?, members);
        let Some(remote) = self.team().remote() else { return Ok((ours, None)) };
        Ok((ours, Some(sort(words.allgather_across(coll, remote.len() as usize).await?, remote))))
    }

    /// `MPI_Comm_split_type`: a communicator for each part of the machine, with the level of those
    /// parts. A rank gets none if it is not bound inside one part or asks for `None`. An unguided
    /// split of an intercommunicator gives none either.
    pub async fn split_by(
        &self,
        sharing: Option<Sharing>,
        key: i64,
    ) -> Result<Option<(Self, Level)>> {
        let (asked, spans_jobs) = (sharing.and_then(Sharing::level), self.spans_jobs());
        // A colour for this rank alone. No part of a machine has the number `u16::MAX`.
        let own_color = u64::from(self.rank()) << u16::BITS | u64::from(u16::MAX);
        let part_at = |level| self.runtime().part_at(level, spans_jobs);
        let part_at = |&level: &Level| match sharing {
            None => NO_COLOR,
            Some(_) if asked.is_some_and(|asked| asked != level) => NO_COLOR,
            Some(Sharing::Cluster) => 0,
            Some(Sharing::AtOrAlone(_)) if !self.is_inter() => part_at(level).unwrap_or(own_color),
            Some(_) => part_at(level).unwrap_or(NO_COLOR),
        };
        let (contexts, coll) = (self.next_contexts(), self.next_coll());
        let near = Subgroup::near(self.team());
        // Every part but the cluster lies within a host. A rank that asks for nothing must hear which it is.
        let is_cluster = sharing == Some(Sharing::Cluster);
        if self.is_inter()
            || near.size < coll.size() && summarize(&coll, is_cluster, |a, b| a || b).await?
        {
            let part = asked.as_ref().map_or(NO_COLOR, part_at);
            let (ours, theirs) = self.groups_of(&coll, part, key).await?;
            return Ok(self.successor(contexts, ours, theirs).zip(asked));
        }
        let mut own: Metadata =
            [key.cast_unsigned()].into_iter().chain(Level::ALL.iter().map(part_at)).collect();
        let words = own.allgather(&coll.among(&near)).await?;
        let peer = |rank| self.team().members().get(near.team_rank(rank));
        let members: Members = (0..near.size).filter_map(peer).collect();
        let word = |rank: Rank, at| words.get(rank as usize * own.len() + at);
        let group_at = |(at, &level)| {
            let arguments = |rank| (word(rank, at), word(rank, 0).cast_signed());
            (sort(&members, own.get(at), arguments), level)
        };
        let mut groups = (1..).zip(Level::ALL).map(group_at).filter(|(it, _)| !it.is_empty());
        let found = match sharing {
            Some(Sharing::Unguided) => groups.find(|(members, _)| members.len() < self.size()),
            _ => groups.next(),
        };
        Ok(found
            .and_then(|(members, level)| Some((self.successor(contexts, members, None)?, level))))
    }

    /// Splits by process set: ranks that pass the same `own_set` get one communicator, and `None`
    /// gets none.
    pub async fn split_into(&self, own_set: Option<Group>, key: i64) -> Result<Option<Self>> {
        let first_member = |set: Group| {
            let rank_in_set = set.members().index();
            self.team().members().iter().position(|peer| rank_in_set(peer).is_some())
        };
        self.split(own_set.and_then(first_member).map(|rank| rank as Rank), key).await
    }
}

/// Those of `members` that have `color`, by key and then by rank. `arguments` gives a rank's colour and key.
fn sort(members: &Members, color: u64, arguments: impl Fn(Rank) -> (u64, i64)) -> Members {
    let candidates = if color == NO_COLOR { 0 } else { members.len() };
    let key_if_alike =
        |rank| Some(arguments(rank)).filter(|it| it.0 == color).map(|it| (it.1, rank));
    let mut ranks: SmallVec<[_; 16]> = (0..candidates).filter_map(key_if_alike).collect();
    ranks.sort_unstable();
    ranks.into_iter().filter_map(|(_, rank)| members.get(rank)).collect()
}
