//! Communicators.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use weft_collectives::Team;
use weft_core::{Error, Members, Rank, Result, Worker, error};

use crate::collective::{STEPS_BETWEEN_EXPIRIES, Streams};
use crate::connections::Connection;
use crate::context::Contexts;
use crate::hooks::Explainer;
use crate::partitioned::Pairings;
use crate::recovery::{Faults, Recovery};
use crate::registry::CommEntry;
use crate::topology::Topology;
use crate::{Group, Level, Runtime, SendBuffer, Session, Similarity, calls};

/// The contexts of two children are merged into one freed range if at most this many collective
/// calls lie between them.
const MOST_CALLS_BETWEEN_SIBLINGS: u64 = 12;

/// A group of processes, or two, with contexts of their own. A clone is the same communicator.
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

struct Shared {
    runtime: Arc<Runtime>,
    /// The runtime's worker, which takes one load less to reach from here.
    worker: Arc<Worker>,
    /// The worker of sends, receives and probes.
    message_worker: Arc<Worker>,
    contexts: Contexts,
    /// Whether a setting asks that calls be checked, recorded or made synchronous.
    is_instrumented: bool,
    faults: Arc<Faults>,
    /// A shorter nonblocking receive takes the fast path. It is 0 if calls are instrumented.
    slow_irecv_bytes: usize,
    sends_empty_data: bool,
    /// The communicator's key in the runtime's registry.
    key: usize,
    /// Whom the ranks of sends and receives name: the remote group, or else the only one.
    peers: Members,
    team: Team,
    /// The registry has it too.
    collectives_started: Arc<AtomicU64>,
    streams: Streams,
    /// One more than the serial number of the latest call that made a child, or 0.
    after_last_child: AtomicU64,
    /// Whether dropping the communicator frees its contexts.
    frees_contexts: AtomicBool,
    goes_first: bool,
    topology: Option<Arc<Topology>>,
    /// The connection that the communicator descends from, until it is disconnected.
    connection: Mutex<Option<Arc<Connection>>>,
    session: Option<Session>,
    send_buffer: OnceLock<Arc<SendBuffer>>,
    pairings: Pairings,
    both_groups: OnceLock<Arc<Team>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.runtime.registry.remove(self.key, self.runtime.settings().recovery);
        if *self.frees_contexts.get_mut() {
            self.runtime.with_engines(|engine| {
                engine.free_contexts(self.contexts.range());
                Recovery::with(engine, |service, _| service.note_freed(self.contexts));
            });
        }
    }
}

/// What a communicator is made of, besides its contexts.
#[derive(Clone)]
pub(crate) struct Parts {
    pub members: Members,
    pub rank: Rank,
    pub remote: Option<Members>,
    /// Orders the two groups of an intercommunicator: it is true in just one of them.
    pub goes_first: bool,
    pub topology: Option<Arc<Topology>>,
    /// The connection through which the processes of other jobs are reached.
    pub connection: Option<Arc<Connection>>,
    pub session: Option<Session>,
}

impl Parts {
    pub fn of_one_group(members: Members, rank: Rank) -> Self {
        Self {
            members,
            rank,
            remote: None,
            goes_first: true,
            topology: None,
            connection: None,
            session: None,
        }
    }

    pub fn spans_jobs(&self, runtime: &Runtime) -> bool {
        let groups = [&self.members].into_iter().chain(&self.remote);
        groups.filter_map(Members::highest).any(|it| it >= runtime.job_size())
    }
}

