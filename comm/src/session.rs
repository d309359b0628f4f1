//! Sessions, and the communicators that are made from a group with no parent.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_collectives::Coll;
use weft_core::{Members, PeerId, Rank, Request, Result, error};

use crate::comm::Parts;
use crate::context::{Contexts, hash};
use crate::metadata::Metadata;
use crate::{Bridge, Comm, Group, Runtime, SendBuffer};

/// What the groups and communicators of one MPI session share. A clone is the same session.
#[derive(Clone, Default)]
pub struct Session(Arc<Shared>);

#[derive(Default)]
struct Shared {
    send_buffer: Arc<SendBuffer>,
    /// The operations that the program has freed or dropped while they were active. They must complete before the
    /// session ends, since the program may then reuse their buffers or exit.
    freed: Mutex<Vec<Request>>,
    /// Nothing will wait for `freed`, so it stays empty. The flag changes only under that lock.
    is_abandoned: AtomicBool,
    /// Has one more reference for each [`SessionUse`].
    uses: Arc<()>,
}

/// Marks a session as [in use](Session::is_in_use) for as long as it exists. Rust's communicators hold one, because
/// the end of a session cannot take them from the program, as it takes C's handles.
pub struct SessionUse {
    _count: Arc<()>,
}

/// A set of processes that has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessSet {
    /// The processes of this job: `mpi://WORLD`.
    World,
    /// This process alone: `mpi://SELF`.
    Alone,
}

impl Session {
    /// The buffer for buffered sends on those of the session's communicators that have none of their own.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        &self.0.send_buffer
    }

    /// The same processes as `group`, as a group of this session.
    pub fn adopt(&self, group: &Group) -> Group {
        Group::new(group.members().clone(), group.rank(), Some(self.clone()))
    }

    /// Marks the session as in use.
    pub fn begin_use(&self) -> SessionUse {
        SessionUse { _count: Arc::clone(&self.0.uses) }
    }

    /// Whether any [`SessionUse`] exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0.uses) > 1
    }

    /// As [`Runtime::detach`], for a request on one of the session's communicators. If it is a send, the end of
    /// the session waits for it.
    pub fn detach(&self, runtime: &Runtime, request: Request) {
        match runtime.worker_of(&request).with(|engine| engine.is_sending(&request)) {
            true => self.await_at_the_end(runtime, request),
            false => runtime.detach(request),
        }
    }

    pub(crate) fn await_at_the_end(&self, runtime: &Runtime, request: Request) {
        let mut freed = self.0.freed.lock();
        if self.0.is_abandoned.load(Relaxed) {
            return runtime.detach(request);
        } else if freed.len() == freed.capacity() {
            freed.retain_mut(|it| runtime.worker_of(it).with(|engine| engine.take(it).is_none()));
            // The next sweep then comes after as many requests as it has to look at.
            let kept = freed.len();
            freed.reserve(kept);
        }
        freed.push(request);
    }

    /// Says that nobody will call [`finish_sends`](Self::finish_sends), so that the session keeps no requests.
    pub fn abandon(&self, runtime: &Runtime) {
        let mut freed = self.0.freed.lock();
        self.0.is_abandoned.store(true, Relaxed);
        freed.drain(..).for_each(|request| runtime.detach(request));
    }

    /// Waits for the session's sends that were buffered or detached.
    pub fn finish_sends(&self, runtime: &Runtime) -> Result<()> {
        self.0.send_buffer.detach(runtime);
        let freed = std::mem::take(&mut *self.0.freed.lock());
        freed.into_iter().map(|it| runtime.wait(it).result().map(drop)).fold(Ok(()), Result::and)
    }
}

impl Comm {
    /// Lets `request`, which closes a file or a window, end unobserved. The communicator's session, if it has one,
    /// waits for the request at its end, since other ranks may need this one until then.
    pub fn detach_closing(&self, request: Request) {
        match self.session() {
            Some(session) => session.await_at_the_end(self.runtime(), request),
            None => self.runtime().detach(request),
        }
    }
}

impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:p})", self.0)
    }
}

impl ProcessSet {
    /// Every process set.
    pub const ALL: [Self; 2] = [Self::World, Self::Alone];

    /// The set's name in the standard.
    pub fn name(self) -> &'static str {
        match self {
            Self::World => "mpi://WORLD",
            Self::Alone => "mpi://SELF",
        }
    }

    /// The set that is called `name`, ignoring case.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|set| set.name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// The set's processes, as a group of `session`, or of the world model if that is `None`.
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

        // All calls with this tag and group meet on the same contexts, so the new communicator needs fresh ones.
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

    /// An intercommunicator between `group` and another group, which makes the same call. Only `leader` calls
    /// `remote`, which gives the other group and its leader's rank there.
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

    /// A communicator of this process and `other`, which makes the same call.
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
