//! Gets and puts that the layers above ask for, in memory that a peer has exposed.

use weft_transport::{Direction, Full, Keys, Mover, Registration};

use super::Engine;
use super::rendezvous::start_copies;
use crate::protocol::rendezvous::{Access, Copies, Due};
use crate::request::{Place, RequestId};
use crate::{Buffer, Completion, PeerId, Request, error};

impl Engine {
    /// Opens `memory`, which is not empty, to every peer that is given its keys.
    ///
    /// # Safety
    /// It stays mapped until it is concealed, and others may read and write it meanwhile.
    pub unsafe fn register_memory(&mut self, memory: *mut [u8]) -> Registration {
        // SAFETY: the caller makes the same promise.
        unsafe { self.fabric.register_memory(memory) }
    }

    /// Closes memory that this engine has exposed.
    pub fn deregister_memory(&mut self, exposure: Registration) {
        self.fabric.deregister_memory(exposure);
    }

    /// Whether it serves the peers on this host through shared memory.
    pub fn shares_memory(&self) -> bool {
        self.fabric.shares_memory()
    }

    /// What trades files with the other processes of this host.
    pub fn broker(&self) -> weft_transport::shm::Broker {
        self.fabric.broker().clone()
    }

    /// Starts to get or put `local`, which has no gaps, at `offset` in a peer's exposure. The request
    /// completes when the bytes are in place. After any error they may still be sent in another way.
    ///
    /// # Safety
    /// The exposure holds that range until then.
    pub unsafe fn access(
        &mut self,
        direction: Direction,
        local: Buffer,
        (peer, keys): (PeerId, &Keys),
        offset: usize,
    ) -> Request {
        let path = self.path_to(peer).ok().filter(|path| path.can.mover != Mover::Peer);
        let key = path.and_then(|path| keys.for_route(path.route));
        let Some(key) = key else { return self.completed(refused()) };
        let request = self.protocol.requests.open(Place::Access);
        let copies = Copies { base: offset, ..Copies::new(key.clone(), 0..local.len()) };
        self.protocol.accesses.insert(request.id(), Access { peer, direction, local, copies });
        self.protocol.due.push_back(Due::Access(request.id()));
        self.work();
        request
    }

    pub(super) fn advance_access(&mut self, request: RequestId) -> Result<(), Full> {
        let Some(access) = self.protocol.accesses.get_mut(&request) else { return Ok(()) };
        let Access { peer, direction, local, copies } = access;
        match self.protocol.peers.get(*peer).and_then(|peer| peer.path) {
            Some(path) => start_copies(&mut self.fabric, path, *direction, copies, local, request)?,
            None => copies.failed = true,
        }
        if copies.in_flight == 0 {
            let completion = if copies.failed { refused() } else { Completion::EMPTY };
            self.protocol.accesses.remove(&request);
            self.protocol.requests.complete(request, completion);
        }
        Ok(())
    }
}

#[cold]
fn refused() -> Completion {
    error!(Other, "the transport has refused a get or a put").into()
}
