//! The state of one rank's messages. It does no I/O: packets come in through [`Sink`], and what
//! must go out is left in queues for the engine.

pub(crate) mod abort;
mod backlog;
pub(crate) mod catcher;
pub(crate) mod credit;
pub(crate) mod freed;
pub(crate) mod guests;
mod head_start;
pub(crate) mod insight;
mod losses;
pub(crate) mod peer;
pub(crate) mod pool;
mod receive;
pub(crate) mod rendezvous;
pub(crate) mod truncated;
mod typing;
pub(crate) mod wire;

use std::collections::VecDeque;

use hashbrown::HashMap;
use weft_transport::{PeerMap, Region, Route, Sink};

use self::abort::Aborts;
use self::credit::Budget;
use self::freed::Freed;
use self::insight::Ways;
use self::peer::Peer;
use self::pool::Pool;
pub use self::receive::MatchedMessage;
use self::receive::{Message, Receive};
pub(crate) use self::rendezvous::MessageId;
use self::rendezvous::{Access, Due, Incoming, Outgoing};
use self::typing::Expectations;
use self::wire::{Control, Header, Kind};
use crate::datatype::Representation;
use crate::matcher::{Posted, Ticket, Unexpected};
use crate::request::{Place, RequestId, Requests};
use crate::{Completion, Context, Error, PeerId, error};

/// The most packets that may overtake one. A peer's queues hold far fewer.
const MAX_OVERTAKING: u32 = 1 << 20;

pub(crate) struct Protocol {
    /// How this rank stores numbers. It sends them so, and converts what comes otherwise.
    pub representation: Representation,
    pub requests: Requests,
    pub peers: PeerMap<Peer>,
    posted: Posted<Receive>,
    unexpected: Unexpected<Message>,
    /// Where the messages are whose senders may cancel them. It is made when one does.
    cancellable: Option<HashMap<MessageId, Ticket>>,
    pub freed: Freed,
    pub aborts: Aborts,
    pub outgoing: HashMap<MessageId, Outgoing>,
    pub incoming: HashMap<MessageId, Incoming>,
    pub accesses: HashMap<RequestId, Access>,
    /// The peers that have packets waiting to go to them.
    pub talkative: VecDeque<PeerId>,
    pub due: VecDeque<Due>,
    /// For each [`Due::Stalled`], the work that it stands for.
    pub stalled: HashMap<PeerId, VecDeque<Due>>,
    /// Regions of sends that ended in the backlog, for the engine to deregister.
    pub orphans: Vec<(Route, Region)>,
    guests: guests::Guests,
    pool: Pool,
    budget: Budget,
    /// This process, once it has a route to itself.
    pub own_id: Option<PeerId>,
    /// Whether the error of a truncated receive holds the whole message.
    pub keeps_truncated: bool,
    has_losses: bool,
    /// Whether a peer was lost or out of reach, which is how a death looks from here.
    pub misses_a_peer: bool,
    pub unreachable: losses::Unreachable,
    /// Set once every peer counts as lost.
    isolation: Option<Error>,
    doomed: HashMap<Context, losses::Doom>,
    /// In their order, for the probes that were waiting.
    pub wildcard_failures: Vec<(Context, Error)>,
    pub expectations: Expectations,
    /// Eager messages are not counted as they come: they are all the packets but the `other_packets`.
    pub ways: Ways,
    other_packets: u64,
}

/// A packet that no correct peer sends.
pub struct Malformed;

impl Protocol {
    pub fn new(representation: Representation, unexpected_limit_bytes: u64) -> Self {
        Self {
            representation,
            requests: Requests::default(),
            peers: PeerMap::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            cancellable: None,
            freed: Freed::new(),
            aborts: Aborts::default(),
            outgoing: HashMap::new(),
            incoming: HashMap::new(),
            accesses: HashMap::new(),
            talkative: VecDeque::new(),
            due: VecDeque::new(),
            stalled: HashMap::new(),
            orphans: Vec::new(),
            guests: guests::Guests::default(),
            pool: Pool::default(),
            budget: Budget::new(unexpected_limit_bytes),
            own_id: None,
            keeps_truncated: false,
            has_losses: false,
            misses_a_peer: false,
            unreachable: Default::default(),
            isolation: None,
            doomed: HashMap::new(),
            wildcard_failures: Vec::new(),
            expectations: Expectations::default(),
            ways: Ways::default(),
            other_packets: 0,
        }
    }

    #[inline(always)]
    pub fn peer(&mut self, peer: PeerId) -> &mut Peer {
        self.peers.get_or_insert_with(peer, Peer::new)
    }

    /// Whether the engine has anything to do besides polling.
    #[inline]
    pub fn has_output(&self) -> bool {
        !(self.talkative.is_empty() && self.due.is_empty())
    }

