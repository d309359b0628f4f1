//! Rendezvous by get: the receiver reads the sender's registered buffer, and the sender's CPU takes no part.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->
//!   <============= get   an RDMA READ, or on one host cross-memory attach; one for each rail
//!   <------------- FIN   the sender deregisters its buffer, and completes
//! ```
//!
//! If a get is refused, the receiver starts again with the pipeline.

use weft_transport::{Direction, Full, Key};

use super::channel::Channel;
use super::rndv::{Inbound, ReceiveStep};
use super::transfer::Transfers;
use super::{Control, Kind};

pub struct Receiver {
    pub gets: Transfers,
}

impl Receiver {
    pub fn new(key: Key, message: &Inbound) -> Self {
        Self { gets: Transfers::new(Direction::Get, key, 0, 0..message.destination.len()) }
    }

    pub fn advance(
        &mut self,
        message: &Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        Ok(match self.gets.advance(channel, message.destination.buffer(), message.request)? {
            None => ReceiveStep::Waits,
            Some(false) => ReceiveStep::FallsBack,
            Some(true) => {
                channel.send_control(Control::about(Kind::FIN, message.id));
                ReceiveStep::Done
            }
        })
    }
}
