//! Makes the children of a node look like one proxy: it passes each command to the children that it concerns,
//! and merges their events.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use weft_process::detach;

use super::link::{Link, QueuedCommand};
use super::{Sibling, Subtree};
use crate::failure::Failure;
use crate::pmi_relay::{Destination, PmiRelay, PmiUpdate};
use crate::proxy_protocol::{ProxyCommand, ProxyEvent};

/// How long a child may take after the command to kill. A proxy gives up on its own processes a little sooner.
const KILL_TO_ABANDON: Duration = Duration::from_secs(12);
/// How much longer it may take for each level of relays, so that a relay has time to abandon its own children.
const ABANDON_MARGIN: Duration = Duration::from_secs(1);

/// The process that has the children.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parent {
    Launcher,
    Relay,
}

/// Any thread may use this, and no call waits for a child unless it says so.
#[derive(Clone)]
pub(crate) struct Children(Arc<Mutex<State>>);

struct State {
    children: Vec<Child>,
    /// The number of the child that leads to each host.
    child_of_host: HashMap<u32, usize>,
    pmi: PmiRelay,
    /// The children that listen for their siblings, until they are introduced to each other.
    listening: Vec<(usize, Sibling)>,
    /// `None` once all children have gone.
    events: Option<Sender<ProxyEvent>>,
    running: usize,
    present: usize,
    /// How many children have yet to take the last chunk of input.
    owed_acks: usize,
    /// Whether the job is being ended, so that a further failure is of no interest.
    is_ending: bool,
    is_killed: bool,
    kill_to_abandon: Duration,
}

struct Child {
    /// `None` if it could not be started.
    link: Option<Arc<Link>>,
    /// Dropping this closes the child's input, which lets it exit.
    queue: Option<Sender<Arc<QueuedCommand>>>,
    takes_heartbeats: bool,
    wants_input: bool,
    owes_ack: bool,
    is_running: bool,
}

impl Children {
    /// Starts a child for each subtree. The events end when all children have exited.
    pub fn start(subtrees: Vec<Subtree>, parent: Parent) -> (Self, Receiver<ProxyEvent>) {
        let ((events, merged), count) = (mpsc::channel(), subtrees.len());
        let (mut children, mut child_of_host, mut queues) =
            (Vec::new(), HashMap::new(), Vec::new());
        for (number, subtree) in subtrees.iter().enumerate() {
            let (queue, commands) = mpsc::channel();
            queues.push(commands);
            child_of_host.extend(subtree.hosts.iter().map(|host| (host.index, number)));
            children.push(Child {
                link: None,
                queue: Some(queue),
                takes_heartbeats: parent == Parent::Relay || subtree.agent.is_remote(),
                wants_input: subtree.has_readers(),
                owes_ack: false,
                is_running: true,
            });
        }
        let relay_levels = subtrees.iter().map(Subtree::relay_levels).max().unwrap_or(0);
        let all = Self(Arc::new(Mutex::new(State {
            children,
            child_of_host,
            pmi: PmiRelay::new(count, parent == Parent::Launcher),
            listening: Vec::new(),
            events: Some(events),
            running: count,
            present: count,
            owed_acks: 0,
            is_ending: false,
            is_killed: false,
            kill_to_abandon: KILL_TO_ABANDON + ABANDON_MARGIN * relay_levels,
        })));
        let relays = subtrees.iter().filter(|it| it.hosts.len() > 1).count();
        for (number, (mut subtree, commands)) in subtrees.into_iter().zip(queues).enumerate() {
            subtree.has_siblings = relays > 1;
            let inbox = Inbox { all: all.clone(), number };
            if all.is_ending() {
                inbox.end(None);
                continue;
            }
            match Link::start(subtree, parent, commands, inbox.clone()) {
                Ok(link) => all.0.lock().children[number].link = Some(link),
                Err(failure) => inbox.end(Some(failure)),
            }
        }
        (all, merged)
    }

    pub fn send(&self, command: ProxyCommand) {
        self.0.lock().pass_down(QueuedCommand::new(command));
    }

    /// As [`send`](Self::send), and waits up to `timeout` until the command has left this process.
    pub fn send_and_wait(&self, command: ProxyCommand, timeout: Duration) {
        let (taken, is_taken) = mpsc::channel();
        self.0.lock().pass_down(QueuedCommand { command, _taken: Some(taken) });
        _ = is_taken.recv_timeout(timeout);
    }

    /// Lets the children exit, and kills the ranks of those that have not finished.
    pub fn close(&self) {
        let mut state = self.0.lock();
        if state.running > 0 {
            state.pass_down(QueuedCommand::new(ProxyCommand::Kill));
        }
        state.children.iter_mut().for_each(|child| child.queue = None);
    }

    /// Reports a failure of this process's own among the children's events.
    pub fn fail(&self, failure: Failure) {
        self.0.lock().fail(failure);
    }

    /// Adds `event` to the children's events.
    pub(super) fn emit(&self, event: ProxyEvent) {
        self.0.lock().emit(event);
    }

    /// Whether the job has failed or has been told to end.
    pub fn is_ending(&self) -> bool {
        self.0.lock().is_ending
    }
}

/// Takes what one child's link has to tell.
#[derive(Clone)]
pub(super) struct Inbox {
    all: Children,
    number: usize,
}

impl Inbox {
    pub fn accept(&self, event: ProxyEvent) {
        self.all.0.lock().pass_up(self.number, event);
    }

    /// Closes the child's input. Returns whether the job still needed the child.
    pub fn close(&self) -> bool {
        self.all.0.lock().children[self.number].queue.take().is_some()
    }