    /// Whether any send waits for its receiver, or is on its way.
    pub fn is_sending(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Whether any receive has started and not ended.
    pub fn is_receiving(&self) -> bool {
        !(self.posted.is_empty() && self.incoming.is_empty())
    }

    #[inline(never)]
    pub fn tell(&mut self, peer: PeerId, control: Control) {
        self.peer(peer).controls.push_back(control);
        self.list(peer);
    }

    /// Notes that `peer` has packets waiting.
    pub fn list(&mut self, peer: PeerId) {
        if !std::mem::replace(&mut self.peer(peer).listed, true) {
            self.talkative.push_back(peer);
        }
    }

    /// Ends a request at once if nothing of it has left, and otherwise asks the receiver.
    pub fn cancel(&mut self, request: RequestId) {
        match self.requests.place(request) {
            Some(Place::Posted(ticket)) => _ = self.posted.remove(ticket),
            Some(Place::Backlog(peer, serial)) => {
                let queued = self.peer(peer).backlog.remove(serial);
                self.orphans.extend(queued.expect("it is in the backlog").region);
            }
            Some(Place::Outgoing(id)) => {
                return self.recall(id);
            }
            Some(Place::Incoming(_) | Place::Access | Place::Returned { .. } | Place::Outside)
            | None => return,
        }
        self.requests.complete(request, Completion::CANCELLED);
    }

    #[cold]
    fn fail(&mut self, request: RequestId, error: Error) {
        self.requests.complete(request, error.into());
    }

    /// The way of any packet that is not [delivered at once](Self::deliver_at_once).
    #[inline(never)]
    fn take_in(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        let state = self.peer(peer);
        if !state.is_next(header) {
            return self.reorder(peer, header, payload);
        }
        let number = state.count_in(header);
        self.accept(MessageId { peer, number }, header, payload);
    }

    /// Takes the packet that is next in its sender's order.
    #[inline(always)]
    fn accept(&mut self, id: MessageId, header: &Header, payload: &[u8]) {
        match header.kind {
            Kind::EAGER | Kind::EAGER_SYNCHRONOUS => self.on_eager(id, header, payload),
            _ => self.accept_other(id, header, payload),
        }
    }

    fn accept_other(&mut self, id: MessageId, header: &Header, payload: &[u8]) {
        self.other_packets += 1;
        let whole = MessageId { number: header.fragment_of(), ..id };
        let accepted = match header.kind {
            Kind::FRAGMENT => self.on_fragment(whole, payload),
            Kind::EARLY_FRAGMENT => self.on_early_fragment(whole, payload),
            Kind::OFFER => parse(payload).map(|offer| self.on_offer(id, header, offer)),
            Kind::INLINE_OFFER => self.on_inline_offer(id, header, payload),
            Kind::CONTROL => parse(payload).and_then(|it| self.on_control(id.peer, it)),
            _ => Err(Malformed),
        };
        if accepted.is_err() {
            self.reject(id.peer);
        }
    }

    /// Keeps a packet until all before it have come, and accepts those that are now in order.
    #[cold]
    fn reorder(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        if self.is_forgotten(peer) {
            self.forget(peer);
            return;
        }
        let state = self.peer(peer);
        let distance = header.distance_from(state.accepted);
        if distance > MAX_OVERTAKING {
            return self.reject(peer);
        }
        state.overtakers.insert(state.accepted + u64::from(distance), (*header, payload.into()));
        loop {
            let state = self.peer(peer);
            let Some((header, payload)) = state.overtakers.remove(&state.accepted) else { return };
            let number = state.count_in(&header);
            self.accept(MessageId { peer, number }, &header, &payload);
        }
    }

    #[cold]
    fn reject(&mut self, peer: PeerId) {
        let remedy = "check that all ranks run the same version of weft";
        let error = error!(Intern, "{} sent a malformed packet: {remedy}", self.name(peer));
        self.find_unreachable(peer, error);
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(payload: &'a [u8]) -> Result<T, Malformed> {
    postcard::from_bytes(payload).map_err(|_| Malformed)
}

impl Sink for Protocol {
    #[inline(always)]
    fn packet(&mut self, peer: PeerId, header: &weft_transport::Header, payload: &[u8]) {
        let header = Header::decode(header);
        if self.deliver_at_once(peer, header, payload).is_none() {
            self.take_in(peer, header, payload);
        }
    }

    fn transferred(&mut self, cookie: u64, result: weft_transport::Result<()>) {
        if let Err(cause) = &result {
            weft_log::debug!("a transfer failed; its message will go in fragments cause={cause}");
        }
        self.on_transferred(RequestId(cookie as u32), result.is_ok());
    }

    fn lost(&mut self, peer: PeerId, cause: weft_transport::Error) {
        if !self.is_forgotten(peer) {
            let error = error!(ProcAborted, "{} is lost: {cause}", self.name(peer));
            self.find_unreachable(peer, error);
        }
    }
}
