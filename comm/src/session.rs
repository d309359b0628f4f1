//! Sessions, and the communicators that are made from a group with no parent.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_collectives::Coll;
use weft_core::{Members, PeerId, Rank, Request, Result, error};

use crate::comm::Parts;
use crate::context::{Contexts, hash};
use crate::metadata::Metadata;
use crate::{Bridge, Comm, Group, Runtime, SendBuffer};

/// What the groups and communicators of one user of the runtime share. A clone is the same session.
#[derive(Clone, Default)]
pub struct Session {
    pub(crate) send_buffer: Arc<SendBuffer>,
    /// Sends that the program has let go of, and whose buffers are its own again at the end.
    freed_sends: Arc<Mutex<Vec<Request>>>,
}

/// A set of processes that has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessSet {
    /// Those of this job.
    World,
    /// This one.
    Alone,
}

impl Session {
    /// The buffer of those of its communicators that have none of their own.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    /// As [`Runtime::detach`], for a request on one of its communicators.
    pub fn detach(&self, runtime: &Runtime, request: Request) {
        let mut sends = self.freed_sends.lock();
        runtime.worker.with(|engine| {
            if sends.len() == sends.capacity() {
                sends.retain_mut(|send| engine.take(send).is_none());
                // The next sweep then comes after as many sends as it has to look at.
                let kept = sends.len();
                sends.reserve(kept);
            }
            if engine.is_sending(&request) { sends.push(request) } else { engine.detach(request) }
        });
    }

    /// Waits for its sends that were buffered or detached.
    pub fn finish_sends(&self, runtime: &Runtime) -> Result<()> {
        self.send_buffer.detach(runtime);
        let sends = std::mem::take(&mut *self.freed_sends.lock());
        sends
            .into_iter()
            .map(|send| runtime.wait(send).result().map(drop))
            .fold(Ok(()), Result::and)
    }
}

impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.send_buffer, &other.send_buffer)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:p})", self.send_buffer)
    }
}

impl ProcessSet {
    /// Every one.
    pub const ALL: [Self; 2] = [Self::World, Self::Alone];

    /// What the standard calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::World => "mpi://WORLD",
            Self::Alone => "mpi://SELF",
        }
    }

    /// The one that is called `name`, in any case.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|set| set.name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// Its processes, as a group of `session` or else of the world.
    pub fn group(self, runtime: &Runtime, session: Option<Session>) -> Group {
        let own = runtime.rank();
        match self {
            Self::World => Group::new(Members::range(0..runtime.job_size()), Some(own), session),
            Self::Alone => Group::new(Members::range(own..own + 1), Some(0), session),
        }
    }
}

impl Runtime {
    /// A communicator of `group`, whose members all call. `tag` tells apart calls that run at the
    /// same time.
    pub async fn comm_of(self: &Arc<Self>, group: &Group, tag: &[u8]) -> Result<Comm> {
        let rank = group.rank().ok_or_else(|| {
            error!(Group, "this process is not in the group: only its members may make the call")
        })?;
        let mut parts = Parts::of_one_group(group.members().clone(), rank);
        parts.session = group.session().cloned();
        if parts.spans_jobs(self) {
            let remedy = "merge them in one communicator first";
            let apart = || error!(Group, "the group's processes have not all met: {remedy}");
            parts.connection = Some(self.connection_among(&parts.members).ok_or_else(apart)?);
        }

        // All calls with this tag and group meet on the same contexts, so those cannot be the result's.
        let meeting =
            group.members().iter().try_fold(Contexts::GROUPS.child(hash(tag)), |it, peer| {
                self.name_of(peer).map(|(job, rank)| it.child(job).child(rank.into()))
            })?;
        let meeting = Comm::new(self, meeting, parts.clone());
        meeting.keep_contexts_open();
        let proposal = Metadata::from_iter([meeting.fresh_contexts().to_word()]);
        let agreed = proposal.bcast(&Coll::new(&self.worker, meeting.team(), 0), 0).await?;
        Ok(Comm::new(self, Contexts::from_word(agreed.get(0)), parts))
    }

    /// Joins `group` to another, which does the same. Only `leader` asks for the `remote` group and
    /// its leader's rank there.
    pub async fn intercomm_of(
        self: &Arc<Self>,
        (group, leader): (&Group, Rank),
        remote: impl FnOnce() -> Result<(Group, Rank)>,
        tag: &[u8],
    ) -> Result<Comm> {
        let local = self.comm_of(group, tag).await?;
        let mut leaders = None;
        if local.rank() == leader {
            let other = remote().and_then(|(group, leader)| group.peer(leader));
            leaders = Some(async { self.pair_with(other?, tag).await }.await);
        }
        let bridge = || {
            let comm =
                leaders.as_ref().expect("only the leader asks").as_ref().map_err(Clone::clone)?;
            Ok(Bridge { comm, remote_leader: 1 - comm.rank(), tag: 0 })
        };
        local.join(leader, bridge).await
    }

    /// A communicator of this process and `other`, which does the same.
    async fn pair_with(self: &Arc<Self>, other: PeerId, tag: &[u8]) -> Result<Comm> {
        if other == self.rank() {
            return Err(error!(Group, "this process leads both groups: pass two that differ"));
        }
        let rank = Rank::from(self.name_of(self.rank())? > self.name_of(other)?);
        let mut pair = [other; 2];
        pair[rank as usize] = self.rank();
        self.comm_of(&Group::new(Members::new(&pair), Some(rank), None), tag).await
    }
}
