//! Split rendezvous: the receiver reads the first half while the sender writes the second. On one host the CPUs
//! do the copying, so two of them finish sooner than one.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->
//!   <------------- RTR   ready to receive: a range, and a key to the receiver's buffer
//!   put ====>  <=== get
//!   PUT_DONE --------->
//!   <------------- FIN
//! ```
//!
//! If the put or the get is refused, the receiver waits for both to end, and starts again with the pipeline.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weft_transport::{Direction, Full, Key};

use super::channel::Channel;
use super::rndv::{Inbound, Outbound, ReceiveState, ReceiveStep, SendState, SendStep};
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
}

impl Sender {
    /// When this is done, the send waits for the FIN.
    pub fn advance(
        &mut self,
        message: &Outbound,
        channel: &mut Channel<'_>,
    ) -> Result<SendStep, Full> {
        let Some(succeeded) = self.puts.advance(channel, &message.data, message.request)? else {
            return Ok(SendStep::Waits);
        };
        channel.send_control(Control::about(Kind::PUT_DONE, message.id).carrying(&succeeded));
        Ok(SendStep::Done)
    }
}

pub struct Receiver {
    pub gets: Transfers,
    /// Whether the sender's put has succeeded, once it has ended.
    put: Option<bool>,
}

impl Receiver {
    /// Sends the RTR. Returns `None` if the receive's buffer cannot be registered.
    pub fn start(key: &Key, message: &mut Inbound, channel: &mut Channel<'_>) -> Option<Self> {
        let buffer = message.destination.buffer();
        // SAFETY: the buffer is lent until the receive completes, and the region ends with the receive.
        let (route, region) = unsafe { channel.register(buffer, Direction::Put) }?;
        let middle = buffer.len() / 2 / PAGE_BYTES * PAGE_BYTES;
        let rtr = Rtr { bytes: middle..buffer.len(), key: region.key.clone() };
        message.region = Some((route, region));
        channel.send_control(Control::about(Kind::RTR, message.id).carrying(&rtr));
        Some(Self { gets: Transfers::new(Direction::Get, key.clone(), 0, 0..middle), put: None })
    }

    pub fn advance(
        &mut self,
        message: &Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        let got = self.gets.advance(channel, message.destination.buffer(), message.request)?;
        Ok(match got.zip(self.put) {
            None => ReceiveStep::Waits,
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
        send.state =
            SendState::Split(Sender { puts: Transfers::new(Direction::Put, key, 0, bytes) });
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
