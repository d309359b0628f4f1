//! Joins the protocol to the transports.

mod abort;
mod access;
mod contexts;
mod guests;
mod head_start;
mod insight;
mod rendezvous;
mod transmit;
mod tuner;

use std::os::fd::RawFd;
use std::task::Waker;

use smallvec::SmallVec;
use weft_settings::{Rendezvous, Settings};
use weft_transport::{EndpointInfo, Fabric, Sink};

pub(crate) use self::tuner::Trial;
use self::tuner::Tuner;
use crate::datatype::Representation;
use crate::protocol::Protocol;
use crate::protocol::catcher::Catcher;
use crate::protocol::peer::Queued;
use crate::request::{Place, RequestId};
use crate::worker::Sleepers;
use crate::{
    Buffer, Caller, Completion, Error, MatchedMessage, PeerId, Request, Result, Selector,
    SendDescriptor, Status, TypeHash,
};

/// Where the addresses of the job's processes are published.
pub trait AddressBook: Send {
    /// How to reach `peer`. It is asked once, at the first packet to that peer.
    fn lookup(&mut self, peer: PeerId) -> Result<PeerAddress>;
}

/// How to reach a peer.
pub struct PeerAddress {
    /// Its [`Fabric::address`].
    pub address: Vec<u8>,
    /// Who we are to it.
    pub known_as: PeerId,
    /// Whether the process manager put it on this host.
    pub same_host: bool,
}

/// One rank's messaging. No call blocks, and none runs a user's code.
///
/// Starting an operation cannot fail: an error comes with its completion.
pub struct Engine {
    protocol: Protocol,
    fabric: Fabric,
    addresses: Box<dyn AddressBook>,
    platform: crate::Platform,
    guests: hashbrown::HashMap<PeerId, guests::Way>,
    eager_limit: Option<usize>,
    rendezvous: Rendezvous,
    tuner: Tuner,
    /// Where control packets are encoded.
    scratch: Vec<u8>,
    /// The kinds of route that have been logged.
    logged: Vec<EndpointInfo>,
    /// What the latest probe looked for.
    probed: Option<Selector>,
    is_halted: bool,
    pub(crate) sleepers: Sleepers,
}

impl Engine {
    pub(crate) fn new(
        fabric: Fabric,
        addresses: Box<dyn AddressBook>,
        platform: crate::Platform,
        settings: &Settings,
    ) -> Self {
        Self {
            protocol: Protocol::new(platform.representation, settings.unexpected_limit.as_u64()),
            fabric,
            addresses,
            platform,
            guests: hashbrown::HashMap::new(),
            eager_limit: settings.eager_limit.map(|limit| limit.as_u64() as usize),
            rendezvous: settings.rendezvous,
            tuner: Tuner::default(),
            scratch: Vec::new(),
            logged: Vec::new(),
            probed: None,
            is_halted: false,
            sleepers: Sleepers::default(),
        }
    }

    /// Starts a send. A short one that leaves at once returns [`Request::DONE`].
    #[inline(always)]
    pub fn send(&mut self, send: SendDescriptor, caller: Caller) -> Request {
        match self.send_at_once(&send) {
            true => Request::DONE,
            false => self.send_in_turn(send, caller),
        }
    }

    #[inline(never)]
    fn send_in_turn(&mut self, send: SendDescriptor, caller: Caller) -> Request {
        let peer = send.peer;
        let serial = self.protocol.peer(peer).backlog.next_serial();
        let request = self.protocol.requests.open(Place::Backlog(peer, serial));
        let queued = Queued { request: request.id(), send, caller, region: None };
        self.protocol.peer(peer).backlog.push(queued);
        self.transmit_to(peer);
        request
    }

