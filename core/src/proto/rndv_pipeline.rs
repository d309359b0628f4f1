//! Pipelined rendezvous: the message travels in packets, and the receiver copies one fragment out while the sender
//! copies the next in. It serves any layout, any kind of memory and any route.
//!
//! ```text
//!   sender               receiver            sender               receiver
//!   RTS -------------->                      RTS -------------->  the receive is posted
//!   <------------- CTS   clear to send       PREFIX ----------->
//!   FRAGMENT --------->                      PREFIX ----------->
//!   FRAGMENT --------->                      <------ PREFIX_ACK
//! ```
//!
//! A fragment carries its offset, so fragments may take different rails and arrive in any order.
//!
//! On the right, the sender saves the handshake by sending an *eager prefix*: the first fragments follow the RTS
//! unasked. The receiver buffers none of them. If the receive is posted in time, it keeps them, and says so at once. If not, it
//! drops them, and the message moves as if it had no prefix. A PREFIX_ACK also says whether the pipeline is still the
//! receiver's choice for that length. If not, the sender sends no prefix until it gets a CTS for such a length.
//!
//! A send completes when it has had its answer, and all that the receiver wants has left. The payload of a CTS is how
//! many bytes the receiver wants, which is less than the message's length if it is truncated. If the
//! sender's device fails, a SEND_FAILED takes the place of the other fragments, and both requests fail.

use std::ops::Range;

use weft_transport::{Capabilities, Full, Mover};

use super::channel::Channel;
use super::rndv::{
    Inbound, Outbound, ReceiveState, ReceiveStep, RendezvousReceive, SendState, SendStep,
    failure_of_sender,
};
use super::wire::decode;
use super::{Control, Header, Kind, Malformed, MessageId};
use crate::engine::Work;
use crate::memory::GRAIN_BYTES;
use crate::{Completion, Engine};

/// Where the CPUs do the copying, the message of a sender that only waits is cut into about this many fragments, so that
/// their copies overlap. Any other sender has more to copy, and each fragment would only cost a cache line's trip.
const OVERLAPPING_FRAGMENTS: usize = 4;
const MIN_FRAGMENT_BYTES: usize = 4 << 10;
/// A sender yields after this many fragments, so that a worker that also receives does both in turn.
const FRAGMENTS_PER_TURN: usize = 8;
/// A prefix ends after this many bytes, which last until the answer comes.
pub const UNANSWERED_BYTES: usize = 256 << 10;
const CACHE_LINE_BYTES: usize = 64;

pub struct Sender {
    unsent: Range<usize>,
    /// Until the receiver has answered, the fragments are a prefix.
    is_answered: bool,
}

impl Sender {
    pub fn of_prefix(len: usize) -> Self {
        Self { unsent: 0..len, is_answered: false }
    }

    pub fn awaits_answer(&self) -> bool {
        !self.is_answered
    }

    /// Sends one turn of fragments. Fails if there was room for none.
    pub fn advance(
        &mut self,
        message: &Outbound,
        channel: &mut Channel<'_>,
    ) -> Result<SendStep, Full> {
        let fragment_bytes = fragment_bytes(self.unsent.end, &channel.can, message.is_awaited);
        let is_due = |it: &Self| {
            !it.unsent.is_empty() && (it.is_answered || it.unsent.start < UNANSWERED_BYTES)
        };
        for turn in 0..FRAGMENTS_PER_TURN {
            if !is_due(self) {
                break;
            }
            match self.send_fragment(message, channel, fragment_bytes.min(self.unsent.len())) {
                Err(Full) if channel.staging.has_failed(message.request) => {
                    channel.send_control(Control::about(Kind::SEND_FAILED, message.id));
                    return Ok(SendStep::Done);
                }
                Err(Full) if turn == 0 => return Err(Full),
                Err(Full) => break,
                Ok(()) => {}
            }
        }
        Ok(match (is_due(self), self.is_answered) {
            (true, _) => SendStep::HasMore,
            (false, false) => SendStep::Waits,
            (false, true) => SendStep::Done,
        })
    }

    fn send_fragment(
        &mut self,
        Outbound { id, request, data, .. }: &Outbound,
        channel: &mut Channel<'_>,
        len: usize,
    ) -> Result<(), Full> {
        let Range { start, end } = self.unsent;
        // SAFETY: the result is used at once, before the staging is called again.
        let bytes = unsafe { channel.staging.fetch(*request, data, start..start + len, end) };
        let bytes = bytes.ok_or(Full)?;
        let kind = if self.is_answered { Kind::FRAGMENT } else { Kind::PREFIX };
        channel.send_on_any_rail(Header::about(kind, id.number, start), bytes.payload())?;
        self.unsent.start += len;
        Ok(())
    }
}

