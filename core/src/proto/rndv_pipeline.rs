//! Pipelined rendezvous: the message travels in packets, and the receiver copies one fragment out while the sender
//! copies the next in. It serves any layout, any kind of memory and any route.
//!
//! ```text
//!   sender               receiver            sender               receiver
//!   RTS -------------->                      RTS -------------->  the receive is posted
//!   <------------- CTS   clear to send       PREFIX ----------->
//!   FRAGMENT --------->                      <------ PREFIX_ACK
//!   FRAGMENT --------->                      PREFIX ----------->
//! ```
//!
//! A fragment carries its offset, so fragments may take different rails and arrive in any order.
//!
//! On the right, the sender saves the handshake by sending an *eager prefix*: the first fragments follow the RTS
//! unasked. The receiver buffers none of them. If the receive is posted in time, it keeps the prefix, and asks by
//! a CTS only for the rest, if there is any. If not, it drops the prefix, and the message moves as if it had none.
//!
//! A send completes when it has had its answer, and all that the receiver wants has left.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weft_transport::{Capabilities, Full, Mover};

use super::channel::Channel;
use super::rndv::{Inbound, Outbound, ReceiveState, RendezvousReceive, SendState, Step};
use super::wire::decode;
use super::{Control, Header, Kind, Malformed, MessageId};
use crate::Engine;
use crate::engine::Work;
use crate::memory::GRAIN_BYTES;

/// Where the CPUs do the copying, a message is cut into about this many fragments, so that their copies overlap.
const OVERLAPPING_FRAGMENTS: usize = 4;
const MIN_FRAGMENT_BYTES: usize = 4 << 10;
/// A sender yields after this many fragments, so that a worker that also receives does both in turn.
const FRAGMENTS_PER_TURN: usize = 8;
const CACHE_LINE_BYTES: usize = 64;

/// The payload of a CTS. That of a PREFIX_ACK is only `invites_prefix`.
#[derive(Serialize, Deserialize)]
struct Cts {
    /// The end of the bytes that the receiver wants. It is short of the message's if that is truncated.
    end: usize,
    /// Whether the receiver has kept the prefix, and wants only what follows.
    keeps_prefix: bool,
    /// Whether the sender should read its buffer past the caches.
    is_uncached: bool,
    /// Whether the next message of about this length should have a prefix.
    invites_prefix: bool,
}

pub struct Sender {
    unsent: Range<usize>,
    /// Until the receiver has answered, `unsent` is the prefix.
    is_answered: bool,
    is_uncached: bool,
}

impl Sender {
    pub fn of_prefix(len: usize) -> Self {
        Self { unsent: 0..len, is_answered: false, is_uncached: false }
    }

    pub fn awaits_answer(&self) -> bool {
        !self.is_answered
    }

    /// Sends one turn of fragments. Fails if there was room for none.
    pub fn advance(&mut self, message: &Outbound, channel: &mut Channel<'_>) -> Result<Step, Full> {
        let fragment_bytes = fragment_bytes(self.unsent.end, &channel.can);
        for turn in 0..self.unsent.len().div_ceil(fragment_bytes).min(FRAGMENTS_PER_TURN) {
            match self.send_fragment(message, channel, fragment_bytes.min(self.unsent.len())) {
                Err(Full) if turn == 0 => return Err(Full),
                Err(Full) => break,
                Ok(()) => {}
            }
        }
        Ok(match (self.unsent.is_empty(), self.is_answered) {
            (false, _) => Step::Yields,
            (true, false) => Step::Waits,
            (true, true) => Step::Done,
        })
    }

    fn send_fragment(
        &mut self,
        Outbound { id, request, data }: &Outbound,
        channel: &mut Channel<'_>,
        len: usize,
    ) -> Result<(), Full> {
        let Range { start, end } = self.unsent;
        // SAFETY: the result is used at once, before the staging is called again.
        let bytes = unsafe { channel.staging.fetch(*request, data, start..start + len, end) };
        let bytes = bytes.ok_or(Full)?;
        let kind = if self.is_answered { Kind::FRAGMENT } else { Kind::PREFIX };
        channel.send_on_any_rail(Header::about(kind, id.number, start), len, |payload| {
            if self.is_uncached { bytes.read_uncached(payload) } else { bytes.read(0, payload) }
        })?;
        self.unsent.start += len;
        Ok(())
    }
}

