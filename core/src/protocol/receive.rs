//! Matching messages to receives, whichever comes first.

use super::pool::{Bytes, INLINE_BYTES};
use super::rendezvous::{Due, Incoming, MessageId, Receiving};
use super::truncated::{Overflow, Truncated};
use super::typing::judge_hashes;
use super::wire::{Control, Header, Kind, Offer};
use super::{Malformed, Protocol};
use crate::datatype::{Converter, Representation};
use crate::matcher::{Removed, Ticket};
use crate::request::{Place, RequestId};
use crate::{
    Buffer, Completion, Context, Envelope, Error, Length, PeerId, Rank, Request, Result, Selector,
    Status, Tag, TypeHash, UnexpectedMessage, error,
};

const MOST_STALE_TICKETS: usize = 1024;

/// A receive that waits for its message.
pub struct Receive {
    pub request: RequestId,
    pub peer: Option<PeerId>,
    element: TypeHash,
    data: Buffer,
}

/// A message that waits for its receive.
pub struct Message {
    pub id: MessageId,
    element: TypeHash,
    /// How its sender stores numbers, if not as we do.
    foreign: Option<Representation>,
    body: Body,
}

enum Body {
    Eager {
        bytes: Bytes,
        synchronous: bool,
    },
    Offered(Offer),
    /// It came in an inline offer, and took no credit.
    Inline(Bytes),
    /// It was received and given back, so its sender is done with it.
    Returned(Box<[u8]>),
}

impl Message {
    pub fn length(&self) -> Length {
        let bytes = match &self.body {
            Body::Eager { bytes, .. } | Body::Inline(bytes) => bytes.len(),
            Body::Offered(offer) => offer.len,
            Body::Returned(bytes) => bytes.len(),
        };
        Length::stored_as(bytes, self.foreign)
    }

    /// Whether its sender cannot go on until it is matched.
    pub fn holds_its_sender(&self) -> bool {
        matches!(
            self.body,
            Body::Offered(_) | Body::Inline(_) | Body::Eager { synchronous: true, .. }
        )
    }
}

/// A message taken out of matching by a probe. Only its holder can receive it.
#[must_use = "the message is lost unless it is received"]
pub struct MatchedMessage(Removed<Message>);

impl MatchedMessage {
    /// A message from `peer` that was received, to be put back at `position` among those that wait.
    pub fn returned(
        peer: PeerId,
        envelope: Envelope,
        element: TypeHash,
        bytes: Vec<u8>,
        position: u64,
    ) -> Self {
        let (id, body) = (MessageId { peer, number: 0 }, Body::Returned(bytes.into()));
        Self(Removed::new(envelope, Message { id, element, foreign: None, body }, position))
    }

    /// As [`returned`](Self::returned), for the message that a truncated receive has left in its `error`.
    pub fn truncated(
        peer: PeerId,
        envelope: Envelope,
        element: TypeHash,
        error: &mut Error,
        position: u64,
    ) -> Option<Self> {
        let Truncated { bytes, foreign } = error.take_truncated()?;
        let mut claimed = Self::returned(peer, envelope, element, bytes, position);
        claimed.0.message.foreign = foreign;
        Some(claimed)
    }

    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        Status::of(self.0.envelope, self.0.message.length())
    }

    /// A way to make it again from its bytes, should they be of no use once received.
    pub fn undo(&self) -> impl FnOnce(Vec<u8>) -> Self + use<> {
        let body = Body::Returned(Box::default());
        let mut again = self.0.with(Message { foreign: None, body, ..self.0.message });
        |bytes| {
            again.message.body = Body::Returned(bytes.into());
            Self(again)
        }
    }

    /// Fails if its elements are not of the given type.
    pub fn check_element(&self, element: TypeHash) -> Result<()> {
        judge_hashes(self.0.envelope, self.0.message.element, element)
    }
}