fn fragment_bytes(len: usize, can: &Capabilities, is_awaited: bool) -> usize {
    let fragments =
        if can.mover == Mover::Caller && is_awaited { OVERLAPPING_FRAGMENTS } else { 1 };
    let ideal = len.div_ceil(fragments.max(can.rails.into())).max(MIN_FRAGMENT_BYTES);
    // A reduction is applied to each fragment as it arrives, so no value may be cut in two.
    ideal.next_multiple_of(CACHE_LINE_BYTES).min(can.packet_bytes / GRAIN_BYTES * GRAIN_BYTES)
}

pub struct Receiver {
    received: usize,
    /// Present if the prefix is kept: whether the receiver wants more of them.
    wants_prefixes: Option<bool>,
    has_answered: bool,
}

impl Receiver {
    pub fn new(wants_prefixes: Option<bool>) -> Self {
        Self { received: 0, wants_prefixes, has_answered: false }
    }

    pub fn has_all(&self, message: &Inbound) -> bool {
        self.received == message.destination.len()
    }

    pub fn advance(&mut self, message: &Inbound, channel: &mut Channel<'_>) -> ReceiveStep {
        if !std::mem::replace(&mut self.has_answered, true) {
            channel.send_control(match self.wants_prefixes {
                Some(wants) => Control::about(Kind::PREFIX_ACK, message.id).carrying(&wants),
                None => Control::about(Kind::CTS, message.id).carrying(&message.destination.len()),
            });
        }
        if self.has_all(message) { ReceiveStep::Done } else { ReceiveStep::Waits }
    }
}

/// The sender's side.
impl Engine {
    pub(super) fn on_cts(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let len = decode(payload)?;
        let sender = Sender { unsent: 0..len, is_answered: true };
        self.rendezvous.answered(id, len)?.state = SendState::Pipeline(sender);
        self.peers.get_or_add(id.peer).prefixes.note_choice(len, true);
        self.work.push(Work::Send(id));
        Ok(())
    }

    pub(super) fn on_prefix_ack(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let prefixes = &mut self.peers.get_or_add(id.peer).prefixes;
        let send = self.rendezvous.answered(id, 0)?;
        *send.is_prefix_kept.as_mut().ok_or(Malformed)? = true;
        match &mut send.state {
            SendState::Pipeline(sender) => {
                sender.is_answered = true;
                prefixes.note_choice(sender.unsent.end, decode(payload)?);
            }
            // The prefix was a tagged one.
            state => *state = SendState::Ended(Completion::EMPTY),
        }
        self.work.push(Work::Send(id));
        Ok(())
    }
}

/// The receiver's side.
impl Engine {
    pub(super) fn on_fragment(
        &mut self,
        id: MessageId,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let Some(RendezvousReceive {
            message, state: ReceiveState::Pipeline(receiver), trial, ..
        }) = self.rendezvous.receives.get_mut(&id)
        else {
            return Err(Malformed);
        };
        let Inbound { destination, request, .. } = message;
        let is_wanted = bytes.len() <= destination.len() - receiver.received
            && offset <= destination.len() - bytes.len()
            && offset.is_multiple_of(GRAIN_BYTES)
            && (destination.takes_any_order() || offset == receiver.received);
        if !is_wanted {
            return Err(Malformed);
        }
        let timer = trial.as_mut().and_then(|it| it.copying_ns.as_mut());
        let timer = timer.map(|total| (total, self.selection.now_ns()));
        destination.write(offset, bytes, *request, &mut self.staging);
        if let Some((total_ns, started_ns)) = timer {
            *total_ns += self.selection.now_ns() - started_ns;
        }
        receiver.received += bytes.len();
        if receiver.has_all(message) {
            self.work.push(Work::Receive(id));
        }
        Ok(())
    }

    pub(super) fn on_send_failed(&mut self, id: MessageId) -> Result<(), Malformed> {
        let Some(RendezvousReceive { message, state: ReceiveState::Pipeline(receiver), .. }) =
            self.rendezvous.receives.get_mut(&id)
        else {
            return Err(Malformed);
        };
        receiver.received = message.destination.len();
        self.staging.fail(message.request, failure_of_sender());
        self.work.push(Work::Receive(id));
        Ok(())
    }

    /// Takes in a fragment that has overtaken an earlier packet, if its receive allows. Returns whether it did.
    pub(super) fn place_early_fragment(
        &mut self,
        id: MessageId,
        offset: usize,
        bytes: &[u8],
    ) -> bool {
        self.rendezvous.receives.get(&id).is_some_and(|it| it.message.destination.takes_any_order())
            && self.on_fragment(id, offset, bytes).is_ok()
    }

    pub(super) fn on_prefix(
        &mut self,
        id: MessageId,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        match self.rendezvous.receives.get(&id).map(|receive| &receive.state) {
            Some(ReceiveState::Pipeline(Receiver { wants_prefixes: Some(_), .. })) => {
                self.on_fragment(id, offset, bytes)
            }
            _ => Ok(()),
        }
    }
}
