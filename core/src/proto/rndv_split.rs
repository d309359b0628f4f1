//! Split rendezvous: the receiver reads the first half while the sender writes the second. On one host the CPUs
//! do the copying, so two of them finish sooner than one.
//!
//! ```text
//!   sender               receiver            sender               receiver
//!   RTS -------------->                      RTS -------------->
//!   <------------- RTR   ready to receive    <------------- RTR
//!   put ====>  <=== get                      put ==============>
//!   PUT_DONE --------->                      PUT_DONE --------->
//!   <------------- FIN
//! ```
//!
//! An RTR has a range, and a key to the receiver's buffer. On the right the receiver is computing, so it asks the
//! sender to put the whole message. The send then ends with the put.
//!
//! If the put or the get is refused, the receiver waits for both to end, and starts again with the pipeline.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weft_transport::{Direction, Full, Key};

use super::channel::Channel;
use super::rndv::{Inbound, Outbound, ReceiveState, ReceiveStep, SendState, SendStep};
use super::select::Protocol;
use super::transfer::Transfers;
use super::wire::decode;
use super::{Control, Kind, Malformed, MessageId};
use crate::Engine;
use crate::engine::Work;

/// The halves meet at a multiple of this, so that the kernel pins few pages twice.
const PAGE_BYTES: usize = 4 << 10;

/// The payload of an RTR. That of a PUT_DONE is whether the put succeeded.
#[derive(Serialize, Deserialize)]
struct Rtr {
    bytes: Range<usize>,
    key: Key,
}

pub struct Sender {
    pub puts: Transfers,
    puts_all: bool,
    has_succeeded: bool,
}

impl Sender {
    pub fn has_put_all(&self) -> bool {
        self.puts_all && self.has_succeeded
    }

    /// When this is done, the send waits for the FIN, unless it [has put all](Self::has_put_all).
    pub fn advance(
        &mut self,
        message: &Outbound,
        channel: &mut Channel<'_>,
    ) -> Result<SendStep, Full> {
        let Some(succeeded) = self.puts.advance(channel, &message.data, message.request)? else {
            return Ok(SendStep::Waits);
        };
        self.has_succeeded = succeeded;
        channel.send_control(Control::about(Kind::PUT_DONE, message.id).carrying(&succeeded));
        Ok(SendStep::Done)
    }
}

pub struct Receiver {
    pub gets: Transfers,
    /// Whether the sender's put has succeeded, once it has ended.
    put: Option<bool>,
    sender_puts_all: bool,
}

impl Receiver {
    /// Sends the RTR. Returns `None` if the receive's buffer cannot be registered.
    pub fn start(
        protocol: Protocol,
        key: &Key,
        message: &mut Inbound,
        channel: &mut Channel<'_>,
    ) -> Option<Self> {
        let buffer = message.destination.buffer();
        // SAFETY: the buffer is lent until the receive completes, and the region ends with the receive.
        let (route, region) = unsafe { channel.register(buffer, Direction::Put) }?;
        let own_bytes = if protocol == Protocol::Put { 0 } else { buffer.len() / 2 };
        let middle = own_bytes / PAGE_BYTES * PAGE_BYTES;
        let rtr = Rtr { bytes: middle..buffer.len(), key: region.key.clone() };
        message.region = Some((route, region));
        channel.send_control(Control::about(Kind::RTR, message.id).carrying(&rtr));
        Some(Self {
            gets: Transfers::new(Direction::Get, key.clone(), 0, 0..middle),
            put: None,
            sender_puts_all: middle == 0,
        })
    }

    /// Whether the message is in place, and the sender expects nothing more.
    pub fn has_all(&self) -> bool {
        self.sender_puts_all && self.put == Some(true)
    }

    pub fn advance(
        &mut self,
        message: &Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        let got = self.gets.advance(channel, message.destination.buffer(), message.request)?;
        Ok(match got.zip(self.put) {
            None => ReceiveStep::Waits,
            Some(_) if self.has_all() => ReceiveStep::Done,
            Some((true, true)) => {
                channel.send_control(Control::about(Kind::FIN, message.id));
                ReceiveStep::Done
            }
            Some(_) => ReceiveStep::FallsBack,
        })
    }
}

impl Engine {
    pub(super) fn on_rtr(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let Rtr { bytes, key } = decode(payload)?;
        let send = self.rendezvous.answered(id, bytes.end)?;
        let (puts_all, puts) = (bytes.start == 0, Transfers::new(Direction::Put, key, 0, bytes));
        send.state = SendState::Split(Sender { puts, puts_all, has_succeeded: false });
        self.work.push(Work::Send(id));
        Ok(())
    }

    pub(super) fn on_put_done(&mut self, id: MessageId, payload: &[u8]) -> Result<(), Malformed> {
        let state = self.rendezvous.receives.get_mut(&id).map(|receive| &mut receive.state);
        let Some(ReceiveState::Split(Receiver { put: put @ None, .. })) = state else {
            return Err(Malformed);
        };
        *put = Some(decode(payload)?);
        self.work.push(Work::Receive(id));
        Ok(())
    }
}
