//! Making communicators from an existing one. All its ranks call together, unless a call says
//! otherwise.

use smallvec::SmallVec;
use weft_collectives::{Coll, Team};
use weft_core::{Context, Members, Rank, Result, Tag, error};
use weft_topology::Level;

use crate::comm::Parts;
use crate::context::Contexts;
use crate::hooks::CollectiveStep;
use crate::metadata::Metadata;
use crate::{Comm, Group};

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

/// The gathered arguments of a split: `per_rank` words for each rank, the key first and a colour at
/// `color_at`.
struct SplitKeys<'a> {
    words: &'a Metadata,
    per_rank: usize,
    color_at: usize,
}

impl Comm {
    /// The same groups and topology, with new contexts. It takes no message.
    #[must_use]
    pub fn dup(&self) -> Self {
        self.child(self.parts())
    }

    /// A communicator for each colour, in the order of the keys and then of the ranks. Between two
    /// groups, a colour that only one side has gives none.
    pub async fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.split_widely(color.map_or(NO_COLOR, u64::from), key).await
    }

    async fn split_widely(&self, color: u64, key: i64) -> Result<Option<Self>> {
        let mut own_keys = Metadata::from_iter([key.cast_unsigned(), color]);
        let (contexts, coll) = (self.next_contexts(), self.next_coll());
        let sort =
            |words, members| SplitKeys { words, per_rank: 2, color_at: 1 }.sort(members, color);
        let ours = own_keys.allgather(&coll).await?;
        let remote = match self.team().remote() {
            Some(remote) => {
                Some((own_keys.allgather_across(&coll, remote.len() as usize).await?, remote))
            }
            None => None,
        };
        let remote = remote.as_ref().map(|(theirs, remote)| sort(theirs, remote));
        Ok(self.successor(contexts, sort(&ours, self.team().members()), remote))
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
        if self.is_inter() {
            let part = asked.as_ref().map_or(NO_COLOR, part_at);
            return Ok(self.split_widely(part, key).await?.zip(asked));
        }
        let mut own_keys: Metadata =
            [key.cast_unsigned()].into_iter().chain(Level::ALL.iter().map(part_at)).collect();
        let (contexts, coll) = (self.next_contexts(), self.next_coll());
        let words = own_keys.allgather(&coll).await?;
        let group_at = |(color_at, &level)| {
            let all_keys = SplitKeys { words: &words, per_rank: own_keys.len(), color_at };
            (all_keys.sort(self.team().members(), own_keys.get(color_at)), level)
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

    /// A communicator of `group`, for its members. On an intracommunicator, ranks may pass
    /// different groups if those have no process in common.
    pub async fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.ranks_of(group)?;
        if self.is_inter() {
            return self.split(group.rank().map(|_| 0), group.rank().map_or(0, i64::from)).await;
        }
        let made = self.successor(self.next_contexts(), group.members().clone(), None);
        Ok(made.map(|it| it.descending_from(&[self.contexts()])))
    }

    /// As [`create`](Self::create), but only the members call. `tag` tells apart calls that run at
    /// the same time.
    pub async fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        self.require_one_group()?;
        let ranks = self.ranks_of(group)?;
        if group.rank().is_none() {
            return Ok(None);
        }
        let team = self.team_on(self.contexts().subgroups()).only(Members::new(&ranks));
        let proposal = Metadata::from_iter([self.fresh_contexts().to_word()]);
        let agreed = proposal.bcast(&Coll::new(self.worker(), &team, tag), 0).await?;
        let made =
            self.successor(Contexts::from_word(agreed.get(0)), group.members().clone(), None);
        Ok(made.map(|it| it.descending_from(&[self.contexts()])))
    }

    /// A child that all ranks make now, with no message, from `parts` that they agree on.
    pub(crate) fn child(&self, parts: Parts) -> Self {
        Self::new(self.runtime(), self.next_contexts(), self.inherit(parts))
            .descending_from(&[self.contexts()])
    }

    /// Gives the `parts` of a child this communicator's session, and its connection if the child
    /// spans jobs.
    pub(crate) fn inherit(&self, parts: Parts) -> Parts {
        Parts {
            connection: self
                .connection()
                .lock()
                .clone()
                .filter(|_| parts.spans_jobs(self.runtime())),
            session: self.session().cloned(),
            ..parts
        }
    }

    pub(crate) fn next_contexts(&self) -> Contexts {
        self.contexts_made_by(self.next_serial_for(CollectiveStep::Construction))
    }

    /// Contexts that no other call, on any process of any job, comes up with.
    pub fn fresh_contexts(&self) -> Contexts {
        let job = self.contexts().child(self.runtime().identity.job);
        let process = job.child(!u64::from(self.runtime().rank()));
        process.child(self.runtime().next_serial())
    }

    /// The communicator's ranks as a team on another `context`, for exchanges outside the order of
    /// its collectives.
    pub(crate) fn team_on(&self, context: Context) -> Team {
        let Parts { members, rank, remote, .. } = self.parts();
        Team::new(context, (members, rank), remote, self.runtime().coll_config.clone())
    }

    /// The child with these groups. `None` if this process is not among `members`, or `remote` is
    /// empty.
    fn successor(
        &self,
        contexts: Contexts,
        members: Members,
        remote: Option<Members>,
    ) -> Option<Self> {
        let rank = members.rank_of(self.runtime().rank())?;
        let parts = Parts {
            members,
            rank,
            remote,
            goes_first: self.goes_first(),
            topology: None,
            connection: None,
            session: None,
        };
        let is_whole = !parts.remote.as_ref().is_some_and(Members::is_empty);
        is_whole.then(|| Self::new(self.runtime(), contexts, self.inherit(parts)))
    }

    /// The rank of each process of `group` in this communicator. Fails if one is not a member.
    pub fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let rank_of = self.team().members().index();
        let stranger = |rank| {
            error!(Group, "rank {rank} of the group is not in the communicator: pass a subgroup")
        };
        let ranks = group.members().iter().enumerate();
        ranks.map(|(rank, peer)| rank_of(peer).ok_or_else(|| stranger(rank))).collect()
    }
}

impl SplitKeys<'_> {
    /// Those of `members` that have `color`, by key and then by rank.
    fn sort(&self, members: &Members, color: u64) -> Members {
        let word = |rank: Rank, at| self.words.get(rank as usize * self.per_rank + at);
        let alike = |&rank: &Rank| color != NO_COLOR && word(rank, self.color_at) == color;
        let mut ranks: SmallVec<[Rank; 16]> = (0..members.len()).filter(alike).collect();
        ranks.sort_by_key(|&rank| word(rank, 0).cast_signed());
        ranks.into_iter().filter_map(|rank| members.get(rank)).collect()
    }
}
