//! The state of a rank's monitor thread: its channels, and what it does with each message.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::SocketFlags;
use slab::Slab;
use weft_pmi::Manager;
use weft_process::{credentials_of, say};
use weft_settings::Settings;
use weft_topology::host_name;

use crate::broken_connections::BrokenConnections;
use crate::channel::{EdgePoller, MonitorChannel, MonitorMessage};
use crate::connected_jobs::ConnectedJobs;
use crate::exit_timer::ExitTimer;
use crate::finalizing::Finalizing;
use crate::frame::MAX_MESSAGE_BYTES;
use crate::lost_ranks::{LostRank, LostRanks};
use crate::pauses::Pauses;
use crate::peer_process::PeerProcess;
use crate::query::Queries;
use crate::restart::KeptChannels;
use crate::tree::Tree;
use crate::{
    Fault, Loss, MonitorSockets, MonitoredRank, ProcessName, Secret, address_of, time_limit,
};

/// How long the other ranks get when one ends the job. Often all are exiting, and only one prints why.
pub const END_DELAY: Duration = Duration::from_millis(250);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most connections that may be waiting to authenticate, besides those of the children on other hosts.
/// Beyond that the oldest is dropped.
const MAX_UNAUTHENTICATED: usize = 256;
const MAX_HELLO_BYTES: usize = 128;

// The keys of what is polled besides the contacts.
pub const WAKE_UP: usize = usize::MAX / 2;
const LOCAL_LISTENER: usize = usize::MAX;
const REMOTE_LISTENER: usize = usize::MAX - 1;
const MANAGER: usize = usize::MAX - 2;
const TIME_LIMIT: usize = usize::MAX - 3;
const CONNECTED_PROCESSES: usize = usize::MAX - 4;
const BROKEN_CONNECTIONS: usize = usize::MAX - 5;

/// All that a monitor thread knows. Other threads of the rank lock it to change it.
pub struct MonitorThread {
    pub manager: Arc<Manager>,
    pub monitored: Box<dyn MonitoredRank>,
    pub contacts: Slab<Contact>,
    pub lost_ranks: LostRanks,
    pub pauses: Pauses,
    pub queries: Queries,
    pub exit_timer: ExitTimer,
    /// Whether the job's end has a known cause. Later deaths are then not reported.
    pub is_ending: bool,
    /// The status with which the neighbours have been told to end.
    told_end: Option<u8>,
    pub broken_connections: BrokenConnections,
    pub finalizing: Finalizing,
    pub connected: ConnectedJobs,
    /// Whether the job outlives the loss of a host.
    recovers: bool,
    /// The secret with which a process of a connected job subscribes.
    pub subscribers_secret: Secret,
    pub kept_channels: KeptChannels,
    /// `None` once the monitor has shut down.
    sockets: Option<MonitorSockets>,
    poller: Arc<EdgePoller>,
    pub secret: Secret,
    tree_width: u32,
    /// The names of the neighbours' hosts, by number. The manager may not answer for a host that is lost.
    host_names: HashMap<u32, String>,
}

/// A process that this monitor has a channel to.
pub struct Contact {
    pub channel: MonitorChannel,
    pub role: Role,
    /// How many queries the contact has yet to answer.
    pub unanswered: usize,
    /// Whether the contact is paused, if it has said.
    pub is_paused: Option<bool>,
    process: Option<PeerProcess>,
}

/// What a contact is to this monitor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The contact connected at this time, from the network or as an unknown user, and has yet to send a
    /// secret.
    Unauthenticated(Instant),
    /// A process that may ask, and is no neighbour: one of this user on this host, such as `weft status`, or a
    /// rank that has come by a detour.
    Client,
    Parent(u32),
    Child(u32),
    /// A rank that has lost its parent, and is to become a child.
    Probe(u32),
    /// A rank that this monitor asks by a [detour](crate::detours).
    Detour,
    /// A process of a connected job, which is told of this job's losses.
    Subscriber,
    /// A process of a connected job, which tells of that job's losses.
    Relay(ProcessName),
}

impl Role {
    pub fn rank(self) -> Option<u32> {
        if let Self::Parent(rank) | Self::Child(rank) = self { Some(rank) } else { None }
    }
}