impl Comm {
    pub(crate) fn new(runtime: &Arc<Runtime>, contexts: Contexts, parts: Parts) -> Self {
        // The ranks of other jobs know only the default worker.
        let is_local = runtime.has_thread_workers() && !parts.spans_jobs(runtime);
        let message_worker =
            Arc::clone(if is_local { runtime.worker_for(contexts) } else { &runtime.worker });
        let Parts { members, rank, remote, goes_first, topology, connection, session } = parts;
        let coll_config = Arc::clone(&runtime.coll_config);
        let (faults, collectives_started) = (Arc::<Faults>::default(), Arc::default());
        let (key, has_losses) = runtime.registry.insert(CommEntry {
            contexts,
            members: members.clone(),
            remote: remote.clone(),
            goes_first,
            faults: Arc::clone(&faults),
            collectives_started: Arc::clone(&collectives_started),
            maker: calls::current(),
            name: None,
            window: None,
            outlasts_losses: false,
        });
        runtime.with_engines(|engine| {
            engine.open_contexts(contexts.range());
            Recovery::with(engine, |service, _| service.note_made(contexts));
        });
        if has_losses {
            let entry = runtime.registry.with_entry(key, |entry| entry.clone());
            runtime.with_engines(|engine| runtime.revoke(engine, &entry));
        }
        let peers = remote.as_ref().unwrap_or(&members).clone();
        let team = Team::new(contexts.collectives(), (members, rank), remote, coll_config);
        team.set_aborts_on_failure(true);
        let is_instrumented = runtime.needs_every_call() || runtime.settings().synchronous;
        if is_instrumented {
            faults.divert();
        }
        Self(Arc::new(Shared {
            faults,
            sends_empty_data: runtime.identity.sends_empty_data && connection.is_none(),
            is_instrumented,
            slow_irecv_bytes: if is_instrumented { 0 } else { runtime.worker.long_bytes() + 1 },
            key,
            both_groups: OnceLock::new(),
            worker: Arc::clone(&runtime.worker),
            message_worker,
            runtime: Arc::clone(runtime),
            contexts,
            peers,
            team,
            collectives_started,
            streams: Streams::default(),
            after_last_child: AtomicU64::new(0),
            frees_contexts: AtomicBool::new(!contexts.are_predefined()),
            goes_first,
            topology,
            connection: Mutex::new(connection),
            session,
            send_buffer: OnceLock::new(),
            pairings: Pairings::default(),
        }))
    }

    /// An intracommunicator of `members`, among whom is this process. It takes no message, so all must
    /// pass the same `contexts`.
    pub fn with_members(runtime: &Arc<Runtime>, contexts: Contexts, members: Members) -> Self {
        let rank = members.rank_of(runtime.rank()).expect("this process is a member");
        Self::new(runtime, contexts, Parts::of_one_group(members, rank))
    }

