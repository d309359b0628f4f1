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
use super::{Control, Header, Kind, Malformed, MessageId, QueuedSend};
use crate::datatype::Representation;
use crate::matching::{Body, MessageHead};
use crate::memory::INLINE_BYTES;
use crate::worker::request::{Location, RequestId};
use crate::{Buffer, Completion, Engine, SendDescriptor};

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
    channel.send(
        Header::message(variant.kind(), send.envelope, send.element, ours),
        data.len(),
        #[inline(always)]
        |payload| data.read(0, payload),
    )?;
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
        let completion = self.deliver_eager(&head, variant, bytes, receive.request, &receive.data);
        self.complete(receive.request, completion);
        Ok(())
    }

    /// Copies an eager message to the buffer of the receive that it has matched, and settles with its sender.
    ///
    /// Every eager message ends here. The receive fast path inlines this with its arguments known.
    #[inline(always)]
    pub(crate) fn deliver_eager(
        &mut self,
        head: &MessageHead,
        variant: Variant,
        bytes: &[u8],
        request: RequestId,
        to: &Buffer,
    ) -> Completion {
        let completion = self.store_whole(head, bytes, request, to);
        if variant.takes_credit() {
            self.release_credit(head.id.peer, bytes.len());
        }
        if variant.needs_ack() && self.loss_of(Some(head.id.peer)).is_none() {
            self.queue_control(head.id.peer, Control::about(Kind::ACK, head.id));
        }
        completion
    }
}
