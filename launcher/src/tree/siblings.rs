//! Takes lookups straight from a relay to the other relays of its parent, its *siblings*. The parent would otherwise
//! carry an address for nearly every rank below it.
//!
//! This stands between a relay's children and its parent. A relay listens once all its ranks are in their first
//! barrier, and the parent introduces the siblings before it ends that barrier. A connection is made at the first
//! lookup that needs it. If it fails, then or later, the lookups go to the parent, which alone reports losses.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_monitor::frame;
use weft_process::detach;
use weft_transport::nic::{self, probe::Probe};

use super::Children;
use super::handshake::{Listener, Passwords, authenticate};
use crate::pmi_relay::{HostKey, PmiUpdate};
use crate::proxy_protocol::{ProxyCommand, ProxyEvent};

/// It is short, since a lookup waits this long where a firewall drops packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ADDRESSES: usize = 8;

/// Where a relay listens, and the hosts that it answers for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sibling {
    hosts: Vec<Range<u32>>,
    addresses: Vec<IpAddr>,
    port: u16,
    passwords: Passwords,
}

#[derive(Serialize, Deserialize)]
struct Request {
    key: HostKey,
    /// How many barriers have ended at the asker. A value shows only after its barrier, whose end may reach the
    /// asker first.
    barriers: u64,
}

type Reply = (HostKey, Option<String>);

#[derive(Clone)]
pub(super) struct Siblings(Arc<Mutex<State>>);

struct State {
    children: Children,
    /// This relay's hosts, until it listens. `None` if it has no siblings.
    unannounced: Option<Vec<Range<u32>>>,
    routes: Vec<Route>,
    /// Whether a connection has failed. No lookup then waits for a new one, so that timeouts do not add up.
    has_failures: bool,
    barriers: u64,
    /// The requests of siblings that are a barrier ahead.
    early: Vec<(Request, Sender<Reply>)>,
    /// Who waits for each answer from the children.
    askers: HashMap<HostKey, Vec<Asker>>,
}

enum Asker {
    Parent,
    Sibling(Sender<Reply>),
}

struct Route {
    sibling: Sibling,
    connection: Connection,
    unanswered: HashSet<HostKey>,
}

enum Connection {
    Untried,
    Opening(Sender<Request>),
    Open(Sender<Request>),
    Failed,
}

impl Siblings {
    /// `hosts` are the numbers of this relay's hosts, or `None` if it has no siblings.
    pub fn new(children: Children, hosts: Option<Vec<u32>>) -> Self {
        let runs = |hosts: Vec<u32>| {
            hosts.chunk_by(|a, b| a + 1 == *b).map(|it| it[0]..it[0] + it.len() as u32).collect()
        };
        let (routes, has_failures, barriers, early, askers) = Default::default();
        let unannounced = hosts.map(runs);
        let state = State { children, unannounced, routes, has_failures, barriers, early, askers };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Takes a command from the parent.
    pub fn pass_down(&self, command: ProxyCommand) {
        let mut state = self.0.lock();
        match command {
            ProxyCommand::Siblings(siblings) => {
                state.routes.extend(siblings.into_iter().map(Route::to))
            }
            ProxyCommand::PmiUpdate(PmiUpdate::Lookup(key)) => {
                state.ask_children(key, Asker::Parent)
            }
            ProxyCommand::PmiUpdate(PmiUpdate::Arrived) => {
                state.children.send(command);
                state.barriers += 1;
                for (request, replies) in std::mem::take(&mut state.early) {
                    state.serve(request, replies);
                }
            }
            command => state.children.send(command),
        }
    }

    /// Takes an event of the children. Returns what the parent is to be sent.
    pub fn pass_up(&self, event: ProxyEvent) -> impl Iterator<Item = ProxyEvent> + use<> {
        let mut announcement = None;
        let is_for_parent = match &event {
            ProxyEvent::PmiUpdate(PmiUpdate::Lookup(key)) => !self.ask_sibling(key),
            ProxyEvent::PmiUpdate(PmiUpdate::Answer(key, value)) => {
                self.0.lock().answer(key, value)
            }
            ProxyEvent::PmiUpdate(PmiUpdate::Arrived) => {
                let hosts = self.0.lock().unannounced.take();
                announcement = hosts.and_then(|it| self.listen(it).ok()).map(ProxyEvent::Listening);
                true
            }
            _ => true,
        };
        announcement.into_iter().chain(is_for_parent.then_some(event))
    }

    fn listen(&self, hosts: Vec<Range<u32>>) -> io::Result<Sibling> {
        let (mut listener, this) = (Listener::open()?, self.clone());
        let addresses = nic::outward_addresses().take(MAX_ADDRESSES).collect();
        let own = Sibling { hosts, addresses, port: listener.port, passwords: listener.passwords };
        detach("siblings", move || {
            while let Ok(socket) = listener.accept() {
                let (this, (replies, queue)) = (this.clone(), mpsc::channel());
                let serve = move |request| this.0.lock().serve(request, replies.clone());
                _ = detach("sibling", move || exchange(socket, queue, serve));
            }
        })?;
        Ok(own)
    }

    /// Returns false if the lookup is to go to the parent.
    fn ask_sibling(&self, key: &HostKey) -> bool {
        let State { routes, has_failures, barriers, .. } = &mut *self.0.lock();
        let has_host = |it: &Route| it.sibling.hosts.iter().any(|it| it.contains(&key.host));
        let Some(number) = routes.iter().position(has_host) else { return false };
        let route = &mut routes[number];
        if matches!(route.connection, Connection::Untried) {
            let (this, sibling, (requests, queue)) =
                (self.clone(), route.sibling.clone(), mpsc::channel());
            let call = detach("sibling", move || this.call(number, &sibling, queue));
            route.connection = call.map_or(Connection::Failed, |()| Connection::Opening(requests));
        }
        let requests = match &route.connection {
            Connection::Opening(requests) if !*has_failures => requests,
            Connection::Open(requests) => requests,
            _ => return false,
        };
        // If the connection has just ended, `call` finds the key among the unanswered.
        _ = requests.send(Request { key: key.clone(), barriers: *barriers });
        route.unanswered.insert(key.clone());
        true
    }

    /// Runs the connection of route `number`, and then leaves its open lookups to the parent.
    fn call(&self, number: usize, sibling: &Sibling, queue: Receiver<Request>) {
        if let Ok(socket) = sibling.connect() {
            self.0.lock().routes[number].note_open();
            exchange(socket, queue, |(key, value): Reply| {
                let mut state = self.0.lock();
                state.routes[number].unanswered.remove(&key);
                state.children.send(ProxyCommand::PmiUpdate(PmiUpdate::Answer(key, value)));
            });
        }
        let State { routes, has_failures, children, .. } = &mut *self.0.lock();
        (routes[number].connection, *has_failures) = (Connection::Failed, true);
        for key in routes[number].unanswered.drain() {
            children.emit(ProxyEvent::PmiUpdate(PmiUpdate::Lookup(key)));
        }
    }
}

impl State {
    fn serve(&mut self, request: Request, replies: Sender<Reply>) {
        match request.barriers > self.barriers {
            true => self.early.push((request, replies)),
            false => self.ask_children(request.key, Asker::Sibling(replies)),
        }
    }