impl Protocol {
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, data: Buffer) -> Request {
        if !self.unexpected.is_empty()
            || self.has_losses
            || self.aborts.may_cover(selector.envelope.context)
        {
            let Selector { peer, envelope: Envelope { context, source, tag }, element } = selector;
            return self.receive_among_unexpected(peer, context, (source, tag), element, data);
        }
        self.post(selector, data)
    }

    /// The selector comes apart: whole, it would pass through the stack on the fast path too.
    #[inline(never)]
    fn receive_among_unexpected(
        &mut self,
        peer: Option<PeerId>,
        context: Context,
        (source, tag): (Rank, Tag),
        element: TypeHash,
        data: Buffer,
    ) -> Request {
        let selector = Selector { peer, envelope: Envelope { context, source, tag }, element };
        let unchecked = if element.is_expectation() { TypeHash::UNTYPED } else { element };
        match self.claim(Selector { element: unchecked, ..selector }) {
            Ok(None) => self.post(selector, data),
            Ok(Some(claimed)) => self.receive_matched(claimed, element, data),
            Err(error) => self.requests.open_complete(error.into()),
        }
    }

    #[inline(always)]
    fn post(&mut self, Selector { peer, envelope, element }: Selector, data: Buffer) -> Request {
        let receive = Receive { request: self.requests.next_id(), peer, element, data };
        self.requests.open(Place::Posted(self.posted.post(envelope, receive)))
    }

    pub fn probe(&mut self, selector: Selector) -> Result<Option<Status>> {
        let found = self.find(selector)?.map(|ticket| self.unexpected.get(ticket));
        Ok(found.map(|(envelope, message)| Status::of(envelope, message.length())))
    }

    #[inline]
    pub fn claim(&mut self, selector: Selector) -> Result<Option<MatchedMessage>> {
        Ok(self.find(selector)?.map(|ticket| MatchedMessage(self.unexpected.remove(ticket))))
    }

    /// A receive that was posted meanwhile gets it; otherwise it returns to its place.
    pub fn put_back(&mut self, claimed: MatchedMessage) {
        let Removed { envelope, message, .. } = &claimed.0;
        match self.take_posted(*envelope, message.element, |_| message.length()) {
            Some(receive) => self.deliver_claimed(claimed, receive.request, receive.data),
            None => {
                // It gets a new ticket.
                self.cancellable = None;
                self.unexpected.put_back(claimed.0);
            }
        }
    }

    #[inline]
    fn find(&mut self, selector: Selector) -> Result<Option<Ticket>> {
        let Some(ticket) = self.unexpected.find(selector.envelope) else {
            return self.hopelessness_of(selector).map_or(Ok(None), Err);
        };
        let (envelope, message) = self.unexpected.get(ticket);
        let types = (message.element, selector.element);
        self.check_types(envelope, types, |_| message.length()).map(|()| Some(ticket))
    }

    #[inline(always)]
    fn check_types(
        &self,
        envelope: Envelope,
        (sent, wanted): (TypeHash, TypeHash),
        length: impl Fn(&Self) -> Length,
    ) -> Result<()> {
        if sent.agrees_with(wanted) {
            return Ok(());
        }
        self.expectations.judge((envelope, length(self)), (sent, wanted), self.representation)
    }

    #[inline]
    pub fn receive_matched(
        &mut self,
        claimed: MatchedMessage,
        wanted: TypeHash,
        data: Buffer,
    ) -> Request {
        let request = self.requests.open(Place::Outside);
        let Removed { envelope, message, .. } = &claimed.0;
        if wanted.is_expectation()
            && let Err(error) =
                self.check_types(*envelope, (message.element, wanted), |_| message.length())
        {
            self.requests.spoil(request.id(), error);
        }
        self.deliver_claimed(claimed, request.id(), data);
        request
    }

    #[inline(always)]
    fn deliver_claimed(&mut self, claimed: MatchedMessage, request: RequestId, data: Buffer) {
        let position = claimed.0.position();
        let Removed { envelope, message: Message { id, foreign, body, .. }, .. } = claimed.0;
        match body {
            Body::Eager { bytes, synchronous } => {
                let completion = self.deliver(envelope, foreign, &bytes, data);
                self.requests.complete(request, completion);
                self.acknowledge(id, bytes.len(), synchronous);
                self.pool.recycle(bytes);
            }
            Body::Offered(offer) => {
                self.accept_offer(id, (envelope, foreign), offer, request, data)
            }
            Body::Inline(bytes) => {
                self.deliver_inline(id, (envelope, foreign), &bytes, request, data)
            }
            Body::Returned(bytes) => {
                self.requests.relocate(request, Place::Returned { position });
                self.requests.complete(request, self.deliver(envelope, foreign, &bytes, data))
            }
        }
    }

    /// The fast path: a plain message, in its turn, for a receive that is posted and fits it.
    #[inline(always)]
    pub(super) fn deliver_at_once(
        &mut self,
        from: PeerId,
        header: &Header,
        bytes: &[u8],
    ) -> Option<()> {
        let may_match = header.is_plain(self.representation) && !self.posted.is_empty();
        let peer = self.peers.get_mut(from).filter(|peer| may_match && peer.is_next(header))?;
        let fits =
            |it: &Receive| header.element().agrees_with(it.element) && bytes.len() <= it.data.len();
        let Receive { request, data, .. } = self.posted.take_if(header.envelope(), fits)?;
        data.write(0, bytes);
        self.requests.end(request, Status::of(header.envelope(), Length::new(bytes.len())));
        if peer.count_delivered(header, bytes.len(), &mut self.budget) {
            self.tell(from, Control::Credit);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, id: MessageId, header: &Header, bytes: &[u8]) {
        let synchronous = header.kind == Kind::EAGER_SYNCHRONOUS;
        let length = |it: &Self| Length::stored_as(bytes.len(), it.foreign(header));
        let Some(receive) = self.take_posted(header.envelope(), header.element(), length) else {
            let body = Body::Eager { bytes: self.pool.keep(bytes), synchronous };
            return self.keep(id, header, body);
        };
        let completion = self.deliver(header.envelope(), self.foreign(header), bytes, receive.data);
        self.requests.complete(receive.request, completion);
        self.acknowledge(id, bytes.len(), synchronous);
    }

    #[inline(always)]
    fn keep(&mut self, id: MessageId, header: &Header, body: Body) {
        if header.envelope().has_wildcard() {
            return self.reject(id.peer);
        }
        let message =
            Message { id, element: header.element(), foreign: self.foreign(header), body };
        if !self.freed.is_known_open(header.envelope().context)
            && self.freed.drops(header.envelope(), &message)
        {
            return self.discard(header.envelope(), message);
        }
        if self.aborts.error_of(header.envelope()).is_some() {
            return self.turn_away(message);
        }
        let holds_its_sender = message.holds_its_sender();
        let ticket = self.unexpected.push(header.envelope(), message);
        if holds_its_sender {
            self.note_cancellable(id, ticket, header.envelope().context);
        }
    }

    #[inline(never)]
    fn note_cancellable(&mut self, id: MessageId, ticket: Ticket, context: Context) {
        // Matching leaves its entries behind, so an index that is mostly those is given up.
        self.cancellable.take_if(|it| it.len() > 2 * self.unexpected.len() + MOST_STALE_TICKETS);
        if let Some(index) = &mut self.cancellable {
            index.insert(id, ticket);
        }
        if self.has_losses {
            self.turn_away_senders_on(context);
        }
    }

    /// As [`turn_away`](Self::turn_away), for a message that the program has left unreceived.
    #[cold]
    pub(super) fn discard(&mut self, envelope: Envelope, message: Message) {
        let (peer, bytes) = (message.id.peer, message.length().bytes());
        self.freed.record(UnexpectedMessage { peer, envelope, bytes });
        self.turn_away(message);
    }

    /// Ends a message that will have no receive. A send that waits for it ends as cancelled.
    #[cold]
    pub(super) fn turn_away(&mut self, message: Message) {
        let id = message.id;
        if self.is_forgotten(id.peer) {
            return;
        }
        if message.holds_its_sender() {
            self.tell(id.peer, Control::Cancelled { message: id.number });
        }
        if let Body::Eager { bytes, .. } = message.body {
            self.acknowledge(id, bytes.len(), false);
            self.pool.recycle(bytes);
        }
    }

    #[inline(always)]
    fn foreign(&self, header: &Header) -> Option<Representation> {
        Some(header.representation()).filter(|&theirs| theirs != self.representation)
    }

    #[inline(always)]
    fn deliver(
        &self,
        envelope: Envelope,
        foreign: Option<Representation>,
        bytes: &[u8],
        to: Buffer,
    ) -> Completion {
        let Completion { status, error } = self.fill(envelope, foreign, bytes, to);
        Completion { status, error: error.map(|it| self.with_copy_of_message(it, foreign, bytes)) }
    }

    #[inline(always)]
    pub(super) fn fill(
        &self,
        envelope: Envelope,
        foreign: Option<Representation>,
        bytes: &[u8],
        to: Buffer,
    ) -> Completion {
        match foreign {
            None => store(envelope, bytes, &to),
            Some(theirs) => {
                convert(envelope, bytes, Converter::filling(to, theirs, self.representation))
            }
        }
    }

    pub(super) fn on_offer(&mut self, id: MessageId, header: &Header, offer: Offer) {
        let length = |it: &Self| Length::stored_as(offer.len, it.foreign(header));
        let Some(Receive { request, data, .. }) =
            self.take_posted(header.envelope(), header.element(), length)
        else {
            return self.keep(id, header, Body::Offered(offer));
        };
        self.accept_offer(id, (header.envelope(), self.foreign(header)), offer, request, data);
    }

    pub(super) fn on_inline_offer(
        &mut self,
        id: MessageId,
        header: &Header,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        if bytes.len() > INLINE_BYTES {
            return Err(Malformed);
        }
        self.ways.eager += 1;
        let (envelope, foreign) = (header.envelope(), self.foreign(header));
        let length = |_: &Self| Length::stored_as(bytes.len(), foreign);
        match self.take_posted(envelope, header.element(), length) {
            Some(it) => self.deliver_inline(id, (envelope, foreign), bytes, it.request, it.data),
            None => self.keep(id, header, Body::Inline(Bytes::from_slice(bytes))),
        }
        Ok(())
    }

    #[inline(never)]
    fn deliver_inline(
        &mut self,
        id: MessageId,
        (envelope, foreign): (Envelope, Option<Representation>),
        bytes: &[u8],
        request: RequestId,
        data: Buffer,
    ) {
        self.requests.complete(request, self.deliver(envelope, foreign, bytes, data));
        self.tell(id.peer, Control::Done { message: id.number });
    }

    /// If the message is matched already, its sender learns that in the ordinary way.
    pub(super) fn on_cancel(&mut self, id: MessageId) {
        if self.withdraw(id) {
            self.tell(id.peer, Control::Cancelled { message: id.number });
        }
    }

    /// Drops a message whose sender waits for its match, and returns whether there was one.
    pub(super) fn withdraw(&mut self, id: MessageId) -> bool {
        let unexpected = &mut self.unexpected;
        let index = self.cancellable.get_or_insert_with(|| {
            let held = unexpected.tickets().filter(|(_, it)| it.holds_its_sender());
            held.map(|(ticket, it)| (it.id, ticket)).collect()
        });
        let is_it = |it: &Message| it.id == id && it.holds_its_sender();
        let found = index.remove(&id).filter(|&it| unexpected.holder_of(it).is_some_and(is_it));
        let Some(ticket) = found else { return false };
        if let Body::Eager { bytes, .. } = self.unexpected.remove(ticket).message.body {
            self.acknowledge(id, bytes.len(), false);
        }
        true
    }

    /// The receive for a message. Those that match it but want another type fail on the way.
    #[inline(always)]
    fn take_posted(
        &mut self,
        envelope: Envelope,
        element: TypeHash,
        length: impl Fn(&Self) -> Length + Copy,
    ) -> Option<Receive> {
        loop {
            let receive = self.posted.take(envelope)?;
            match self.check_types(envelope, (element, receive.element), length) {
                Ok(()) => return Some(receive),
                Err(error) if receive.element.is_expectation() => {
                    self.requests.spoil(receive.request, error);
                    return Some(receive);
                }
                Err(error) => self.fail(receive.request, error),
            }
        }
    }

    /// An eager message of `len` bytes no longer needs our memory.
    #[inline(always)]
    fn acknowledge(&mut self, id: MessageId, len: usize, synchronous: bool) {
        let peer = self.peers.get_mut(id.peer).expect("a message came from it");
        let owes_much = peer.account.release(len, &mut self.budget);
        if synchronous {
            self.tell(id.peer, Control::Done { message: id.number });
        } else if owes_much {
            self.tell(id.peer, Control::Credit);
        }
    }

    fn accept_offer(
        &mut self,
        id: MessageId,
        (envelope, foreign): (Envelope, Option<Representation>),
        Offer { len, key, has_head_start }: Offer,
        request: RequestId,
        data: Buffer,
    ) {
        self.requests.relocate(request, Place::Incoming(id));
        let ours = self.representation;
        let converter = foreign.map(|it| Box::new(Converter::filling(data.clone(), it, ours)));
        let capacity = converter.as_ref().map_or(data.len(), |converter| converter.capacity());
        let is_kept = len > capacity && self.keeps_truncated;
        let mut overflow =
            is_kept.then(|| Overflow::new((envelope, foreign), len, &data)).flatten();
        let (data, converter, capacity) = match &mut overflow {
            // SAFETY: `Incoming` holds both, and reads the overflow only once the transfer has ended.
            Some(overflow) => (unsafe { overflow.room() }, None, len),
            None => (data, converter, capacity),
        };
        // The early fragments that came before the match have been dropped.
        let is_latest_packet = self.peer(id.peer).accepted == id.number + 1;
        let incoming = Incoming {
            request,
            len: len.min(capacity),
            received: 0,
            keeps_early: has_head_start && is_latest_packet && len <= capacity,
            phase: Receiving::Matched {
                key: key.filter(|_| converter.is_none() && data.memory().is_some()),
            },
            data,
            converter,
            overflow,
            completion: outcome(envelope, len, capacity),
            region: None,
            trial: None,
        };
        self.incoming.insert(id, incoming);
        self.due.push_back(Due::Incoming(id));
    }
}

#[inline(always)]
fn store(envelope: Envelope, bytes: &[u8], to: &Buffer) -> Completion {
    to.write(0, &bytes[..bytes.len().min(to.len())]);
    outcome(envelope, bytes.len(), to.len())
}

#[cold]
fn convert(envelope: Envelope, bytes: &[u8], mut converter: Converter) -> Completion {
    converter.feed(&bytes[..bytes.len().min(converter.capacity())]);
    outcome(envelope, bytes.len(), converter.capacity()).converted_by(converter)
}

/// How a receive with room for `capacity` bytes ends, given a message of `bytes`.
#[inline(always)]
fn outcome(envelope: Envelope, bytes: usize, capacity: usize) -> Completion {
    #[cold]
    fn too_long(source: u32, tag: i32, bytes: usize, capacity: usize) -> Error {
        error!(
            Truncate,
            "the message from rank {source} with tag {tag} has {bytes} bytes, but the buffer holds \
             {capacity}: receive into a larger one, or probe for the size first"
        )
    }
    let error =
        (bytes > capacity).then(|| too_long(envelope.source, envelope.tag, bytes, capacity));
    Completion { status: Status::of(envelope, Length::new(bytes.min(capacity))), error }
}