    /// The child has gone.
    pub fn end(self, failure: Option<Failure>) {
        let mut state = self.all.0.lock();
        failure.into_iter().for_each(|it| state.fail(it));
        state.finish(self.number, false);
        state.present -= 1;
        if state.present == 0 {
            state.events = None;
        }
    }
}

impl State {
    fn pass_down(&mut self, queued: QueuedCommand) {
        let queued = Arc::new(queued);
        let to_all = |children: &[Child]| children.iter().for_each(|child| child.send(&queued));
        match &queued.command {
            ProxyCommand::Resume { host, .. } | ProxyCommand::Report { host } => {
                self.child_of_host.get(host).inspect(|&&it| self.children[it].send(&queued));
            }
            ProxyCommand::Input(chunk) => {
                for child in self.children.iter_mut().filter(|child| child.wants_input) {
                    child.send(&queued);
                    child.owes_ack = !chunk.is_empty();
                    self.owed_acks += usize::from(child.owes_ack);
                }
                if !chunk.is_empty() && self.owed_acks == 0 {
                    self.emit(ProxyEvent::InputTaken { wants_more: false });
                }
            }
            ProxyCommand::PmiUpdate(update) => {
                self.pmi.accept_from_parent(update.clone(), &self.child_of_host);
                self.send_pmi_updates();
            }
            ProxyCommand::Heartbeat => {
                self.children
                    .iter()
                    .filter(|it| it.takes_heartbeats)
                    .for_each(|it| it.send(&queued));
            }
            ProxyCommand::Siblings(_) => unreachable!("a relay keeps these for itself"),
            ProxyCommand::Signal(_) => to_all(&self.children),
            ProxyCommand::End(_) => {
                self.is_ending = true;
                to_all(&self.children);
            }
            ProxyCommand::Kill if self.is_killed => {}
            ProxyCommand::Kill => {
                (self.is_ending, self.is_killed) = (true, true);
                to_all(&self.children);
                let links = Vec::from_iter(self.children.iter().filter_map(|it| it.link.clone()));
                links.iter().for_each(|link| link.give_up_if_silent());
                let delay = self.kill_to_abandon;
                _ = detach("abandon", move || {
                    std::thread::sleep(delay);
                    links.iter().for_each(|link| link.kill());
                });
            }
        }
    }

    fn pass_up(&mut self, number: usize, event: ProxyEvent) {
        match event {
            ProxyEvent::PmiUpdate(update) => {
                self.pmi.accept_from_child(number, update, &self.child_of_host);
                self.send_pmi_updates();
            }
            ProxyEvent::Listening(sibling) => self.listening.push((number, sibling)),
            ProxyEvent::InputTaken { wants_more } => self.note_ack(number, wants_more),
            ProxyEvent::Failed(failure) => self.fail(failure),
            ProxyEvent::Finished { holds_keys } => self.finish(number, holds_keys),
            event => self.emit(event),
        }
    }

    fn fail(&mut self, failure: Failure) {
        if !self.is_ending {
            self.is_ending = !failure.is_a_loss();
            self.emit(ProxyEvent::Failed(failure));
        }
    }

    fn note_ack(&mut self, number: usize, wants_more: bool) {
        let child = &mut self.children[number];
        child.wants_input &= wants_more;
        if std::mem::take(&mut child.owes_ack) {
            self.owed_acks -= 1;
            if self.owed_acks == 0 {
                let wants_more = self.children.iter().any(|child| child.wants_input);
                self.emit(ProxyEvent::InputTaken { wants_more });
            }
        }
    }

    fn finish(&mut self, number: usize, holds_keys: bool) {
        self.note_ack(number, false);
        if !holds_keys {
            self.children[number].queue = None;
            // After a failure, a rank that got no address would only add a second message to the cause.
            if !self.is_ending {
                self.pmi.note_keyless(number);
                self.send_pmi_updates();
            }
        }
        if std::mem::take(&mut self.children[number].is_running) {
            self.running -= 1;
            if self.running == 0 {
                let holds_keys = self.children.iter().any(|child| child.queue.is_some());
                self.emit(ProxyEvent::Finished { holds_keys });
            }
        }
    }

    fn send_pmi_updates(&mut self) {
        for (destination, update) in self.pmi.take_updates() {
            if destination == Destination::Children && update == PmiUpdate::Arrived {
                self.introduce_siblings();
            }
            let children = match destination {
                Destination::Parent => {
                    self.emit(ProxyEvent::PmiUpdate(update));
                    continue;
                }
                Destination::Child(number) => &self.children[number..=number],
                Destination::Children => &self.children[..],
            };
            let queued = Arc::new(QueuedCommand::new(ProxyCommand::PmiUpdate(update)));
            children.iter().for_each(|child| child.send(&queued));
        }
    }

    fn introduce_siblings(&mut self) {
        let (numbers, siblings): (Vec<_>, _) = self.listening.drain(..).unzip();
        let queued = Arc::new(QueuedCommand::new(ProxyCommand::Siblings(siblings)));
        numbers.into_iter().for_each(|number| self.children[number].send(&queued));
    }

    fn emit(&self, event: ProxyEvent) {
        _ = self.events.as_ref().map(|events| events.send(event));
    }
}

impl Child {
    /// If the child has gone, its link reports that.
    fn send(&self, command: &Arc<QueuedCommand>) {
        _ = self.queue.as_ref().map(|queue| queue.send(Arc::clone(command)));
    }
}