    fn ask_children(&mut self, key: HostKey, asker: Asker) {
        let askers = self.askers.entry(key.clone()).or_default();
        askers.push(asker);
        if askers.len() == 1 {
            self.children.send(ProxyCommand::PmiUpdate(PmiUpdate::Lookup(key)));
        }
    }

    /// Answers the siblings that wait for `key`. Returns whether the parent does too.
    fn answer(&mut self, key: &HostKey, value: &Option<String>) -> bool {
        let mut is_for_parent = false;
        for asker in self.askers.remove(key).unwrap_or_default() {
            match asker {
                Asker::Parent => is_for_parent = true,
                Asker::Sibling(replies) => _ = replies.send((key.clone(), value.clone())),
            }
        }
        is_for_parent
    }
}

impl Route {
    fn to(sibling: Sibling) -> Self {
        Self { sibling, connection: Connection::Untried, unanswered: HashSet::new() }
    }

    fn note_open(&mut self) {
        if let Connection::Opening(requests) = &self.connection {
            self.connection = Connection::Open(requests.clone());
        }
    }
}

impl Sibling {
    fn connect(&self) -> io::Result<TcpStream> {
        // An address that both hosts have, such as that of Docker's bridge, leads back here.
        let ours = Vec::from_iter(nic::outward_addresses());
        let mut theirs =
            Vec::from_iter(self.addresses.iter().copied().filter(|it| !ours.contains(it)));
        if theirs.is_empty() {
            theirs.push(Ipv4Addr::LOCALHOST.into());
        }
        let socket = Probe::start(theirs.into_iter(), self.port, CONNECT_TIMEOUT).into_first();
        authenticate(socket.ok_or(ErrorKind::HostUnreachable)?.into(), &self.passwords)
    }
}

/// Writes what `queue` brings and has `accept` take what arrives, until the connection ends. The writing has a thread
/// of its own, so that a suspended sibling holds up nothing else.
fn exchange<Out: Serialize + Send + 'static, In: DeserializeOwned>(
    socket: TcpStream,
    queue: Receiver<Out>,
    accept: impl FnMut(In),
) {
    let socket = Arc::new(socket);
    let writer = Arc::clone(&socket);
    let write = move || {
        _ = queue.iter().try_for_each(|message| frame::send(&*writer, &message));
        _ = writer.shutdown(Shutdown::Both);
    };
    if detach("sibling", write).is_ok() {
        let mut reader = BufReader::new(&*socket);
        std::iter::from_fn(|| frame::receive(&mut reader).ok()).for_each(accept);
    }
    _ = socket.shutdown(Shutdown::Both);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Parent;

    /// A relay with no children passes every lookup back up, which shows when it has taken one.
    #[test]
    fn request_from_a_barrier_ahead_waits_for_the_end_of_that_barrier() {
        let (children, events) = Children::start(Vec::new(), Parent::Relay);
        let (siblings, key) = (Siblings::new(children, None), HostKey { host: 3, key: "k".into() });
        let (replies, replied) = mpsc::channel();
        siblings.0.lock().serve(Request { key: key.clone(), barriers: 1 }, replies);
        assert!(events.try_recv().is_err());
        siblings.pass_down(ProxyCommand::PmiUpdate(PmiUpdate::Arrived));
        assert!(
            matches!(events.try_recv(), Ok(ProxyEvent::PmiUpdate(PmiUpdate::Lookup(it))) if it == key)
        );

        let answer = ProxyEvent::PmiUpdate(PmiUpdate::Answer(key.clone(), Some("v".into())));
        assert_eq!(siblings.pass_up(answer).count(), 0);
        assert_eq!(replied.try_recv(), Ok((key, Some("v".into()))));
    }
}
