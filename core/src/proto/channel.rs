//! A protocol's only means of reaching a peer. The protocols do no I/O of their own.

use std::sync::Arc;

use weft_gpu::Device;
use weft_transport::{
    Capabilities, Direction, Fabric, Full, Payload, Region, Route, Tagged, Transfer,
};

use super::{Control, Header};
use crate::engine::{Transports, WorkQueue};
use crate::memory::{BlockHandle, PinnedMapping, SharedBlock, Staging};
use crate::peer::{Endpoint, Peer, Peers};
use crate::{Buffer, PeerId};

/// A connected peer and the transports, borrowed for one step of a protocol.
pub struct Channel<'a> {
    pub peer: &'a mut Peer,
    /// What the peer's rails can do.
    pub can: Capabilities,
    pub staging: &'a mut Staging,
    route: Route,
    fabric: &'a mut Fabric,
    work: &'a mut WorkQueue,
}

/// Borrows from `$engine` the [`Channel`] to `$peer`, and leaves the engine's other fields free.
macro_rules! channel {
    ($engine:ident, $peer:expr) => {
        $crate::proto::channel::Channel::open(
            (&mut $engine.transports, &mut $engine.work, &mut $engine.staging),
            &mut $engine.peers,
            $peer,
        )
    };
}
pub(super) use channel;

impl<'a> Channel<'a> {
    /// `None` if the peer is lost or not yet connected, or if the engine is halted.
    #[inline(always)]
    pub fn open(
        (transports, work, staging): (&'a mut Transports, &'a mut WorkQueue, &'a mut Staging),
        peers: &'a mut Peers,
        peer: PeerId,
    ) -> Option<Self> {
        let peer = peers.get_mut(peer)?;
        let (Endpoint { route, can }, fabric) = (peer.endpoint?, transports.running.as_mut()?);
        Some(Self { peer, can, staging, route, fabric, work })
    }

    /// Sends a packet on the first rail.
    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: impl Payload) -> Result<(), Full> {
        self.send_on(self.route, header, payload)
    }

    /// As [`send`](Self::send), on each rail in turn.
    pub fn send_on_any_rail(&mut self, header: Header, payload: impl Payload) -> Result<(), Full> {
        let route = self.next_rail();
        self.send_on(route, header, payload)
    }

    /// Numbers a packet, gives it the credit that the peer is owed, and sends it.
    #[inline(always)]
    fn send_on(&mut self, route: Route, header: Header, payload: impl Payload) -> Result<(), Full> {
        let peer = &mut *self.peer;
        self.fabric.send(route, header.encode(peer.sent, peer.receive_credits.owed()), payload)?;
        self.note_sent();
        Ok(())
    }

    #[inline(always)]
    fn note_sent(&mut self) {
        self.peer.sent += 1;
        self.peer.receive_credits.note_returned();
    }

    #[inline(never)]
    pub fn send_bytes(&mut self, header: Header, payload: &[u8]) -> Result<(), Full> {
        self.send(header, payload)
    }

    /// As [`send_bytes`](Self::send_bytes), with a tagged `message` behind the packet, which has the packet's number.
    ///
    /// # Safety
    /// As for [`Fabric::send_tagged`].
    pub unsafe fn send_tagged(
        &mut self,
        header: Header,
        payload: &[u8],
        message: Tagged,
    ) -> Result<(), Full> {
        let peer = &mut *self.peer;
        let packet = (&header.encode(peer.sent, peer.receive_credits.owed()), payload);
        // SAFETY: the caller makes the same promise.
        unsafe { self.fabric.send_tagged(self.route, packet, peer.sent as u32, message) }?;
        self.note_sent();
        Ok(())
    }

