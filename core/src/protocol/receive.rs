//! Matching messages to receives, whichever comes first.

use super::Protocol;
use super::pool::Bytes;
use super::rendezvous::{Due, Incoming, MessageId, Receiving};
use super::wire::{Control, Header, Kind, Offer};
use crate::matcher::{Removed, Ticket};
use crate::request::{Place, RequestId};
use crate::{
    Buffer, Completion, Context, Envelope, Error, PeerId, Rank, Request, Result, Selector, Status,
    Tag, TypeHash, error,
};

/// A receive that waits for its message.
pub struct Receive {
    pub request: RequestId,
    pub peer: Option<PeerId>,
    element: TypeHash,
    data: Buffer,
}

/// A message that waits for its receive.
pub struct Message {
    id: MessageId,
    element: TypeHash,
    body: Body,
}

enum Body {
    Eager { bytes: Bytes, synchronous: bool },
    Offered(Offer),
}

impl Message {
    fn len(&self) -> usize {
        match &self.body {
            Body::Eager { bytes, .. } => bytes.len(),
            Body::Offered(offer) => offer.len,
        }
    }
}

/// A message taken out of matching by a probe. Only its holder can receive it.
#[must_use = "the message is lost unless it is received"]
pub struct Claimed(Removed<Message>);

impl Claimed {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        Status::of(self.0.envelope, self.0.message.len())
    }

    /// Fails if its elements are not of the given type.
    pub fn check_element(&self, element: TypeHash) -> Result<()> {
        check_element(self.0.envelope, self.0.message.element, element)
    }
}

impl Protocol {
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, data: Buffer) -> Request {
        if !self.unexpected.is_empty() || self.has_losses {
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
        match self.claim(selector) {
            Ok(None) => self.post(selector, data),
            Ok(Some(claimed)) => self.receive_claimed(claimed, data),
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
        Ok(found.map(|(envelope, message)| Status::of(envelope, message.len())))
    }

    #[inline]
    pub fn claim(&mut self, selector: Selector) -> Result<Option<Claimed>> {
        Ok(self.find(selector)?.map(|ticket| Claimed(self.unexpected.remove(ticket))))
    }

    /// A receive that was posted meanwhile gets it; otherwise it returns to its place.
    pub fn put_back(&mut self, claimed: Claimed) {
        match self.take_posted(claimed.0.envelope, claimed.0.message.element) {
            Some(receive) => self.deliver_claimed(claimed, receive.request, receive.data),
            None => self.unexpected.put_back(claimed.0),
        }
    }

    #[inline]
    fn find(&mut self, selector: Selector) -> Result<Option<Ticket>> {
        let Some(ticket) = self.unexpected.find(selector.envelope) else {
            return self.loss_of(selector.peer).map_or(Ok(None), Err);
        };
        let (envelope, message) = self.unexpected.get(ticket);
        check_element(envelope, message.element, selector.element).map(|()| Some(ticket))
    }

    #[inline]
    pub fn receive_claimed(&mut self, claimed: Claimed, data: Buffer) -> Request {
        let request = self.requests.open(Place::Outside);
        self.deliver_claimed(claimed, request.id(), data);
        request
    }

    #[inline(always)]
    fn deliver_claimed(&mut self, claimed: Claimed, request: RequestId, data: Buffer) {
        let Removed { envelope, message: Message { id, body, .. }, .. } = claimed.0;
        match body {
            Body::Eager { bytes, synchronous } => {
                self.requests.complete(request, deliver(envelope, &bytes, &data));
                self.acknowledge(id, bytes.len(), synchronous);
                self.pool.recycle(bytes);
            }
            Body::Offered(offer) => self.accept_offer(id, envelope, offer, request, data),
        }
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, id: MessageId, header: &Header, bytes: &[u8]) {
        let synchronous = header.kind == Kind::EAGER_SYNCHRONOUS;
        let Some(receive) = self.take_posted(header.envelope(), header.element()) else {
            return self.keep_eager(id, header, bytes, synchronous);
        };
        let completion = deliver(header.envelope(), bytes, &receive.data);
        self.requests.complete(receive.request, completion);
        self.acknowledge(id, bytes.len(), synchronous);
    }

    #[inline(never)]
    fn keep_eager(&mut self, id: MessageId, header: &Header, bytes: &[u8], synchronous: bool) {
        let body = Body::Eager { bytes: self.pool.keep(bytes), synchronous };
        self.unexpected.push(header.envelope(), Message { id, element: header.element(), body });
    }

    pub(super) fn on_offer(&mut self, id: MessageId, header: &Header, offer: Offer) {
        let envelope = header.envelope();
        if let Some(Receive { request, data, .. }) =
            self.take_posted(header.envelope(), header.element())
        {
            self.accept_offer(id, envelope, offer, request, data);
        } else {
            let message = Message { id, element: header.element(), body: Body::Offered(offer) };
            self.unexpected.push(envelope, message);
        }
    }

    /// If the message is matched already, its sender learns that in the ordinary way.
    pub(super) fn on_cancel(&mut self, id: MessageId) {
        let Some(ticket) = self.unexpected.search(|message| message.id == id) else { return };
        if let Body::Eager { bytes, .. } = self.unexpected.remove(ticket).message.body {
            self.acknowledge(id, bytes.len(), false);
        }
        self.tell(id.peer, Control::Cancelled { message: id.number });
    }

    /// The receive for a message. Those that match it but want another type fail on the way.
    #[inline(always)]
    fn take_posted(&mut self, envelope: Envelope, element: TypeHash) -> Option<Receive> {
        loop {
            let receive = self.posted.take(envelope)?;
            match check_element(envelope, element, receive.element) {
                Ok(()) => return Some(receive),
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
        envelope: Envelope,
        Offer { len, key }: Offer,
        request: RequestId,
        data: Buffer,
    ) {
        self.requests.relocate(request, Place::Incoming(id));
        let completion = outcome(envelope, len, data.len());
        let data = data.slice(0..completion.status.bytes);
        let phase = Receiving::Matched { key };
        let incoming = Incoming { request, data, completion, region: None, trial: None, phase };
        self.incoming.insert(id, incoming);
        self.due.push_back(Due::Incoming(id));
    }
}

#[inline(always)]
fn deliver(envelope: Envelope, bytes: &[u8], to: &Buffer) -> Completion {
    to.write(0, &bytes[..bytes.len().min(to.len())]);
    outcome(envelope, bytes.len(), to.len())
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
    Completion { status: Status::of(envelope, bytes.min(capacity)), error }
}

#[inline(always)]
fn check_element(envelope: Envelope, sent: TypeHash, wanted: TypeHash) -> Result<()> {
    #[cold]
    fn mismatch(source: u32, tag: i32) -> Error {
        error!(
            Type,
            "the message from rank {source} with tag {tag} has another element type than the \
             receive: it is kept, so receive it with the type that was sent"
        )
    }
    if sent.agrees_with(wanted) { Ok(()) } else { Err(mismatch(envelope.source, envelope.tag)) }
}
