//! Rendezvous between devices on one host: the receiver maps the sender's allocation, and its device makes one copy.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->  its key is an offer, with the driver's handle of the allocation
//!   <============ copy   device to device
//!   <------------- FIN
//! ```
//!
//! If the allocation cannot be mapped, the receiver starts again with the next protocol.

use weft_gpu::Lane;
use weft_transport::{Full, Key};

use super::channel::Channel;
use super::rndv::{Inbound, ReceiveStep};
use super::wire::decode;
use super::{Control, Kind};

pub struct Receiver {
    /// Taken when the copy starts.
    offer: Option<Key>,
}

impl Receiver {
    pub fn new(offer: Key) -> Self {
        Self { offer: Some(offer) }
    }

    pub fn advance(
        &mut self,
        Inbound { id, request, destination, .. }: &Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        if let Some(offer) = self.offer.take() {
            let to = destination.buffer();
            let open = |offer| channel.staging.sharing().open(id.peer, &offer, to.device());
            let Some((from, import)) = decode(&offer).ok().and_then(open) else {
                return Ok(ReceiveStep::FallsBack);
            };
            // SAFETY: the sender keeps its buffer until the FIN, and the import is kept until the copy has ended.
            let copying = unsafe { to.start_copy(Lane::ToDevice, from) };
            channel.staging.track(*request, copying, import);
        }
        if channel.staging.in_flight(*request) > 0 {
            return Err(Full);
        }
        channel.send_control(Control::about(Kind::FIN, *id));
        Ok(ReceiveStep::Done)
    }
}