fn fragment_bytes(len: usize, can: &Capabilities) -> usize {
    let fragments = if can.mover == Mover::Caller { OVERLAPPING_FRAGMENTS } else { 1 };
    let ideal = len.div_ceil(fragments.max(can.rails.into())).max(MIN_FRAGMENT_BYTES);
    // A reduction is applied to each fragment as it arrives, so no value may be cut in two.
    ideal.next_multiple_of(CACHE_LINE_BYTES).min(can.packet_bytes / GRAIN_BYTES * GRAIN_BYTES)
}

pub struct Receiver {
    received: usize,
    /// The length of the prefix, if it is kept, and otherwise 0.
    prefix_bytes: usize,
    is_uncached: bool,
    has_answered: bool,
}

impl Receiver {
    pub fn new(is_uncached: bool) -> Self {
        Self { received: 0, prefix_bytes: 0, is_uncached, has_answered: false }
    }

    pub fn keeping_prefix(prefix_bytes: usize) -> Self {
        Self { prefix_bytes, ..Self::new(false) }
    }

    pub fn has_all(&self, message: &Inbound) -> bool {
        self.received == message.destination.len()
    }

    pub fn advance(
        &mut self,
        message: &Inbound,
        channel: &mut Channel<'_>,
        invites_prefix: impl FnOnce() -> bool,
    ) -> Step {
        if !std::mem::replace(&mut self.has_answered, true) {
            let (end, invites_prefix) = (message.destination.len(), invites_prefix());
            let (keeps_prefix, is_uncached) = (self.prefix_bytes > 0, self.is_uncached);
            channel.send_control(match self.prefix_bytes == end {
                true => Control::about(Kind::PREFIX_ACK, message.id).carrying(&invites_prefix),
                false => (Control::about(Kind::CTS, message.id)).carrying(&Cts {
                    end,
                    keeps_prefix,
                    is_uncached,
                    invites_prefix,
                }),
            });
        }
        if self.has_all(message) { Step::Done } else { Step::Waits }
    }
}

/// The sender's side.
impl Engine {
    pub(super) fn on_cts(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let Cts { end, keeps_prefix, is_uncached, invites_prefix } = decode(payload)?;
        let send = self.rendezvous.answered(id, end)?;
        let start = match &send.state {
            SendState::Pipeline(prefix) if keeps_prefix => prefix.unsent.start.min(end),
            _ => 0,
        };
        send.state =
            SendState::Pipeline(Sender { unsent: start..end, is_answered: true, is_uncached });
        self.peers.get_or_add(id.peer).prefixes.note_answer(end, keeps_prefix, invites_prefix);
        self.work.push(Work::Send(id));
        Ok(())
    }

    pub(super) fn on_prefix_ack(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let invites_prefix = decode(payload)?;
        let SendState::Pipeline(prefix) = &mut self.rendezvous.answered(id, 0)?.state else {
            return Err(Malformed);
        };
        prefix.is_answered = true;
        self.peers.get_or_add(id.peer).prefixes.note_answer(
            prefix.unsent.end,
            true,
            invites_prefix,
        );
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
        let Some(RendezvousReceive { message, state: ReceiveState::Pipeline(receiver), .. }) =
            self.rendezvous.receives.get_mut(&id)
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
        destination.write(offset, bytes, *request, &mut self.staging);
        receiver.received += bytes.len();
        if receiver.has_all(message) {
            self.work.push(Work::Receive(id));
        }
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
            Some(ReceiveState::Pipeline(Receiver { prefix_bytes: 1.., .. })) => {
                self.on_fragment(id, offset, bytes)
            }
            _ => Ok(()),
        }
    }
}
