//! One rank's sentinel: its lines, and what it does with each message.

use std::io::{self, ErrorKind};
use std::net::SocketAddrV4;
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

use crate::cause::Process;
use crate::connected::ConnectedJobs;
use crate::cuts::Cuts;
use crate::fate::Fate;
use crate::frame::MAX_MESSAGE_BYTES;
use crate::line::{Line, Message, Poller};
use crate::losses::{Loss, Losses};
use crate::pauses::Pauses;
use crate::restart::KeptLines;
use crate::survey::Surveys;
use crate::{Fault, MonitorSockets, MonitoredRank, ProcessName, Secret, address_of, time_limit};

/// When one rank ends the job, the others get a moment. Often all are leaving, and only one prints why.
pub const END_DELAY: Duration = Duration::from_millis(250);
/// With more callers that have not said the secret, besides one for each host, the oldest is dropped.
const MAX_STRANGERS: usize = 256;
const MAX_HELLO_BYTES: usize = 64;

// The keys of what is polled besides the contacts.
pub const WAKE_UP: usize = usize::MAX / 2;
const LOCAL_POST: usize = usize::MAX;
const REMOTE_POST: usize = usize::MAX - 1;
const MANAGER: usize = usize::MAX - 2;
const TIME_LIMIT: usize = usize::MAX - 3;
const GUESTS: usize = usize::MAX - 4;
const CUTS: usize = usize::MAX - 5;

pub struct Sentinel {
    pub manager: Arc<Manager>,
    pub ward: Box<dyn MonitoredRank>,
    pub contacts: Slab<Contact>,
    pub losses: Losses,
    pub pauses: Pauses,
    pub surveys: Surveys,
    pub fate: Fate,
    /// Whether the job's end has a known cause, so that no later death is news.
    pub is_ending: bool,
    pub cuts: Cuts,
    pub connected: ConnectedJobs,
    /// What a process of a connected job says to subscribe.
    pub subscribers_secret: Secret,
    pub kept_lines: KeptLines,
    /// Until the watch is over.
    post: Option<MonitorSockets>,
    poller: Arc<Poller>,
    secret: Secret,
}

pub struct Contact {
    pub line: Line,
    pub role: Role,
    /// How many questions it has yet to answer.
    pub debts: usize,
    /// What it has last said of that, if anything.
    pub is_paused: Option<bool>,
    process: Option<Process>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It has called at this time, from the network or as a user that cannot be told.
    Stranger(Instant),
    /// It is on this host and of this user, and has not said that it is a rank.
    Visitor,
    Parent(u32),
    Child(u32),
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

impl Sentinel {
    pub fn new(
        post: MonitorSockets,
        manager: Arc<Manager>,
        secret: Secret,
        settings: &Settings,
        ward: Box<dyn MonitoredRank>,
    ) -> io::Result<Self> {
        let (poller, cuts, mut subscribers_secret) =
            (Poller::new()?, Cuts::new()?, Secret::default());
        getrandom::fill(&mut subscribers_secret).map_err(|it| io::Error::other(it.to_string()))?;
        let sources = [
            (Some(post.local.as_fd()), LOCAL_POST, EventFlags::IN),
            (post.remote.as_ref().map(AsFd::as_fd), REMOTE_POST, EventFlags::IN),
            (manager.socket(), MANAGER, EventFlags::RDHUP),
            (time_limit::arm(), TIME_LIMIT, EventFlags::IN),
            (Some(cuts.alarm.as_fd()), CUTS, EventFlags::IN),
        ];
        for (fd, key, changes) in sources {
            fd.map_or(Ok(()), |fd| poller.watch(fd, key, changes))?;
        }
        let mut sentinel = Self {
            fate: Fate::new(Arc::clone(&manager)),
            manager,
            ward,
            contacts: Slab::new(),
            losses: Losses::new(settings.grace.0),
            pauses: Pauses::default(),
            surveys: Surveys::new(settings.deadlock),
            is_ending: false,
            cuts,
            connected: ConnectedJobs::default(),
            subscribers_secret,
            kept_lines: KeptLines::default(),
            post: Some(post),
            poller: Arc::new(poller),
            secret,
        };
        sentinel.report_for_duty();
        Ok(sentinel)
    }

