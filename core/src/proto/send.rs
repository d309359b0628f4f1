//! Starting a send. Messages to one peer leave in the order in which they were sent.

use std::mem::ManuallyDrop;

use weft_transport::{Full, Region, Route};

use super::channel::channel;
use super::select::{self, Opening};
use super::{MessageId, credit, eager, rndv};
use crate::engine::Work;
use crate::worker::request::{Location, RequestId};
use crate::{Caller, Completion, Engine, Envelope, PeerId, Request, SendDescriptor};

/// A send of which nothing has left yet.
pub struct QueuedSend {
    pub request: RequestId,
    pub send: SendDescriptor,
    pub caller: Caller,
    /// The buffer's registration, kept from an RTS that found no room.
    pub region: Option<(Route, Region)>,
}

impl Engine {
    /// Starts a send. A short one that leaves at once returns [`Request::DONE`].
    #[inline(always)]
    pub fn send(&mut self, send: SendDescriptor, caller: Caller) -> Request {
        // The fast path keeps the descriptor in registers only if nothing takes its address. So it is not dropped by
        // unwinding, which ends the process anyway, and the call below gets a copy that is made field by field.
        let send = ManuallyDrop::new(send);
        let is_sent = send.data.is_plain() && self.send_at_once(&send);
        let SendDescriptor {
            peer,
            envelope: Envelope { context, source, tag },
            element,
            synchronous,
            data,
        } = ManuallyDrop::into_inner(send);
        if is_sent {
            return Request::DONE;
        }
        let envelope = Envelope { context, source, tag };
        self.send_slowly(SendDescriptor { peer, envelope, element, synchronous, data }, caller)
    }

    /// The fast path: a plain eager message, with room for it and nothing ahead of it, needs no request. Returns
    /// whether the message has left.
    #[inline(always)]
    pub fn send_at_once(&mut self, send: &SendDescriptor) -> bool {
        let Some(mut channel) = channel!(self, send.peer) else { return false };
        select::is_plain_eager(send, &channel)
            && channel.peer.send_queue.is_empty()
            && eager::send(
                &mut channel,
                send,
                eager::Variant::Standard,
                self.representation,
                &send.data,
            )
            .is_ok()
    }

    #[inline(never)]
    fn send_slowly(&mut self, send: SendDescriptor, caller: Caller) -> Request {
        // Data of a derived type takes the fast path here, so that the inlined copy of it stays short.
        if !send.data.is_plain() && self.send_at_once(&send) {
            return Request::DONE;
        }
        let (id, len) = (send.peer, send.data.len());
        if let Some(error) = self.loss_of(Some(id)) {
            return self.completed(error.into());
        }
        let queue = &mut self.peers.get_or_add(id).send_queue;
        let request = self.requests.open(Location::Queued(id, queue.next_serial()));
        queue.push(QueuedSend { request: request.id(), send, caller, region: None });
        self.transmit(id);
        if caller == Caller::Returns && self.requests.location(request.id()).is_some() {
            self.leave_send(len);
        }
        request
    }

    /// Does a [`Work::Transmit`]. Returns whether anything moved.
    pub(crate) fn transmit_scheduled(&mut self, id: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(id) else { return false };
        peer.is_transmit_queued = false;
        self.transmit(id)
    }

    /// Sends what is queued for peer `id` until something must wait. Returns whether anything moved.
    fn transmit(&mut self, id: PeerId) -> bool {
        if self.transports.is_halted() {
            return false;
        } else if self.endpoint(id).is_err() {
            return true;
        }
        let sent_before = self.peers.get_or_add(id).sent;
        while self.transmit_next(id) == Ok(true) {}
        let peer = self.peers.get_or_add(id);
        peer.schedule_if_pending(&mut self.work);
        peer.sent != sent_before
    }

    /// Sends the control packets, and then the first packet of the next message. Returns whether to go on.
    fn transmit_next(&mut self, peer: PeerId) -> Result<bool, Full> {
        let is_receiving = self.matcher.has_posted() || self.rendezvous.is_receiving();
        let Some(mut channel) = channel!(self, peer) else { return Ok(false) };
        channel.flush_controls()?;
        let Some(opening) = self.selection.opening(&mut channel, is_receiving) else {
            return Ok(false);
        };
        if opening == Opening::RequestCredit {
            credit::request(&mut channel);
            return Ok(true);
        }
        let (serial, mut queued) = channel.peer.send_queue.pop().expect("it has an opening");
        let (id, ours) = (MessageId { peer, number: channel.peer.sent }, self.representation);
        let sent = match opening {
            Opening::Eager(variant) => eager::send_queued(&mut channel, &queued, variant, ours),
            Opening::Rts(plan) => rndv::send_rts(&mut channel, &mut queued, plan, ours),
            Opening::RequestCredit => unreachable!("it has been made"),
        };
        if sent.is_err() && channel.staging.has_failed(queued.request) {
            // The request gets the device's error as it is released.
            self.end_queued_send(queued, Completion::EMPTY);
            return Ok(true);
        } else if sent.is_err() {
            channel.peer.send_queue.push_front(serial, queued);
            return Err(Full);
        }
        match opening {
            Opening::Rts(plan) => self.await_rts_answer(id, queued, plan),
            Opening::Eager(variant) if variant.needs_ack() => self.await_ack(id, &queued),
            _ => self.end_queued_send(queued, Completion::EMPTY),
        }
        Ok(true)
    }

    /// Completes a send that has been taken from its queue.
    pub(crate) fn end_queued_send(&mut self, queued: QueuedSend, completion: Completion) {
        if let Some(region) = queued.region {
            self.work.push(Work::Deregister(Box::new(region)));
        }
        self.complete(queued.request, completion);
    }
}
