//! The receive fast path: a plain eager message that comes in its turn, for a receive that is waiting and has room
//! for it, goes from the transport's packet to the receive's buffer in one inlined step.
//!
//! The receive is either in the posted queue, or is a blocking one that waits on its caller's stack. A blocking
//! receive may do that only while both queues are empty and no packet has come, since it is then the head of the
//! posted queue. That spares it a request and an entry.

use std::borrow::Borrow;

use weft_transport::Sink;

use super::{MessageHead, Posted, PostedReceive};
use crate::proto::eager::Variant;
use crate::proto::{Header, MessageId};
use crate::worker::request::RequestId;
use crate::{Buffer, Engine, PeerId, Selector, Status};

/// How a blocking receive polls.
pub(crate) struct Spin<F> {
    /// How many times it may poll in vain.
    pub polls: u32,
    /// Whether it pauses after so many of them.
    pub pauses_after: F,
}

impl Engine {
    /// Delivers a packet if it is a plain eager message in its turn, and `take_receive` gives a request and a
    /// buffer that [takes](Buffer::takes_at_once) it. Otherwise this changes nothing.
    #[inline(always)]
    fn deliver_at_once<B: Borrow<Buffer>>(
        &mut self,
        from: PeerId,
        header: &Header,
        bytes: &[u8],
        take_receive: impl FnOnce(&mut Posted<PostedReceive>) -> Option<(RequestId, B)>,
    ) -> Option<(RequestId, Status)> {
        let is_plain = header.is_plain_eager(self.representation);
        let (mut delivery, matcher) = self.delivery_from(from);
        let peer = delivery.sender.as_mut().filter(|peer| is_plain && peer.is_next(header))?;
        let (request, data) = take_receive(&mut matcher.posted)?;
        let id = MessageId { peer: from, number: peer.accept(header) };
        let head = MessageHead {
            id,
            envelope: header.envelope(),
            element: header.element(),
            foreign: None,
        };
        let completion =
            delivery.deliver::<true>(&head, Variant::Standard, bytes, request, data.borrow());
        Some((request, completion.status))
    }

    /// The fast path for the posted queue. Returns whether it has taken the packet.
    #[inline(always)]
    pub(crate) fn deliver_to_posted_at_once(
        &mut self,
        from: PeerId,
        header: &Header,
        bytes: &[u8],
    ) -> bool {
        let fits = |receive: &PostedReceive| {
            header.element().agrees_with(receive.element) && receive.data.takes_at_once(bytes.len())
        };
        let delivered = self.deliver_at_once(
            from,
            header,
            bytes,
            #[inline(always)]
            |posted| match posted.is_empty() {
                true => None,
                false => posted.take_if(header.envelope(), fits).map(|it| (it.request, it.data)),
            },
        );
        let Some((request, status)) = delivered else { return false };
        self.requests.succeed(request, status);
        true
    }

    /// The fast path for a blocking receive. It polls once, and then spins until something happens.
    /// If that is the receive's message, and `buffer_for` its length gives a buffer, the message is received.
    #[inline(always)]
    pub(crate) fn receive_at_once<B: Borrow<Buffer>>(
        &mut self,
        selector: &Selector,
        buffer_for: impl FnOnce(usize) -> Option<B>,
        Spin { polls, pauses_after }: Spin<impl Fn(u32) -> bool>,
    ) -> Option<Status> {
        let queues_are_empty = self.matcher.posted.is_empty() && self.matcher.unexpected.is_empty();
        if !queues_are_empty || !self.work.is_empty() || self.failures.may_cover(selector) {
            return None;
        }
        let mut fabric = self.transports.take_for_poll()?;
        let mut receive = BlockingReceive {
            engine: self,
            selector,
            buffer_for: Some(buffer_for),
            status: Status::EMPTY,
            is_complete: false,
        };
        let mut idle_polls = 0;
        while !fabric.poll(&mut receive) && !receive.is_sated() {
            if idle_polls == polls {
                self.transports.restore(fabric);
                return None;
            }
            idle_polls += 1;
            if pauses_after(idle_polls) {
                std::hint::spin_loop();
            }
        }
        let BlockingReceive { status: Status { source, tag, length }, is_complete, .. } = receive;
        self.transports.restore(fabric);
        self.run_work_if_any();
        self.sleepers.wake();
        is_complete.then_some(Status { source, tag, length })
    }
}

/// The transports' sink while a blocking receive waits. All but that receive's message goes on to the engine.
struct BlockingReceive<'a, F> {
    engine: &'a mut Engine,
    /// A copy would be made by wide loads, which wait for all earlier stores, such as that of the last send.
    selector: &'a Selector,
    /// Taken at the first packet, after which the queues may no longer be empty.
    buffer_for: Option<F>,
    status: Status,
    is_complete: bool,
}

impl<B: Borrow<Buffer>, F: FnOnce(usize) -> Option<B>> Sink for BlockingReceive<'_, F> {
    #[inline(always)]
    fn packet(&mut self, from: PeerId, header: &weft_transport::Header, payload: &[u8]) {
        let (header, selector) = (Header::decode(header), self.selector);
        if let Some(buffer_for) = self.buffer_for.take()
            && selector.envelope.matches(header.envelope())
            && header.element().agrees_with(selector.element)
            && let Some((_, status)) = self.engine.deliver_at_once(
                from,
                header,
                payload,
                #[inline(always)]
                |_| Some((RequestId::NONE, buffer_for(payload.len())?)),
            )
        {
            (self.status, self.is_complete) = (status, true);
        } else {
            self.engine.on_packet(from, header, payload);
        }
    }

    fn transferred(&mut self, cookie: u64, result: weft_transport::Result<()>) {
        self.engine.transferred(cookie, result);
    }

    fn lost(&mut self, peer: PeerId, cause: weft_transport::Error) {
        self.engine.lost(peer, cause);
    }

    /// Further messages are better left with the transport, where the next blocking receive finds them.
    #[inline(always)]
    fn is_sated(&self) -> bool {
        self.buffer_for.is_none()
    }
}
