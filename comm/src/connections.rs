//! The processes of other jobs that this one is connected to.
//!
//! Each spawn, accept, connect or join makes a *connection* among all who took part, and the
//! communicators that descend from it share that connection. A connection ends for all its processes at
//! once. So two processes always agree on whether any is left between them, and each forgets the other
//! when none is.
//!
//! This file only keeps the table. The messages that open and close a connection are in `weft-dynamic`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_core::{Members, PeerAddress, PeerId, Rank, Result, error};
use weft_monitor::ProcessName;

use crate::comm::Parts;
use crate::context::Contexts;
use crate::recovery::Recovery;
use crate::{Comm, Runtime};

/// Two groups whose processes have exchanged addresses.
pub struct Connection {
    /// Of the intercommunicator that the connection began with.
    contexts: Contexts,
    parts: Parts,
    /// Whether this process has passed the first barrier of the disconnect.
    is_closing: AtomicBool,
}

/// The processes of other jobs. Their ids follow those of this job's ranks, and are never used again.
#[derive(Default)]
pub struct RemoteProcesses {
    ids_given: u32,
    ids: HashMap<ProcessName, PeerId>,
    known: HashMap<PeerId, RemoteEntry>,
    connections: Vec<Arc<Connection>>,
}

struct RemoteEntry {
    name: ProcessName,
    /// How many connections the process is in.
    connections: usize,
    /// The id that it has for this process, once the two have exchanged addresses.
    knows_us_as: Option<PeerId>,
}

impl Connection {
    /// The intercommunicator of the two groups, which holds a share of the connection.
    pub fn intercomm(self: &Arc<Self>, runtime: &Arc<Runtime>) -> Comm {
        Comm::new(
            runtime,
            self.contexts,
            Parts { connection: Some(Arc::clone(self)), ..self.parts.clone() },
        )
    }

    /// An intercommunicator of the two groups for the barriers of a disconnect.
    pub fn closing_comm(&self, runtime: &Arc<Runtime>) -> Comm {
        Comm::new(runtime, self.closing_contexts(), self.parts.clone())
    }

    /// The contexts of the [`closing_comm`](Self::closing_comm).
    pub fn closing_contexts(&self) -> Contexts {
        self.contexts.child(u64::MAX / 2)
    }

    /// Says that the processes need nothing more of each other, so the end of one is no longer a loss.
    pub fn mark_closing(&self) {
        self.is_closing.store(true, Relaxed);
    }

    /// The ids of the other group's processes, in rank order.
    pub fn remote_group(&self) -> impl Iterator<Item = PeerId> {
        self.parts.remote.iter().flat_map(Members::iter)
    }

    fn has(&self, peer: PeerId) -> bool {
        [&self.parts.members]
            .into_iter()
            .chain(&self.parts.remote)
            .any(|it| it.rank_of(peer).is_some())
    }

    /// The ids of the processes of both groups.
    pub fn processes(&self) -> impl Iterator<Item = PeerId> {
        self.parts.members.iter().chain(self.remote_group())
    }
}

impl Runtime {
    /// Enters a connection between the group of `local` and `others`, given the contexts that each group
    /// has proposed. Those of `others` that are new get the returned id plus their index.
    pub fn add_connection(
        &self,
        local: &Comm,
        [ours, theirs]: [Contexts; 2],
        others: impl ExactSizeIterator<Item = ProcessName>,
    ) -> (Arc<Connection>, PeerId) {
        let parts =
            Parts { goes_first: ours < theirs, topology: None, connection: None, ..local.parts() };
        let table = &mut *self.remote_processes.lock();
        let (first_id, count, known_before) =
            (self.job_size() + table.ids_given, others.len(), table.ids.len());
        let id_of = |(new_id, name): (PeerId, ProcessName)| {
            if name.job == self.identity.job {
                return name.rank;
            }
            let id = *table.ids.entry(name).or_insert(new_id);
            table.known.entry(id).or_insert(RemoteEntry {
                name,
                connections: 0,
                knows_us_as: None,
            });
            id
        };
        let remote = Some((first_id..).zip(others).map(id_of).collect());
        table.ids_given += if table.ids.len() > known_before { count as u32 } else { 0 };
        let connection = Arc::new(Connection {
            contexts: ours.min(theirs),
            parts: Parts { remote, ..parts },
            is_closing: AtomicBool::new(false),
        });
        connection.processes().for_each(|id| {
            table.known.get_mut(&id).into_iter().for_each(|remote| remote.connections += 1)
        });
        table.connections.push(Arc::clone(&connection));
        (connection, first_id)
    }

    /// Gives the engine the address of `peer`, unless an earlier connection has. Returns whether it did.
    pub fn set_remote_address(&self, peer: PeerId, address: PeerAddress) -> Result<bool> {
        let table = &mut *self.remote_processes.lock();
        let Some(remote) = table.known.get_mut(&peer) else { return Ok(false) };
        match remote.knows_us_as {
            None => {
                let known_as = address.known_as;
                self.worker.with(|engine| engine.add_remote(peer, remote.name.rank, address))?;
                remote.knows_us_as = Some(known_as);
                Ok(true)
            }
            Some(id) if id == address.known_as => Ok(false),
            Some(_) => Err(error!(
                Other,
                "another thread is disconnecting the same processes: connect once it has finished"
            )),
        }
    }

