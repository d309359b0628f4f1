//! Joining two groups in an intercommunicator, and merging them again.

use weft_collectives::{Coll, Team};
use weft_core::{Error, Members, PeerId, Rank, Result, Tag, error};

use crate::Comm;
use crate::comm::Parts;
use crate::context::Contexts;
use crate::metadata::{Metadata, decode, encode};

/// How one group's leader reaches the other group's.
pub struct Bridge<'a> {
    /// A communicator that has both leaders.
    pub comm: &'a Comm,
    /// The other leader's rank in `comm`.
    pub remote_leader: Rank,
    /// Tells apart calls that run at the same time.
    pub tag: Tag,
}

/// The link between the leaders of two groups: a [`Bridge`] that has been checked.
pub struct Leaders<'a> {
    bridge: Bridge<'a>,
    team: Team,
}

impl<'a> Leaders<'a> {
    fn new(bridge @ Bridge { comm, remote_leader, .. }: Bridge<'a>) -> Result<Self> {
        if remote_leader >= comm.peer_count() {
            let (leader, last) = (remote_leader.cast_signed(), comm.peer_count() - 1);
            return Err(error!(Rank, "the remote leader is {leader}: use a rank from 0 to {last}"));
        }
        Ok(Self { bridge, team: comm.team_on(comm.contexts().leaders()) })
    }

    /// Sends `ours` to the other leader, and returns the bytes that it sends.
    pub async fn swap_bytes(&self, ours: &[u8]) -> Result<Vec<u8>> {
        self.swap(Metadata::of_bytes(ours)).await.map(Metadata::into_bytes)
    }

    async fn swap(&self, ours: Metadata) -> Result<Metadata> {
        let Bridge { comm, remote_leader, tag } = self.bridge;
        let coll = Coll::new(comm.worker(), &self.team, tag);
        ours.swap(&if comm.is_inter() { coll.remote_view() } else { coll }, remote_leader as usize)
            .await
    }
}

impl Comm {
    /// `MPI_Intercomm_create`: joins this group to another, which does the same. Only `leader`
    /// evaluates `bridge`. If that fails, the call fails on every rank of the group.
    pub async fn join<'a>(
        &self,
        leader: Rank,
        bridge: impl FnOnce() -> Result<Bridge<'a>>,
    ) -> Result<Self> {
        self.require_one_group()?;
        if leader >= self.size() {
            let (leader, last) = (leader.cast_signed(), self.size() - 1);
            return Err(error!(Rank, "the local leader is {leader}: use a rank from 0 to {last}"));
        }
        // A rank that fails this call aborts these contexts, since it cannot know those that the leaders choose.
        let of_this_call = self.contexts().made_by_call(self.coming_serial());
        let (mut own_reply, mut leaders) = (None, None);
        if self.rank() == leader {
            own_reply = Some(
                async { self.exchange_groups(leaders.insert(Leaders::new(bridge()?)?)).await }
                    .await,
            );
        }
        let broadcast = Metadata::of_bytes(&own_reply.as_ref().map(encode).unwrap_or_default());
        let broadcast =
            broadcast.bcast(&self.next_coll(), leader as usize).await.map(Metadata::into_bytes);
        // The leader goes on if the broadcast has failed, since the other group must hear of that.
        let reply: Vec<u64> = match own_reply {
            Some(reply) => reply?,
            None => decode::<Result<_>>(&broadcast.clone()?)?.map_err(|error| {
                error.within(format_args!("on the local leader, rank {leader}"))
            })?,
        };
        let [ours, theirs, remote @ ..] = &reply[..] else {
            return self.runtime().connector().connect_groups(self, leader, leaders).await;
        };
        let [ours, theirs] = [*ours, *theirs].map(Contexts::from_word);
        let remote: Members = remote.iter().map(|&peer| peer as PeerId).collect();
        if let Some(rank) = remote.iter().find_map(self.team().members().index()) {
            return Err(overlapping_groups(rank));
        }
        let (remote, goes_first) = (Some(remote), ours < theirs);
        let parts = Parts { remote, goes_first, topology: None, connection: None, ..self.parts() };
        let both = Self::new(self.runtime(), ours.min(theirs), parts);
        broadcast.and(Ok(both.descending_from(&[of_this_call, self.contexts()])))
    }

    /// The leaders' exchange. Returns the contexts that each leader proposes, ours first, and then
    /// the other group's processes. The result is empty if the processes are not all of one job,
    /// and need a handshake.
    async fn exchange_groups(&self, leaders: &Leaders<'_>) -> Result<Vec<u64>> {
        let head = [self.runtime().identity.job, self.spans_jobs().into()];
        let proposal = self.fresh_contexts().to_word();
        let members = self.team().members().iter().map(u64::from);
        let theirs =
            leaders.swap(head.into_iter().chain([proposal]).chain(members).collect()).await?;
        if self.spans_jobs() || [theirs.get(0), theirs.get(1)] != head {
            return Ok(Vec::new());
        }
        Ok([proposal].into_iter().chain(theirs.iter().skip(2)).collect())
    }

    /// `MPI_Intercomm_merge`: one group of the two. If only one group passes `is_high`, that group
    /// comes last.
    pub async fn merge(&self, is_high: bool) -> Result<Self> {
        let remote = self.remote_group()?;
        let (contexts, coll) = (self.next_contexts(), self.next_coll());
        let mut highs = Metadata::from_iter([u64::from(is_high)]);
        if self.rank() == 0 {
            let theirs =
                Metadata::from_iter([u64::from(is_high)]).swap(&coll.remote_view(), 0).await?;
            highs = highs.iter().chain(theirs.iter()).collect();
        }
        let highs = highs.bcast(&coll, 0).await?;
        let are_first = (highs.get(0), !self.goes_first()) < (highs.get(1), self.goes_first());
        let (first, last) = if are_first { (self.group(), remote) } else { (remote, self.group()) };
        let rank = self.rank() + if are_first { 0 } else { first.size() };
        let members = first.members().iter().chain(last.members().iter()).collect();
        Ok(Self::new(self.runtime(), contexts, self.inherit(Parts::of_one_group(members, rank))))
    }
}

/// The error for two groups that are being joined, and both have the local `rank`.
pub fn overlapping_groups(rank: Rank) -> Error {
    let remedy = "join groups that have no process in common";
    error!(Comm, "rank {rank} of the local group is in the remote one too: {remedy}")
}