    /// Receives or discards the tagged message behind packet `number`.
    ///
    /// # Safety
    /// As for [`Fabric::receive_tagged`].
    pub unsafe fn receive_tagged(&mut self, number: u64, into: Option<Tagged>) -> Result<(), Full> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.fabric.receive_tagged(self.route, number as u32, into) }
    }

    /// Sends `control` now if there is room, and otherwise later. A peer may be waiting for it, though no request here is.
    pub fn send_control(&mut self, control: Control) {
        if !self.peer.controls.is_empty() || self.try_control(&control).is_err() {
            self.peer.queue_control(control, self.work);
            self.work.need_progress_thread();
        }
    }

    /// Sends the control packets that have been queued.
    pub fn flush_controls(&mut self) -> Result<(), Full> {
        while let Some(control) = self.peer.controls.pop_front() {
            if let Err(Full) = self.try_control(&control) {
                self.peer.controls.push_front(control);
                self.work.need_progress_thread();
                return Err(Full);
            }
        }
        Ok(())
    }

    fn try_control(&mut self, Control { kind, message, payload }: &Control) -> Result<(), Full> {
        // Only an ABORT can be too long for a packet, and it ends in text that may be cut.
        let payload = &payload[..payload.len().min(self.can.packet_bytes)];
        self.send_bytes(Header::about(*kind, *message, 0), payload)
    }

    /// Opens `data` to the peer's gets, or to its puts too. Returns `None` if `data` has gaps, or is refused.
    ///
    /// # Safety
    /// `data` stays valid until the region is deregistered.
    pub unsafe fn register(
        &mut self,
        data: &Buffer,
        peer_may: Direction,
    ) -> Option<(Route, Region)> {
        // SAFETY: the caller makes the same promise.
        let region = unsafe {
            match data.memory() {
                Some(memory) => self.fabric.register(self.route, memory, peer_may),
                None => {
                    let memory = data.memory_for_nic().filter(|_| self.reaches_devices())?;
                    let allocation = data
                        .allocation()
                        .filter(|it| !self.staging.sharing().nic.has_refused(it))?;
                    let register = || self.fabric.register_on_device(self.route, memory);
                    let region = allocation.device.with_current(register).ok()?;
                    self.staging.sharing().nic.note(Some(allocation), region.is_ok());
                    region
                }
            }
        };
        let log = |cause: &_| weft_log::debug!("a buffer was not registered cause={cause}");
        Some((self.route, region.inspect_err(log).ok()?))
    }

    pub fn deregister(&mut self, (route, region): (Route, Region)) {
        self.fabric.deregister(route, region);
    }

    /// Whether gets from and to device memory are worth trying.
    pub fn reaches_devices(&mut self) -> bool {
        self.can.reaches_devices
            && self.can.transfer_bytes > 0
            && self.staging.sharing().nic.is_worth_asking()
    }

    /// Whether the peer can map this process's blocks, and the other way.
    pub fn shares_blocks(&self) -> bool {
        self.peer.is_on_host && self.fabric.shares_memory()
    }

    pub fn take_block(&mut self, device: &Arc<Device>) -> Option<SharedBlock> {
        self.staging.sharing().take_block(self.fabric.broker(), device)
    }

    pub fn attach_block(&mut self, handle: BlockHandle) -> Option<Arc<PinnedMapping>> {
        self.staging.sharing().attach(self.fabric.broker(), self.peer.id, handle)
    }

    /// Starts a get or a put, on each rail in turn.
    ///
    /// # Safety
    /// As for [`Fabric::transfer`].
    pub unsafe fn transfer(&mut self, transfer: Transfer<'_>) -> Result<(), Full> {
        let route = self.next_rail();
        // SAFETY: the caller makes the same promise.
        unsafe { self.fabric.transfer(route, transfer) }
    }

    /// A rail that is full loses its turn, so a slow one carries less.
    fn next_rail(&mut self) -> Route {
        if self.can.rails == 1 {
            return self.route;
        }
        let rail = self.peer.next_rail;
        self.peer.next_rail = (rail + 1) % self.can.rails;
        self.fabric.rail(self.route, rail)
    }
}