impl MonitorThread {
    pub fn new(
        sockets: MonitorSockets,
        manager: Arc<Manager>,
        secret: Secret,
        settings: &Settings,
        monitored: Box<dyn MonitoredRank>,
    ) -> io::Result<Self> {
        let (poller, broken_connections, mut subscribers_secret) =
            (EdgePoller::new()?, BrokenConnections::new()?, Secret::default());
        getrandom::fill(&mut subscribers_secret).map_err(|it| io::Error::other(it.to_string()))?;
        let sources = [
            (Some(sockets.local.as_fd()), LOCAL_LISTENER, EventFlags::IN),
            (sockets.remote.as_ref().map(AsFd::as_fd), REMOTE_LISTENER, EventFlags::IN),
            (manager.socket(), MANAGER, EventFlags::RDHUP),
            (time_limit::arm(), TIME_LIMIT, EventFlags::IN),
            (Some(broken_connections.alarm.as_fd()), BROKEN_CONNECTIONS, EventFlags::IN),
        ];
        for (fd, key, changes) in sources {
            fd.map_or(Ok(()), |fd| poller.add_source(fd, key, changes))?;
        }
        let mut monitor_thread = Self {
            exit_timer: ExitTimer::new(Arc::clone(&manager)),
            manager,
            monitored,
            contacts: Slab::new(),
            lost_ranks: LostRanks::new(settings.grace.0),
            pauses: Pauses::default(),
            queries: Queries::new(settings),
            recovers: settings.recovery,
            is_ending: false,
            told_end: None,
            broken_connections,
            finalizing: Finalizing::default(),
            connected: ConnectedJobs::default(),
            subscribers_secret,
            kept_channels: KeptChannels::default(),
            sockets: Some(sockets),
            poller: Arc::new(poller),
            secret,
            tree_width: settings
                .monitor_width
                .0
                .and_then(|it| it.try_into().ok())
                .unwrap_or(u32::MAX),
            host_names: HashMap::new(),
        };
        monitor_thread.join_tree();
        Ok(monitor_thread)
    }

    pub fn poller(&self) -> Arc<EdgePoller> {
        Arc::clone(&self.poller)
    }

    /// When the thread has work even if no descriptor turns ready.
    pub fn deadline(&self) -> Option<Instant> {
        let queries = self.queries.deadline(self.is_root());
        [self.lost_ranks.deadline(), self.broken_connections.deadline(), queries]
            .into_iter()
            .flatten()
            .min()
    }

    /// Handles the descriptors that are `ready`, and the timers that are due. Returns false once the monitor
    /// has shut down.
    pub fn serve(&mut self, ready: &[usize]) -> bool {
        for &key in ready {
            match key {
                _ if self.sockets.is_none() => {}
                LOCAL_LISTENER | REMOTE_LISTENER => self.accept_connections(key == LOCAL_LISTENER),
                WAKE_UP => {}
                MANAGER => self.lose_manager(),
                TIME_LIMIT => self.meet_time_limit(),
                CONNECTED_PROCESSES => self.lose_ended_members(),
                BROKEN_CONNECTIONS => self.broken_connections.handle_alarm(self.pauses.have_begun),
                contact => self.read_messages(contact),
            }
        }
        if self.sockets.is_some() {
            self.advance_lost_ranks();
            self.advance_queries();
            self.advance_broken_connections();
            self.advance_finalizing();
            self.advance_pause();
        }
        self.sockets.is_some()
    }