    /// Starts a receive into `data`.
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, data: Buffer) -> Request {
        let request = self.protocol.receive(selector, data);
        self.work_if_any();
        request
    }

    /// Polls once, and up to `polls` more times, for a short message, and receives it if it is the first thing to happen.
    #[inline(always)]
    pub(crate) fn catch(
        &mut self,
        selector: Selector,
        data: &Buffer,
        polls: u32,
    ) -> Option<Status> {
        let mut catcher =
            Catcher::new(&mut self.protocol, selector, data).filter(|_| !self.is_halted)?;
        let mut polls_left = polls;
        while !self.fabric.poll(&mut catcher) && !catcher.is_sated() {
            polls_left = polls_left.checked_sub(1)?;
        }
        let caught = catcher.caught;
        self.work_if_any();
        self.sleepers.wake();
        caught
    }

    /// Describes the message that a receive would now get.
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Status>> {
        self.note_probe(selector);
        self.protocol.probe(selector)
    }

    /// Takes the message that a receive would now get.
    pub fn claim(&mut self, selector: Selector) -> Result<Option<MatchedMessage>> {
        self.note_probe(selector);
        self.protocol.claim(selector)
    }

    fn note_probe(&mut self, selector: Selector) {
        self.probed = Some(selector);
        self.protocol.requests.missed.set(None);
    }

    /// Starts to receive a message that this engine gave out. Only an [expected](Self::expect) type counts.
    pub fn receive_matched(
        &mut self,
        claimed: MatchedMessage,
        wanted: TypeHash,
        data: Buffer,
    ) -> Request {
        let request = self.protocol.receive_matched(claimed, wanted, data);
        self.work_if_any();
        request
    }

    /// Returns to matching a message that this engine gave out.
    pub fn put_back(&mut self, claimed: MatchedMessage) {
        self.protocol.put_back(claimed);
        self.work_if_any();
        self.sleepers.wake();
    }

    /// From now on, a message that is too long for its receive arrives whole, for [`MatchedMessage::truncated`].
    pub fn keep_truncated_messages(&mut self) {
        self.protocol.keeps_truncated = true;
    }

    /// A request that has already ended as `completion` says.
    pub fn completed(&mut self, completion: Completion) -> Request {
        self.protocol.requests.open_complete(completion)
    }

    /// How `request` ended, if it has.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        self.protocol.requests.peek(request)
    }

    /// Collects `request` if it has ended, and leaves [`Request::DONE`] in its place.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        self.protocol.requests.take(request)
    }

    /// As [`take`](Self::take), only for a request that has succeeded. It may pass over [`Request::DONE`].
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Request) -> Option<Status> {
        self.protocol.requests.take_success(request)
    }

    /// Whether `request` is a send that still needs its buffer.
    pub fn is_sending(&self, request: &Request) -> bool {
        matches!(
            self.protocol.requests.place(request.id()),
            Some(Place::Backlog(..) | Place::Outgoing(_))
        )
    }

    /// Whether `request` is a send of which nothing has left yet.
    pub fn is_queued(&self, request: &Request) -> bool {
        matches!(self.protocol.requests.place(request.id()), Some(Place::Backlog(..)))
    }

    /// The peers that have been sent a packet, and are not lost.
    pub fn connected_peers(&self) -> impl Iterator<Item = PeerId> {
        let peers = &self.protocol.peers;
        peers.peers().filter(|&id| peers.get(id).is_some_and(|it| it.path.is_some()))
    }

    /// Lets `request` end unobserved.
    pub fn detach(&mut self, request: Request) {
        self.protocol.requests.detach(request);
    }

    /// Tries to end `request` without effect. Its completion says whether that succeeded.
    pub fn cancel(&mut self, request: &Request) {
        while self.protocol.is_on_its_way_to_us(request.id()) && self.progress() {}
        self.protocol.cancel(request.id());
        self.settle();
    }

    /// Follows a change that no packet has made.
    fn settle(&mut self) {
        self.work();
        self.sleepers.wake();
    }

    /// How this rank stores numbers.
    pub fn representation(&self) -> Representation {
        self.protocol.representation
    }

    /// Whether every operation fails, since [`isolate`](Self::isolate).
    pub fn is_isolated(&self) -> bool {
        self.protocol.loss_of(None).is_some()
    }

    /// Whether a peer has been lost, or could not be reached.
    pub fn misses_a_peer(&self) -> bool {
        self.protocol.misses_a_peer
    }

    /// Polls the transports and does what follows. Returns whether anything happened.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> bool {
        if self.is_halted {
            return false;
        }
        let busy = self.fabric.poll(&mut self.protocol) | self.work_if_any();
        if busy {
            self.sleepers.wake();
        }
        busy
    }

    #[inline(always)]
    fn work_if_any(&mut self) -> bool {
        self.protocol.has_output() && self.work()
    }

    /// Does what the protocol has queued, as far as there is room. Returns whether it did any.
    #[inline(never)]
    fn work(&mut self) -> bool {
        if self.is_halted {
            return false;
        }
        let mut busy = false;
        for _ in 0..self.protocol.talkative.len() {
            let Some(peer) = self.protocol.talkative.pop_front() else { break };
            self.protocol.peer(peer).listed = false;
            busy |= self.transmit_to(peer);
        }
        busy |= self.advance_due();
        for (route, region) in self.protocol.orphans.drain(..) {
            self.fabric.deregister(route, region);
        }
        busy
    }

    /// Stops for good, and hands over the transports to be closed. Nothing completes afterwards.
    pub fn close(&mut self) -> Fabric {
        self.halt();
        for peer in self.protocol.peers.peers().collect::<Vec<_>>() {
            self.protocol.peer(peer).path = None;
        }
        std::mem::take(&mut self.fabric)
    }

    /// Stops touching any buffer, ours or a peer's, until [`isolate`](Self::isolate).
    pub fn halt(&mut self) {
        self.is_halted = true;
    }

    /// Fails every operation, now and later, with `error`.
    ///
    /// A buffer is released even if a peer was told to copy from or to it, so all peers must have
    /// ended or been halted.
    pub fn isolate(&mut self, error: &Error) {
        self.is_halted = false;
        self.protocol.isolate(error);
        self.settle();
    }

    /// How messages travel to `peer`. It connects if need be.
    pub fn endpoint_info(&mut self, peer: PeerId) -> Result<EndpointInfo> {
        self.path_to(peer).map(|path| self.fabric.describe(path.route, path.can))
    }

    /// How many requests have started and not been collected.
    pub fn open_requests(&self) -> usize {
        self.protocol.requests.count_open()
    }

    /// Changes whenever a request completes.
    #[inline]
    pub(crate) fn completions(&self) -> u64 {
        self.protocol.requests.completions
    }

    pub(crate) fn wake_on_completion(&mut self, request: &Request, waker: &Waker) {
        self.protocol.requests.wake_on_completion(request, waker);
    }

    pub(crate) fn open_outside(&mut self) -> Request {
        self.protocol.requests.open(Place::Outside)
    }

    pub(crate) fn complete_outside(&mut self, request: RequestId, completion: Completion) {
        self.protocol.requests.complete(request, completion);
        self.sleepers.wake();
    }

    /// Whether something waits for room in a queue, of which no wake-up tells.
    pub(crate) fn is_stalled(&self) -> bool {
        self.protocol.has_output()
    }

    pub(crate) fn arm(&mut self) -> Option<SmallVec<[RawFd; 2]>> {
        self.fabric.arm()
    }
}