    pub fn poller(&self) -> Arc<Poller> {
        Arc::clone(&self.poller)
    }

    /// When there will be work even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let surveys = self.surveys.deadline(self.is_root());
        [self.losses.deadline(), self.cuts.deadline(), surveys].into_iter().flatten().min()
    }

    /// Deals with the descriptors that are `ready`, and with what is due. Returns whether the watch goes on.
    pub fn serve(&mut self, ready: &[usize]) -> bool {
        for &key in ready {
            match key {
                _ if self.post.is_none() => {}
                LOCAL_POST | REMOTE_POST => self.admit(key == LOCAL_POST),
                WAKE_UP => {}
                MANAGER => self.lose_manager(),
                TIME_LIMIT => self.meet_time_limit(),
                GUESTS => self.lose_ended_guests(),
                CUTS => self.cuts.hear_alarm(self.pauses.have_begun),
                contact => self.hear(contact),
            }
        }
        if self.post.is_some() {
            self.tend_losses();
            self.tend_surveys();
            self.tend_cuts();
            self.tend_pause();
        }
        self.post.is_some()
    }

    pub fn is_root(&self) -> bool {
        !self.contacts.iter().any(|(_, it)| matches!(it.role, Role::Parent(_)))
    }

    /// Tells every neighbour in the tree but the one that the news is `from`.
    pub fn flood(&mut self, message: &Message, from: Option<usize>) {
        let neighbours = self.contacts.iter_mut().filter(|(_, it)| it.role.rank().is_some());
        neighbours.filter(|(key, _)| Some(*key) != from).for_each(|(_, it)| it.line.send(message));
    }

    pub fn end_job(&mut self, status: u8, from: Option<usize>) {
        self.is_ending = true;
        self.fate.seal(END_DELAY, status, String::new());
        self.flood(&Message::End(status), from);
    }

    pub fn stand_down(&mut self, from: Option<usize>) {
        time_limit::disarm();
        self.flood(&Message::Over, from);
        self.post.take().into_iter().for_each(MonitorSockets::close);
        for Contact { line, role, process, .. } in self.contacts.drain() {
            // weft's launcher fails a fence that waits for a rank that has ended.
            if let Some(rank) = role.rank().filter(|_| !self.manager.is_weft()) {
                self.kept_lines.keep(rank, role == Role::Parent(rank), line, process);
            }
        }
        self.connected = ConnectedJobs::default();
    }

    /// Has the end of a guest's process reported.
    pub fn watch_guest(&self, process: &Process) -> io::Result<()> {
        self.poller.watch(process, GUESTS, EventFlags::IN)
    }

