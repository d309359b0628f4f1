//! The eager protocol: a short message travels whole, in one packet.
//!
//! ```text
//!   sender               receiver
//!   EAGER ------------>  copies the bytes to the posted receive, or keeps them until there is one
//!   <------------- ACK   at the match, if the variant asks for it
//! ```
//!
//! A standard send completes when its packet has left. If the receiver is lost, the sends that wait for an ACK fail.

use weft_transport::Full;

use super::channel::Channel;
use super::store::Store;
use super::{Budget, Control, Header, Kind, Malformed, MessageId, QueuedSend, credit};
use crate::datatype::Representation;
use crate::engine::WorkQueue;
use crate::matching::{Body, Matcher, MessageHead};
use crate::memory::INLINE_BYTES;
use crate::peer::Peer;
use crate::worker::request::{Location, RequestId};
use crate::{Buffer, Completion, Engine, Length, PeerId, SendDescriptor, Status, events};

/// What the receiver of an eager message owes its sender.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    /// The message's credit.
    Standard,
    /// The credit and an ACK.
    Synchronous,
    /// Only an ACK. The sender is out of credit, and the message is so short that it takes no more of the
    /// receiver's memory than an RTS would.
    Uncredited,
    /// Nothing, since the message was received once already and then put back.
    Returned,
}

impl Variant {
    #[inline(always)]
    pub fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::EAGER => Some(Self::Standard),
            Kind::EAGER_SYNC => Some(Self::Synchronous),
            Kind::EAGER_UNCREDITED => Some(Self::Uncredited),
            _ => None,
        }
    }

    #[inline(always)]
    fn kind(self) -> Kind {
        match self {
            Self::Standard => Kind::EAGER,
            Self::Synchronous => Kind::EAGER_SYNC,
            Self::Uncredited => Kind::EAGER_UNCREDITED,
            Self::Returned => unreachable!("a returned message is never sent"),
        }
    }

    #[inline(always)]
    pub fn needs_ack(self) -> bool {
        matches!(self, Self::Synchronous | Self::Uncredited)
    }

    #[inline(always)]
    pub fn takes_credit(self) -> bool {
        matches!(self, Self::Standard | Self::Synchronous)
    }
}

/// Sends the message that `send` describes, whose bytes are in host memory in `data`.
#[inline(always)]
pub(super) fn send(
    channel: &mut Channel<'_>,
    send: &SendDescriptor,
    variant: Variant,
    ours: Representation,
    data: &Buffer,
) -> Result<(), Full> {
    channel
        .send(Header::message(variant.kind(), send.envelope, send.element, ours), data.payload())?;
    if variant.takes_credit() {
        channel.peer.send_credits.pay(data.len());
    }
    Ok(())
}

/// As [`send`], for a buffer in any kind of memory.
pub(super) fn send_queued(
    channel: &mut Channel<'_>,
    queued: &QueuedSend,
    variant: Variant,
    ours: Representation,
) -> Result<(), Full> {
    let (data, len) = (&queued.send.data, queued.send.data.len());
    // SAFETY: the result is used at once, before the staging is called again.
    let on_host =
        unsafe { channel.staging.fetch(queued.request, data, 0..len, len) }.ok_or(Full)?;
    send(channel, &queued.send, variant, ours, &on_host)
}

impl Engine {
    /// Keeps a send whose packet has left until its ACK comes.
    pub(super) fn await_ack(&mut self, id: MessageId, queued: &QueuedSend) {
        let waiting = (queued.request, queued.send.envelope);
        self.peers.get_or_add(id.peer).unacknowledged.push_as(id.number, waiting);
        self.requests.relocate(queued.request, Location::Unacknowledged(id));
    }

    pub(super) fn on_ack(&mut self, id: MessageId) -> Result<(), Malformed> {
        self.end_unacknowledged(id, Completion::EMPTY)
    }

    pub(super) fn end_unacknowledged(
        &mut self,
        id: MessageId,
        completion: Completion,
    ) -> Result<(), Malformed> {
        let waiting = self.peers.get_or_add(id.peer).unacknowledged.remove(id.number);
        self.complete(waiting.ok_or(Malformed)?.0, completion);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn on_eager(
        &mut self,
        id: MessageId,
        header: &Header,
        variant: Variant,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        if variant == Variant::Uncredited && bytes.len() > INLINE_BYTES {
            return Err(Malformed);
        }
        let head = MessageHead::of(id, header, self.representation);
        let Some(receive) = self.match_posted(&head, bytes.len()) else {
            let bytes = self.matcher.pool.copy_of(bytes);
            return self.add_unexpected(head, Body::Eager { variant, bytes });
        };
        let completion = self.delivery_from(id.peer).0.deliver::<false>(
            &head,
            variant,
            bytes,
            receive.request,
            &receive.data,
        );
        self.complete(receive.request, completion);
        Ok(())
    }

    /// What a delivery of a message from `sender` needs, and beside it the matcher.
    #[inline(always)]
    pub(crate) fn delivery_from(&mut self, sender: PeerId) -> (Delivery<'_>, &mut Matcher) {
        let Self { peers, credit_budget, work, staging, requests, representation, matcher, .. } =
            self;
        let store = Store { staging, requests, ours: *representation };
        (Delivery { sender: peers.get_mut(sender), budget: credit_budget, work, store }, matcher)
    }
}

/// The parts of the engine that the delivery of an eager message changes.
pub struct Delivery<'a> {
    /// `None` if it was a remote process, and has been removed.
    pub sender: Option<&'a mut Peer>,
    budget: &'a mut Budget,
    work: &'a mut WorkQueue,
    store: Store<'a>,
}

impl Delivery<'_> {
    /// Copies an eager message to the buffer of the receive that it has matched, and settles with its sender.
    ///
    /// Every eager message ends here. The receive fast path knows that the message `IS_PLAIN`: it needs no
    /// converting, and the buffer takes it at once.
    #[inline(always)]
    pub fn deliver<const IS_PLAIN: bool>(
        self,
        head: &MessageHead,
        variant: Variant,
        bytes: &[u8],
        request: RequestId,
        to: &Buffer,
    ) -> Completion {
        let completion = if IS_PLAIN || head.foreign.is_none() && to.takes_at_once(bytes.len()) {
            to.write(0, bytes);
            Status::of(head.envelope, Length::new(bytes.len())).into()
        } else {
            self.store.whole(*head, bytes.into(), request, to.clone())
        };
        if let Some(sender) = self.sender {
            sender.received.eager += bytes.len() as u64;
            if variant.takes_credit() {
                credit::release(sender, bytes.len(), self.budget, self.work);
            }
            if variant.needs_ack() && sender.lost.is_none() {
                sender.queue_control(Control::about(Kind::ACK, head.id), self.work);
            }
        }
        events::note(events::Kind::Matched, head.envelope, bytes.len());
        completion
    }
}
