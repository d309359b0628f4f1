//! Gets and puts for windows, in memory that a peer has registered. The peer takes no part in them.

use hashbrown::HashMap;
use weft_transport::{Direction, Full, Keys, Mover, Registration};

use super::channel::channel;
use super::transfer::Transfers;
use crate::engine::Work;
use crate::worker::request::{Location, RequestId};
use crate::{Buffer, Completion, Engine, PeerId, Request, error};

/// The gets and puts that have not ended.
#[derive(Default)]
pub struct RmaTable(HashMap<RequestId, Operation>);

struct Operation {
    peer: PeerId,
    local: Buffer,
    transfers: Transfers,
}

impl RmaTable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn involves(&self, peer: PeerId) -> bool {
        self.0.values().any(|operation| operation.peer == peer)
    }
}

impl Engine {
    /// Opens `memory`, which is not empty, to every peer that is given its keys.
    ///
    /// # Safety
    /// The memory stays mapped until it is deregistered, and peers may read and write it meanwhile.
    pub unsafe fn register_memory(&mut self, memory: *mut [u8]) -> Registration {
        // SAFETY: the caller makes the same promise.
        unsafe { self.transports.fabric().register_memory(memory) }
    }

    /// Closes memory that this engine has registered.
    pub fn deregister_memory(&mut self, registration: Registration) {
        self.transports.fabric().deregister_memory(registration);
    }

    /// Starts to get or put `local`, which has no gaps, at `offset` in a peer's registered memory. The request
    /// completes when the bytes are in place. After an error, the caller may still send them in a message.
    ///
    /// # Safety
    /// The peer's registration holds that range until then.
    pub unsafe fn start_rma(
        &mut self,
        direction: Direction,
        local: Buffer,
        (peer, keys): (PeerId, &Keys),
        offset: usize,
    ) -> Request {
        let endpoint = self.endpoint(peer).ok().filter(|it| it.can.mover != Mover::Peer);
        let Some(key) = endpoint.and_then(|it| keys.for_route(it.route)) else {
            return self.completed(refused());
        };
        let request = self.requests.open(Location::Rma(peer));
        let transfers = Transfers::new(direction, key.clone(), offset, 0..local.len());
        self.rma.0.insert(request.id(), Operation { peer, local, transfers });
        self.work.push(Work::Rma(peer, request.id()));
        self.run_work();
        request
    }

    pub(crate) fn advance_rma(&mut self, peer: PeerId, request: RequestId) -> Result<(), Full> {
        // The work may be left from an earlier request with the same id.
        let operation = self.rma.0.get_mut(&request).filter(|it| it.peer == peer);
        let Some(Operation { local, transfers, .. }) = operation else { return Ok(()) };
        let succeeded = match channel!(self, peer) {
            Some(mut channel) => transfers.advance(&mut channel, local, request)?,
            None => (!transfers.are_in_flight()).then_some(false),
        };
        if let Some(succeeded) = succeeded {
            self.rma.0.remove(&request);
            self.complete(request, if succeeded { Completion::EMPTY } else { refused() });
        }
        Ok(())
    }

    pub(super) fn on_rma_transferred(&mut self, peer: PeerId, request: RequestId, succeeded: bool) {
        self.rma.0.get_mut(&request).expect("it is pending").transfers.on_transferred(succeeded);
        self.work.push(Work::Rma(peer, request));
    }
}

#[cold]
fn refused() -> Completion {
    error!(Other, "the transport has refused a get or a put").into()
}
