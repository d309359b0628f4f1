//! A tagged prefix: the whole message follows its RTS unasked, and the network library moves it straight from the
//! send's buffer to the receive's. There is no handshake before the bytes, and no copy of weft's.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->  matches a posted receive
//!   tagged ===========>  posts the library's receive, whose tag is the message's number
//!   <------ PREFIX_ACK   the sender completes once the library has also sent the bytes
//! ```
//!
//! The library's tags do no matching of MPI's: only the RTS is matched. If that finds no receive by the next poll, or
//! one that cannot take the bytes as they are, the receiver has the library discard them. So they keep no memory and hold
//! up no later message. The message then moves by the [pipeline](super::rndv_pipeline), as after any dropped prefix.

use hashbrown::HashMap;
use weft_transport::{Full, Tagged};

use super::channel::{Channel, channel};
use super::rndv::{Inbound, ReceiveStep};
use super::transfer::Transfers;
use super::{Control, Kind, MessageId};
use crate::Engine;
use crate::engine::Work;

/// How often the work queue is run before a tagged message is discarded. A reply often arrives in the very poll that ends
/// a blocking send, just before its receive is posted.
const TURNS_OF_GRACE: u8 = 2;

/// The tagged messages that are neither received nor discarded yet, each with the turns that it has left.
#[derive(Default)]
pub struct Unclaimed(HashMap<MessageId, u8>);

impl Unclaimed {
    /// Saves message `id` from being discarded. Returns false if that is too late.
    pub fn claim(&mut self, id: MessageId) -> bool {
        self.0.remove(&id).is_some()
    }
}

#[derive(Default)]
pub struct Receiver {
    /// The library's receive, once it is posted.
    pub posted: Option<Transfers>,
}

impl Receiver {
    pub fn has_all(&self) -> bool {
        self.posted.as_ref().and_then(Transfers::outcome) == Some(true)
    }

    /// If the library's receive fails, the transport reports the peer lost, and that ends the message.
    pub fn advance(
        &mut self,
        Inbound { id, request, destination, .. }: &Inbound,
        channel: &mut Channel<'_>,
    ) -> Result<ReceiveStep, Full> {
        if self.posted.is_none() {
            let memory = destination.buffer().memory().expect("it allows transfers");
            let tagged = Tagged { memory, cookie: request.0.into() };
            // SAFETY: a request does not complete while it has a transfer in flight.
            unsafe { channel.receive_tagged(id.number, Some(tagged)) }?;
            self.posted = Some(Transfers::of_one_in_flight());
            channel.send_control(Control::about(Kind::PREFIX_ACK, *id));
        }
        Ok(if self.has_all() { ReceiveStep::Done } else { ReceiveStep::Waits })
    }
}

impl Engine {
    /// Notes that a tagged message follows the RTS of `id`.
    pub(super) fn on_tagged(&mut self, id: MessageId) {
        self.rendezvous.tagged.0.insert(id, TURNS_OF_GRACE);
        self.work.push(Work::DiscardTagged(id));
    }

    /// Does a [`Work::DiscardTagged`].
    pub(crate) fn discard_tagged(&mut self, id: MessageId) -> Result<(), Full> {
        let Some(turns) = self.rendezvous.tagged.0.get_mut(&id) else { return Ok(()) };
        if *turns > 0 {
            *turns -= 1;
            self.work.push(Work::DiscardTagged(id));
            return Ok(());
        }
        if self.loss_of(Some(id.peer)).is_none()
            && self.endpoint(id.peer).is_ok()
            && let Some(mut channel) = channel!(self, id.peer)
        {
            // SAFETY: no memory is lent.
            unsafe { channel.receive_tagged(id.number, None) }?;
        }
        self.rendezvous.tagged.0.remove(&id);
        Ok(())
    }
}