    /// This process's rank in its group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.team.rank()
    }

    /// How many processes the local group has.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.team.members().len()
    }

    /// How many processes can be sent to: those of the remote group, if there is one.
    #[inline]
    pub fn peer_count(&self) -> u32 {
        self.0.peers.len()
    }

    /// Whether this is an intercommunicator.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.0.team.remote().is_some()
    }

    /// This process's group.
    pub fn group(&self) -> Group {
        Group::new(self.0.team.members().clone(), Some(self.rank()), self.0.session.clone())
    }

    /// The other group. Fails if there is none.
    pub fn remote_group(&self) -> Result<Group> {
        let remote = self
            .0
            .team
            .remote()
            .map(|members| Group::new(members.clone(), None, self.0.session.clone()));
        remote.ok_or_else(|| {
            error!(Comm, "the communicator has one group: pass an intercommunicator")
        })
    }

    /// How alike the groups of this communicator and of `other` are.
    pub fn compare(&self, other: &Self) -> Similarity {
        let remote = match (self.remote_group(), other.remote_group()) {
            _ if Arc::ptr_eq(&self.0, &other.0) => return Similarity::Identical,
            (Ok(ours), Ok(theirs)) => ours.compare(&theirs),
            (Err(_), Err(_)) => Similarity::Identical,
            _ => Similarity::Unequal,
        };
        self.group().compare(&other.group()).max(remote).max(Similarity::Congruent)
    }

    /// The communicator's topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    /// The runtime of this process.
    #[inline]
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    /// The session that the communicator descends from. `None` if it descends from the world.
    pub fn session(&self) -> Option<&Session> {
        self.0.session.as_ref()
    }

    /// Says that the program holds the communicator. Reports call it `name`, unless that is empty.
    pub fn set_name(&self, name: &str) {
        self.runtime().registry.with_entry(self.0.key, |entry| entry.name = Some(name.into()));
        if self.runtime().has_losses() {
            self.update_wildcards();
        }
    }

    /// Says that the communicator is a window's own.
    pub fn explain_by(&self, window: Weak<dyn Explainer>) {
        self.runtime().registry.with_entry(self.0.key, |entry| entry.window = Some(window));
    }

    /// Whether the program has a handle of the communicator. If not, it is one of weft's own.
    pub fn is_held_by_the_program(&self) -> bool {
        self.runtime().registry.with_entry(self.0.key, |entry| entry.name.is_some())
    }

    /// From now on, the loss of a member fails only what is addressed to that member, and no
    /// collective.
    pub fn outlast_losses(&self) {
        self.runtime().registry.with_entry(self.0.key, |entry| entry.outlasts_losses = true);
    }

    /// Keeps the contexts open when the communicator ends. That is needed if a later communicator
    /// may get the same ones.
    pub fn keep_contexts_open(&self) {
        self.0.frees_contexts.store(false, Relaxed);
    }

    /// The contexts of the child that the call `serial` makes. If few calls have passed since the
    /// last child, their unused contexts are freed, so that the two children become one range once
    /// they are freed too.
    pub(crate) fn contexts_made_by(&self, serial: u64) -> Contexts {
        let first_unused = self.0.after_last_child.swap(serial + 1, Relaxed);
        let [first, made] = [first_unused, serial].map(|it| self.contexts().made_by_call(it));
        if first_unused > 0 && first < made && serial - first_unused <= MOST_CALLS_BETWEEN_SIBLINGS
        {
            self.runtime()
                .with_engines(|engine| engine.free_contexts(first.to_word()..made.to_word()));
        }
        made
    }

    /// Why the peer `rank` is lost, if it is. This does not enter the engine.
    pub fn loss_of(&self, rank: Rank) -> Option<Error> {
        self.runtime().registry.loss_of(self.peers().get(rank)?)
    }

    /// The ranks of the peers that are lost. This does not enter the engine.
    pub fn lost_ranks(&self) -> Vec<Rank> {
        let registry = &self.runtime().registry;
        let losses = if registry.has_losses() { registry.losses() } else { Vec::new() };
        losses.iter().filter_map(|(peer, _)| self.peers().rank_of(*peer)).collect()
    }

    /// A number that is equal on just those members that share this process's host.
    pub fn host_id(&self) -> u64 {
        self.runtime().part_at(Level::Host, self.spans_jobs()).expect("a process is on one host")
    }

    /// The one flag that takes calls off the fast paths. It is set if they are instrumented, if a member is lost, and if
    /// the communicator is revoked.
    #[inline(always)]
    pub(crate) fn is_diverted(&self) -> bool {
        self.0.faults.is_diverted()
    }

    pub(crate) fn faults(&self) -> &Faults {
        &self.0.faults
    }

    pub(crate) fn entry(&self) -> CommEntry {
        self.runtime().registry.with_entry(self.0.key, |entry| entry.clone())
    }

    /// Whether calls are checked, recorded or made synchronous.
    #[inline(always)]
    pub fn is_instrumented(&self) -> bool {
        self.0.is_instrumented
    }

    /// Whether a nonblocking receive into `data` is neither instrumented, nor so long that the progress thread must know.
    #[inline(always)]
    pub fn is_quick_irecv(&self, data: &weft_core::Data) -> bool {
        data.bytes() < self.0.slow_irecv_bytes
    }

    /// Whether collectives send messages for empty data. Jobs may differ in that, so across jobs
    /// they never do.
    #[inline(always)]
    pub(crate) fn sends_empty_data(&self) -> bool {
        self.0.sends_empty_data
    }

    /// Whether `WEFT_CHECK` is on.
    #[inline(always)]
    pub fn is_checked(&self) -> bool {
        self.is_instrumented() && self.runtime().settings().check
    }

    /// The ranks of both groups as one team, on the context for checks.
    pub fn team_for_checks(&self) -> &Arc<Team> {
        self.0.both_groups.get_or_init(|| {
            let mut groups =
                Vec::from_iter([self.team().members()].into_iter().chain(self.team().remote()));
            if !self.goes_first() {
                groups.reverse();
            }
            let members: Members = groups.into_iter().flat_map(Members::iter).collect();
            let rank = members.rank_of(self.runtime().rank()).expect("a process is in its group");
            let coll_config = Arc::clone(&self.runtime().coll_config);
            Arc::new(Team::new(self.contexts().checks(), (members, rank), None, coll_config))
        })
    }

    pub(crate) fn own_buffer(&self) -> &OnceLock<Arc<SendBuffer>> {
        &self.0.send_buffer
    }

    pub(crate) fn pairings(&self) -> &Pairings {
        &self.0.pairings
    }

    /// The worker that carries the communicator's sends, receives and probes.
    #[inline]
    pub fn message_worker(&self) -> &Worker {
        &self.0.message_worker
    }

    /// The worker that carries all its other messages.
    #[inline]
    pub fn worker(&self) -> &Worker {
        &self.0.worker
    }

    /// The context ids that keep this communicator's messages apart from those of others.
    #[inline]
    pub fn contexts(&self) -> Contexts {
        self.0.contexts
    }

    /// The processes that the ranks of sends and receives name: the remote group, or else the only one.
    #[inline]
    pub fn peers(&self) -> &Members {
        &self.0.peers
    }

    /// The communicator's groups, as the collective algorithms see them.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.0.team
    }

    /// A new communicator of this process alone.
    #[must_use]
    pub fn alone(&self) -> Self {
        let own = Members::new(&[self.runtime().rank()]);
        Self::new(self.runtime(), self.fresh_contexts(), Parts::of_one_group(own, 0))
    }

    pub(crate) fn connection(&self) -> &Mutex<Option<Arc<Connection>>> {
        &self.0.connection
    }

    /// Takes the communicator's share of the connection that it descends from.
    pub fn take_connection(&self) -> Option<Arc<Connection>> {
        self.connection().lock().take()
    }

    /// Whether the communicator descends from a connection between jobs, and has not been
    /// disconnected.
    pub fn is_connected(&self) -> bool {
        self.connection().lock().is_some()
    }

    /// Whether any member is of another job.
    pub fn spans_jobs(&self) -> bool {
        self.is_connected() && self.parts().spans_jobs(self.runtime())
    }

    /// Orders the two groups of an intercommunicator: it is true in just one of them.
    pub fn goes_first(&self) -> bool {
        self.0.goes_first
    }

    pub(crate) fn parts(&self) -> Parts {
        let Shared { team, goes_first, topology, connection, session, .. } = &*self.0;
        Parts {
            members: team.members().clone(),
            rank: team.rank(),
            remote: team.remote().cloned(),
            goes_first: *goes_first,
            topology: topology.clone(),
            connection: connection.lock().clone(),
            session: session.clone(),
        }
    }

    /// Fails on an intercommunicator.
    pub fn require_one_group(&self) -> Result<()> {
        match self.is_inter() {
            true => Err(error!(Comm, "the communicator has two groups: merge them first")),
            false => Ok(()),
        }
    }

    /// Numbers the next collective step. All ranks start a communicator's collectives in one order,
    /// so they agree on the numbers, and no two threads are here at once.
    #[inline]
    pub(crate) fn next_serial(&self) -> u64 {
        let serial = self.coming_serial();
        self.0.collectives_started.store(serial + 1, Relaxed);
        if (serial + 1).is_multiple_of(STEPS_BETWEEN_EXPIRIES) {
            self.expire_aborts(serial);
        }
        serial
    }

    #[inline(always)]
    pub(crate) fn streams(&self) -> &Streams {
        &self.0.streams
    }

    /// What [`next_serial`](Self::next_serial) will return.
    #[inline(always)]
    pub(crate) fn coming_serial(&self) -> u64 {
        self.0.collectives_started.load(Relaxed)
    }
}
