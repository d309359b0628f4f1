//! Making communicators from an existing one. All its ranks call together, unless a call says
//! otherwise.

use weft_collectives::{Coll, Team};
use weft_core::{Context, Members, Rank, Result, Tag, error};

use crate::comm::Parts;
use crate::context::Contexts;
use crate::hooks::CollectiveStep;
use crate::metadata::Metadata;
use crate::{Comm, Group};

impl Comm {
    /// The same groups and topology, with new contexts. It takes no message.
    #[must_use]
    pub fn dup(&self) -> Self {
        self.child(self.parts())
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
    pub(crate) fn successor(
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