    /// Ends `connection` here, and forgets the processes that were in no other.
    pub fn remove_connection(&self, connection: &Arc<Connection>) {
        let (mut table, mut forgotten) = (self.remote_processes.lock(), Vec::new());
        let Some(at) = table.connections.iter().position(|it| Arc::ptr_eq(it, connection)) else {
            return;
        };
        table.connections.remove(at);
        for id in connection.processes() {
            let Some(remote) = table.known.get_mut(&id) else { continue };
            remote.connections -= 1;
            if let RemoteEntry { connections: 0, name, .. } = *remote {
                table.ids.remove(&name);
                table.known.remove(&id);
                self.worker.with(|engine| {
                    engine.remove_remote(id);
                    Recovery::with(engine, |service, _| service.forget(id));
                });
                self.registry.forget(id);
                forgotten.push(id);
            }
        }
        // The monitor thread takes this table's lock under its own.
        drop(table);
        self.monitor().inspect(|monitor| monitor.unfollow(&forgotten));
    }

    /// Ends the connections that no communicator holds and whose remote processes are all lost.
    /// No disconnect could end those.
    pub fn remove_lost_connections(&self) {
        let is_over = |connection: &&Arc<Connection>| {
            let mut table = connection.processes().filter(|&id| id >= self.job_size()).peekable();
            Arc::strong_count(connection) == 1
                && table.peek().is_some()
                && table.all(|id| self.registry.loss_of(id).is_some())
        };
        let over = Vec::from_iter(
            self.remote_processes.lock().connections.iter().filter(is_over).cloned(),
        );
        over.iter().for_each(|connection| self.remove_connection(connection));
    }

    /// Whether any process of `job` is still connected.
    pub fn is_connected_to(&self, job: u64) -> bool {
        self.remote_processes.lock().ids.keys().any(|name| name.job == job)
    }

    /// The job and the rank of a process. Fails if it has been disconnected.
    pub(crate) fn name_of(&self, peer: PeerId) -> Result<(u64, Rank)> {
        if peer < self.job_size() {
            return Ok((self.identity.job, peer));
        }
        let name =
            self.remote_processes.lock().known.get(&peer).map(|it| (it.name.job, it.name.rank));
        name.ok_or_else(|| {
            error!(Group, "the group has a process that was disconnected: leave it out")
        })
    }

    /// The latest connection that all of `members` are in.
    pub(crate) fn connection_among(&self, members: &Members) -> Option<Arc<Connection>> {
        let rank_of = members.index();
        let has_all = |connection: &&Arc<Connection>| {
            connection.processes().filter_map(&rank_of).count() == members.len() as usize
        };
        self.remote_processes.lock().connections.iter().rfind(has_all).cloned()
    }

    /// How many processes of other jobs are connected.
    pub fn remote_process_count(&self) -> usize {
        self.remote_processes.lock().known.len()
    }

    /// The ids of the jobs that those processes belong to.
    pub fn connected_jobs(&self) -> std::collections::BTreeSet<u64> {
        self.remote_processes.lock().known.values().map(|it| it.name.job).collect()
    }

    /// All connections, oldest first.
    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.remote_processes.lock().connections.clone()
    }

    /// The remote processes that are in `connection` and in no other.
    pub fn connected_only_by(&self, connection: &Connection) -> Vec<PeerId> {
        let known = &self.remote_processes.lock().known;
        connection
            .processes()
            .filter(|id| known.get(id).is_some_and(|it| it.connections == 1))
            .collect()
    }

    /// Runs `work` unless one of `peers` has been disconnected, and keeps them connected meanwhile.
    /// `work` is told whether all are still needed: a process that has begun to disconnect may
    /// close its links, and exit.
    pub(crate) fn while_connected(&self, peers: &[PeerId], work: impl FnOnce(bool)) {
        let table = self.remote_processes.lock();
        let mut others = peers.iter().copied().filter(|&peer| peer >= self.job_size());
        let needs = |connection: &Connection, peer| {
            !connection.is_closing.load(Relaxed) && connection.has(peer)
        };
        if others.clone().all(|peer| table.known.contains_key(&peer)) {
            work(
                others
                    .all(|peer| table.connections.iter().any(|connection| needs(connection, peer))),
            );
        }
    }

    /// The id of a process, if it is of this job or connected.
    pub(crate) fn id_of(&self, name: ProcessName) -> Option<PeerId> {
        let remote = || self.remote_processes.lock().ids.get(&name).copied();
        (name.job == self.identity.job).then_some(name.rank).or_else(remote)
    }

    /// The job of a remote process, while it is connected.
    pub fn job_of(&self, remote: PeerId) -> Option<u64> {
        Some(self.remote_processes.lock().known.get(&remote)?.name.job)
    }
}