    /// The TCP port of the post. A job on one host has none until `open` makes it.
    pub fn remote_port(&mut self, open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<u16> {
        let remote = match &mut self.post.as_mut().ok_or(ErrorKind::NotConnected)?.remote {
            Some(remote) => remote,
            absent => {
                let remote = open()?;
                self.poller.watch(&remote, REMOTE_POST, EventFlags::IN)?;
                absent.insert(remote)
            }
        };
        Ok(SocketAddrV4::try_from(rustix::net::getsockname(remote)?)?.port())
    }

    pub fn attach_to(&mut self, parent: u32) -> io::Result<()> {
        let (line, process) = self.call(parent)?;
        let key = self.add(line, Role::Parent(parent), process)?;
        let hello = Message::Hello { secret: self.secret, rank: self.manager.rank() };
        self.contacts[key].line.send(&hello);
        self.bring_up_to_date(key);
        Ok(())
    }

    fn bring_up_to_date(&mut self, neighbour: usize) {
        self.pauses.tell(&mut self.contacts[neighbour].line);
        self.losses.tell(&mut self.contacts[neighbour].line);
        self.cuts.tell(&mut self.contacts[neighbour].line);
    }

    pub fn call(&self, rank: u32) -> io::Result<(Line, Option<Process>)> {
        if !self.is_near(rank) {
            return Ok((Line::between_hosts(self.ward.dial(rank)?)?, None));
        }
        Self::call_near(&self.manager.round_name(), rank)
    }

    pub fn call_near(job_name: &str, rank: u32) -> io::Result<(Line, Option<Process>)> {
        let socket = UnixStream::connect_addr(&address_of(job_name, rank)?)?;
        let process = own_process_at(&socket)?;
        Ok((Line::new(socket.into()), process))
    }

    pub fn is_near(&self, rank: u32) -> bool {
        self.manager.hosts().host_of(rank) == self.manager.hosts().host_of(self.manager.rank())
    }

    pub fn add(&mut self, line: Line, role: Role, process: Option<Process>) -> io::Result<usize> {
        let key = self.contacts.vacant_key();
        self.poller.watch(&line.socket, key, EventFlags::IN | EventFlags::OUT)?;
        process.iter().try_for_each(|process| self.poller.watch(process, key, EventFlags::IN))?;
        Ok(self.contacts.insert(Contact { line, role, debts: 0, is_paused: None, process }))
    }

    fn admit(&mut self, is_local: bool) {
        let listener = |post: &MonitorSockets| match &post.remote {
            Some(remote) if !is_local => {
                rustix::net::accept_with(remote, SocketFlags::CLOEXEC).ok()
            }
            _ => rustix::net::accept_with(&post.local, SocketFlags::CLOEXEC).ok(),
        };
        while let Some(socket) = self.post.as_ref().and_then(listener) {
            let added = if is_local {
                let is_known = can_tell_users_apart();
                let role = if is_known { Role::Visitor } else { Role::Stranger(Instant::now()) };
                own_process_at(&socket).and_then(|it| self.add(Line::new(socket), role, it))
            } else {
                let stranger = Role::Stranger(Instant::now());
                Line::between_hosts(socket).and_then(|line| self.add(line, stranger, None))
            };
            added.into_iter().for_each(|key| self.hear(key));
            let most = MAX_STRANGERS + self.manager.hosts().host_count() as usize;
            let strangers = self.contacts.iter().filter_map(|(key, it)| match it.role {
                Role::Stranger(since) => Some((since, key)),
                _ => None,
            });
            if let Some((_, oldest)) = strangers.clone().min().filter(|_| strangers.count() > most)
            {
                self.contacts.remove(oldest);
            }
        }
    }

    fn hear(&mut self, key: usize) {
        // It is asked first, so that the last words of one that has ended are read.
        let process = self.contacts.get(key).and_then(|it| it.process.as_ref());
        let has_ended = process.is_some_and(Process::has_ended);
        while let Some(contact) = self.contacts.get_mut(key) {
            contact.line.flush();
            let is_stranger = matches!(contact.role, Role::Stranger(_));
            match contact.line.receive(if is_stranger {
                MAX_HELLO_BYTES
            } else {
                MAX_MESSAGE_BYTES
            }) {
                Ok(Some(message)) => self.obey(key, message),
                Ok(None) if has_ended => return self.hang_up(key, ErrorKind::UnexpectedEof),
                Ok(None) => return,
                Err(error) => return self.hang_up(key, error.kind()),
            }
        }
    }

    fn obey(&mut self, key: usize, message: Message) {
        match (self.contacts[key].role, message) {
            (Role::Stranger(_) | Role::Visitor, Message::Hello { secret, rank })
                if u128::from_ne_bytes(secret) == u128::from_ne_bytes(self.secret) =>
            {
                self.contacts[key].role = Role::Child(rank);
                self.bring_up_to_date(key);
            }
            (Role::Stranger(_) | Role::Visitor, Message::Subscribe { secret })
                if u128::from_ne_bytes(secret) == u128::from_ne_bytes(self.subscribers_secret) =>
            {
                self.contacts[key].role = Role::Subscriber;
                self.losses.tell(&mut self.contacts[key].line);
            }
            (Role::Relay(relay), Message::Lost(Loss { rank, fault, .. })) => {
                self.lose_guest(ProcessName { rank, ..relay }, None, &fault)
            }
            (Role::Relay(_), Message::Cut(cut)) => self.ward.cut(&cut),
            (Role::Relay(_), _) => {}
            (Role::Stranger(_) | Role::Subscriber, _)
            | (_, Message::Hello { .. } | Message::Subscribe { .. }) => {
                _ = self.contacts.remove(key)
            }
            (_, Message::Finalizing(rank)) => self.note_finalizing(rank, Some(key)),
            (_, Message::Cut(cut)) => self.note_cut(cut, Some(key)),
            (_, Message::Lost(loss)) => self.note_loss(loss, Some(key)),
            (_, Message::Partitioned) => self.note_partition(Some(key)),
            (_, Message::Paused(is_paused)) => self.hear_of_pause(key, is_paused),
            (_, Message::End(status)) => self.end_job(status, Some(key)),
            (_, Message::Over) => {
                self.stand_down(Some(key));
                if !self.losses.is_empty() || self.cuts.divide_the_job() {
                    self.ward.release();
                }
            }
            (_, Message::Restart | Message::NoRestart(_)) => {}
            (_, Message::Ask { id, question, patience }) => {
                self.answer(key, id, question, patience)
            }
            (_, Message::Answer { id, findings }) => self.take_answer(key, id, findings),
        }
    }

    fn hang_up(&mut self, key: usize, how: ErrorKind) {
        let Contact { role, process, is_paused, .. } = self.contacts.remove(key);
        self.surveys.forget(key);
        if let Role::Relay(relay) = role {
            return self.replace_relay(relay, how);
        }
        let Some(rank) = role.rank().filter(|_| !self.is_ending) else { return };
        let fault = process.map_or_else(|| Fault::of_line(how), |process| process.fault());
        self.note_loss(Loss::new(rank, self.pauses.judge(fault, is_paused)), None);
        if role == Role::Parent(rank) {
            self.find_a_parent();
        }
    }

    /// Others may have seen the parent's host fall silent before this rank's line does.
    pub fn leave_a_lost_parent(&mut self) {
        let is_lost = |it: &Contact| matches!(it.role, Role::Parent(rank) if !self.is_near(rank) && self.losses.has(rank));
        if let Some((key, _)) = self.contacts.iter().find(|(_, it)| is_lost(it)) {
            self.hang_up(key, ErrorKind::UnexpectedEof);
        }
    }

    fn lose_manager(&mut self) {
        if !self.is_ending {
            if self.manager.leads_host() {
                say(format_args!("the launcher has gone from {}, so the job ends", host_name()));
            }
            self.end_job(1, None);
        }
    }
}

/// A user namespace shows all the users that it does not map as one, which may be this process's own.
fn can_tell_users_apart() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let maps_all = read("/proc/self/uid_map").trim_end().ends_with(&u32::MAX.to_string());
        let unmapped = read("/proc/sys/kernel/overflowuid").trim().parse().unwrap_or(65534);
        maps_all || rustix::process::geteuid().as_raw() != unmapped
    });
    *CAN
}

/// The process at the other end, where it can be seen. Fails if it is another user's.
fn own_process_at(socket: impl AsFd) -> io::Result<Option<Process>> {
    let (pid, user) = credentials_of(socket.as_fd())?;
    let is_ours = user == rustix::process::geteuid().as_raw();
    if is_ours { Ok(pid.and_then(Process::open)) } else { Err(ErrorKind::PermissionDenied.into()) }
}