    pub fn tree(&self) -> Tree<'_> {
        Tree { hosts: self.manager.hosts(), width: self.tree_width, lost: self.lost_ranks.ranks() }
    }

    /// The key of the parent's contact.
    pub fn parent(&self) -> Option<usize> {
        self.contacts.iter().find(|(_, it)| matches!(it.role, Role::Parent(_))).map(|(key, _)| key)
    }

    pub fn is_root(&self) -> bool {
        self.parent().is_none()
    }

    pub fn host_name_of(&self, rank: u32) -> String {
        match self.host_names.get(&self.manager.hosts().host_of(rank)) {
            _ if self.is_on_this_host(rank) => host_name(),
            Some(name) => name.clone(),
            None => self.monitored.host_of(rank),
        }
    }

    /// Sends `message` to every neighbour in the tree, except the one that it came `from`.
    pub fn flood(&mut self, message: &MonitorMessage, from: Option<usize>) {
        let neighbours = self.contacts.iter_mut().filter(|(_, it)| it.role.rank().is_some());
        neighbours
            .filter(|(key, _)| Some(*key) != from)
            .for_each(|(_, it)| it.channel.send(message));
    }

    pub fn end_job(&mut self, status: u8, from: Option<usize>) {
        self.exit_timer.schedule(END_DELAY, status, String::new());
        self.spread_end(status, from);
    }

    /// Tells the neighbours that the job ends. Only the first call does, since all ranks may be ending it.
    pub fn spread_end(&mut self, status: u8, from: Option<usize>) {
        self.is_ending = true;
        if self.told_end.is_none() {
            self.told_end = Some(status);
            self.flood(&MonitorMessage::End(status), from);
        }
    }

    pub fn shut_down(&mut self, from: Option<usize>) {
        time_limit::disarm();
        self.flood(&MonitorMessage::ShutDown, from);
        self.sockets.take().into_iter().for_each(MonitorSockets::close);
        for Contact { channel, role, process, .. } in self.contacts.drain() {
            // The channels are kept for `restart`. weft's launcher needs none: it fails a fence that waits
            // for a rank that has ended.
            if let Some(rank) = role.rank().filter(|_| !self.manager.is_weft()) {
                self.kept_channels.keep(rank, role == Role::Parent(rank), channel, process);
            }
        }
        self.connected = ConnectedJobs::default();
    }

    /// Wakes the thread when `process`, which is of a connected job, ends.
    pub fn poll_member(&self, process: &PeerProcess) -> io::Result<()> {
        self.poller.add_source(process, CONNECTED_PROCESSES, EventFlags::IN)
    }

    /// The port of the TCP listener. A job on one host has no listener until `open` makes it.
    pub fn remote_port(&mut self, open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<u16> {
        let remote = match &mut self.sockets.as_mut().ok_or(ErrorKind::NotConnected)?.remote {
            Some(remote) => remote,
            absent => {
                let remote = open()?;
                self.poller.add_source(&remote, REMOTE_LISTENER, EventFlags::IN)?;
                absent.insert(remote)
            }
        };
        Ok(std::net::SocketAddr::try_from(rustix::net::getsockname(remote)?)?.port())
    }

    pub fn connect_to_parent(&mut self, parent: u32) -> io::Result<()> {
        let (channel, process) = self.connect_to(parent)?;
        let key = self.add(channel, Role::Parent(parent), process)?;
        let (secret, rank) = (self.secret, self.manager.rank());
        self.contacts[key].channel.send(&MonitorMessage::Hello { secret, rank, host: host_name() });
        self.host_names.insert(self.manager.hosts().host_of(parent), self.host_name_of(parent));
        self.finalizing.is_sent = false;
        self.bring_up_to_date(key);
        Ok(())
    }

    fn bring_up_to_date(&mut self, neighbour: usize) {
        self.pauses.send_all(&mut self.contacts[neighbour].channel);
        self.lost_ranks.send_all(&mut self.contacts[neighbour].channel);
        self.broken_connections.send_all(&mut self.contacts[neighbour].channel);
        if let Some(status) = self.told_end {
            self.contacts[neighbour].channel.send(&MonitorMessage::End(status));
        }
    }

    pub fn connect_to(&self, rank: u32) -> io::Result<(MonitorChannel, Option<PeerProcess>)> {
        self.connect_within(rank, CONNECT_TIMEOUT)
    }

    pub fn connect_within(
        &self,
        rank: u32,
        timeout: Duration,
    ) -> io::Result<(MonitorChannel, Option<PeerProcess>)> {
        if !self.is_on_this_host(rank) {
            return Ok((
                MonitorChannel::between_hosts(self.monitored.connect_to_rank(rank, timeout)?)?,
                None,
            ));
        }
        Self::connect_locally(&self.manager.round_name(), rank)
    }

    pub fn connect_locally(
        job_name: &str,
        rank: u32,
    ) -> io::Result<(MonitorChannel, Option<PeerProcess>)> {
        let socket = UnixStream::connect_addr(&address_of(job_name, rank)?)?;
        let process = own_process_at(&socket)?;
        Ok((MonitorChannel::new(socket.into()), process))
    }

    pub fn is_on_this_host(&self, rank: u32) -> bool {
        self.manager.hosts().host_of(rank) == self.manager.hosts().host_of(self.manager.rank())
    }

    pub fn add(
        &mut self,
        channel: MonitorChannel,
        role: Role,
        process: Option<PeerProcess>,
    ) -> io::Result<usize> {
        let key = self.contacts.vacant_key();
        self.poller.add_source(&channel.socket, key, EventFlags::IN | EventFlags::OUT)?;
        process
            .iter()
            .try_for_each(|process| self.poller.add_source(process, key, EventFlags::IN))?;
        Ok(self.contacts.insert(Contact { channel, role, unanswered: 0, is_paused: None, process }))
    }

    pub fn remove_contact(&mut self, key: usize) -> Contact {
        for mut query in self.queries.forget(key) {
            self.close_detours(&mut query);
        }
        self.contacts.remove(key)
    }

    fn accept_connections(&mut self, is_local: bool) {
        let listener = |sockets: &MonitorSockets| match &sockets.remote {
            Some(remote) if !is_local => {
                rustix::net::accept_with(remote, SocketFlags::CLOEXEC).ok()
            }
            _ => rustix::net::accept_with(&sockets.local, SocketFlags::CLOEXEC).ok(),
        };
        while let Some(socket) = self.sockets.as_ref().and_then(listener) {
            let added = if is_local {
                let is_known = can_tell_users_apart();
                let role =
                    if is_known { Role::Client } else { Role::Unauthenticated(Instant::now()) };
                own_process_at(&socket)
                    .and_then(|it| self.add(MonitorChannel::new(socket), role, it))
            } else {
                let unauthenticated = Role::Unauthenticated(Instant::now());
                MonitorChannel::between_hosts(socket)
                    .and_then(|channel| self.add(channel, unauthenticated, None))
            };
            added.into_iter().for_each(|key| self.read_messages(key));
            let most = MAX_UNAUTHENTICATED
                + self.manager.hosts().host_count().min(self.tree_width) as usize;
            let unauthenticated = self.contacts.iter().filter_map(|(key, it)| match it.role {
                Role::Unauthenticated(since) => Some((since, key)),
                _ => None,
            });
            if let Some((_, oldest)) =
                unauthenticated.clone().min().filter(|_| unauthenticated.count() > most)
            {
                self.contacts.remove(oldest);
            }
        }
    }

    fn read_messages(&mut self, key: usize) {
        // The process is checked before the channel is read, so that the last messages of a dead process are
        // not missed.
        let process = self.contacts.get(key).and_then(|it| it.process.as_ref());
        let has_ended = process.is_some_and(PeerProcess::has_ended);
        while let Some(contact) = self.contacts.get_mut(key) {
            contact.channel.flush();
            let is_unauthenticated = matches!(contact.role, Role::Unauthenticated(_));
            let most_bytes = if is_unauthenticated { MAX_HELLO_BYTES } else { MAX_MESSAGE_BYTES };
            match contact.channel.receive(most_bytes) {
                Ok(Some(message)) => self.handle_message(key, message),
                Ok(None) if has_ended => {
                    return self.handle_disconnect(key, ErrorKind::UnexpectedEof);
                }
                Ok(None) => return,
                Err(error) => return self.handle_disconnect(key, error.kind()),
            }
        }
    }

    fn handle_message(&mut self, key: usize, message: MonitorMessage) {
        match (self.contacts[key].role, message) {
            (
                Role::Unauthenticated(_) | Role::Client,
                MonitorMessage::Hello { secret, rank, host },
            ) if u128::from_ne_bytes(secret) == u128::from_ne_bytes(self.secret) => {
                self.contacts[key].role = Role::Child(rank);
                self.host_names.insert(self.manager.hosts().host_of(rank), host);
                self.probe_of(rank).into_iter().for_each(|probe| _ = self.remove_contact(probe));
                self.bring_up_to_date(key);
            }
            (Role::Unauthenticated(_) | Role::Client, MonitorMessage::Detour { secret })
                if u128::from_ne_bytes(secret) == u128::from_ne_bytes(self.secret) =>
            {
                self.contacts[key].role = Role::Client;
            }
            (Role::Unauthenticated(_) | Role::Client, MonitorMessage::Subscribe { secret })
                if u128::from_ne_bytes(secret) == u128::from_ne_bytes(self.subscribers_secret) =>
            {
                self.contacts[key].role = Role::Subscriber;
                self.lost_ranks.send_all(&mut self.contacts[key].channel);
            }
            (Role::Relay(relay), MonitorMessage::Lost(LostRank { rank, fault, .. })) => {
                self.lose_member(ProcessName { rank, ..relay }, None, &fault)
            }
            (Role::Relay(_), MonitorMessage::BrokenConnection(broken)) => {
                self.monitored.lose(&Loss::Connection(broken.clone()));
                self.confirm_if_own(broken)
            }
            (role, MonitorMessage::Standstill(standstill, number))
                if role.rank().is_some() || matches!(role, Role::Relay(_)) =>
            {
                self.note_standstill(standstill, number, Some(key))
            }
            (Role::Relay(_), _) => {}
            (Role::Unauthenticated(_) | Role::Subscriber, _)
            | (
                _,
                MonitorMessage::Hello { .. }
                | MonitorMessage::Detour { .. }
                | MonitorMessage::Subscribe { .. },
            ) => _ = self.remove_contact(key),
            (_, MonitorMessage::Finalizing(ranks)) => self.note_finalizing(ranks),
            (_, MonitorMessage::BrokenConnection(broken)) => {
                self.note_broken_connection(broken, Some(key))
            }
            (_, MonitorMessage::Lost(loss)) => self.note_lost_rank(loss, Some(key)),
            (_, MonitorMessage::Partitioned) => self.note_partition(Some(key)),
            (_, MonitorMessage::Paused(is_paused)) => self.note_pause(key, is_paused),
            (_, MonitorMessage::End(status)) => self.end_job(status, Some(key)),
            (_, MonitorMessage::ShutDown) => {
                self.shut_down(Some(key));
                if !self.lost_ranks.is_empty() || self.broken_connections.divide_the_job() {
                    self.monitored.release();
                }
            }
            (
                _,
                MonitorMessage::Restart
                | MonitorMessage::NoRestart(_)
                | MonitorMessage::Standstill(..),
            ) => {}
            (_, MonitorMessage::Ask { id, kind, timeout, skipped }) => {
                self.answer(key, id, kind, timeout, skipped)
            }
            (_, MonitorMessage::Asked { id }) => self.take_acknowledgement(key, id),
            (_, MonitorMessage::Answer { id, reply }) => self.take_answer(key, id, reply),
        }
    }

    fn handle_disconnect(&mut self, key: usize, how: ErrorKind) {
        let Contact { role, process, is_paused, .. } = self.remove_contact(key);
        if let Role::Relay(relay) = role {
            return self.replace_relay(relay, how);
        } else if let Role::Probe(_) = role {
            self.lost_ranks.probe_soon();
        }
        let Some(rank) = role.rank().filter(|_| !self.is_ending) else { return };
        let fault =
            process.map_or_else(|| Fault::of_closed_channel(how), |process| process.fault());
        self.detect_loss(rank, self.pauses.judge(fault, is_paused));
        if role == Role::Parent(rank) {
            self.find_a_parent();
        }
    }

    /// Disconnects from a parent that is known to be lost. Other ranks may see its host stop answering
    /// before this rank's channel times out.
    pub fn leave_a_lost_parent(&mut self) {
        let is_lost = |it: &Contact| match it.role {
            Role::Parent(rank) => !self.is_on_this_host(rank) && self.lost_ranks.has(rank),
            _ => false,
        };
        if let Some((key, _)) = self.contacts.iter().find(|(_, it)| is_lost(it)) {
            self.handle_disconnect(key, ErrorKind::UnexpectedEof);
        }
    }

    fn lose_manager(&mut self) {
        if self.is_ending {
            return;
        } else if self.manager.leads_host() {
            let end = if self.recovers { "its ranks end" } else { "the job ends" };
            say(format_args!("the launcher has gone from {}, so {end}", host_name()));
        }
        if self.recovers {
            // It may have gone from this host alone. If not, the others see that for themselves.
            self.is_ending = true;
            self.exit_timer.schedule(Duration::ZERO, 1, String::new());
        } else {
            self.end_job(1, None);
        }
    }
}

/// Whether a peer's user id can be trusted. A user namespace shows all the users that it does not map as one
/// id, which may be this process's own.
fn can_tell_users_apart() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let maps_all = read("/proc/self/uid_map").trim_end().ends_with(&u32::MAX.to_string());
        let unmapped = read("/proc/sys/kernel/overflowuid").trim().parse().unwrap_or(65534);
        maps_all || rustix::process::geteuid().as_raw() != unmapped
    });
    *CAN
}

/// The process at the other end of `socket`, if it is visible from here. Fails if it is another user's.
fn own_process_at(socket: impl AsFd) -> io::Result<Option<PeerProcess>> {
    let (pid, user) = credentials_of(socket.as_fd())?;
    let is_ours = user == rustix::process::geteuid().as_raw();
    if is_ours {
        Ok(pid.and_then(PeerProcess::open))
    } else {
        Err(ErrorKind::PermissionDenied.into())
    }
}
