//! Active messages: packets that go straight to a *service* of a layer above, with no matching and no credit.
//!
//! A service lives in the engine, under a context that its ranks share. It gets each peer's packets in order, and
//! bounds their number by itself. A packet for a context with no service is dropped.

use std::any::Any;

use hashbrown::HashMap;
use weft_transport::shm::CrossMemory;
use weft_transport::{Full, Keys, Mover, Payload};

use super::channel::channel;
use super::{Header, Kind, Malformed};
use crate::engine::Work;
use crate::worker::request::Location;
use crate::{Completion, Context, Engine, Envelope, Error, PeerId, Promise, Request, TypeHash};

/// Two numbers that travel in a packet's header.
pub type Label = [u32; 2];

/// A protocol of a layer above. It runs inside the engine, so it never waits and runs no user's code.
pub trait Service: Any + Send {
    /// Takes in a packet, and returns whether it was well-formed. Nothing can be sent here, but an advance follows.
    fn on_packet(&mut self, engine: &mut Engine, from: PeerId, label: Label, bytes: &[u8]) -> bool;

    /// Sends what it can. It is also called after any peer is lost.
    fn advance(&mut self, engine: &mut Engine) -> Advance;
}

/// What an advance of a [`Service`] has come to.
#[derive(Clone, Copy, Default)]
pub struct Advance {
    /// Whether anything happened.
    pub has_moved: bool,
    /// Whether the next poll is to advance it again, though no packet has come.
    pub is_pending: bool,
}

/// How a peer's registered memory can be reached.
#[derive(Clone, Copy)]
pub struct Reach {
    /// The longest payload of a packet to the peer.
    pub packet_bytes: usize,
    /// Whether the transport's gets and puts need no help from the peer.
    pub has_transfers: bool,
    /// The peer, and the memory's address there, if this process can copy to and from it.
    pub cross_memory: Option<(CrossMemory, usize)>,
}

#[derive(Default)]
pub struct Services {
    slots: HashMap<Context, Slot>,
    /// Whether the progress thread is making this poll.
    pub is_in_background: bool,
}

struct Slot {
    /// `None` while the service runs.
    service: Option<Box<dyn Service>>,
    is_scheduled: bool,
}

impl Engine {
    /// Has `service` take the packets of `context`.
    pub fn add_service(&mut self, context: Context, service: Box<dyn Service>) {
        self.services.slots.insert(context, Slot { service: Some(service), is_scheduled: false });
    }

    /// Returns the service of `context`, which the caller drops outside the engine.
    pub fn remove_service(&mut self, context: Context) -> Option<Box<dyn Service>> {
        self.services.slots.remove(&context)?.service
    }

    /// Runs `work` on the service of `context`, if there is one. It is advanced in the next poll if `work` says so.
    #[inline]
    pub fn with_service<S: Service, R>(
        &mut self,
        context: Context,
        work: impl FnOnce(&mut S, &mut Self) -> (R, Advance),
    ) -> Option<R> {
        let (result, Advance { has_moved, .. }) =
            self.run_service(context, |service, engine| {
                work(
                    (service as &mut dyn Any).downcast_mut().expect("a context has one type"),
                    engine,
                )
            })?;
        if has_moved {
            self.sleepers.wake();
        }
        Some(result)
    }

    #[inline]
    fn run_service<R>(
        &mut self,
        context: Context,
        work: impl FnOnce(&mut dyn Service, &mut Self) -> (R, Advance),
    ) -> Option<(R, Advance)> {
        let mut service = self.services.slots.get_mut(&context)?.service.take()?;
        let (result, advance) = work(&mut *service, self);
        let slot = self.services.slots.get_mut(&context).expect("no service removes itself");
        slot.service = Some(service);
        if advance.is_pending && !std::mem::replace(&mut slot.is_scheduled, true) {
            self.work.push(Work::Service(context));
        }
        Some((result, advance))
    }

    /// Does a [`Work::Service`]. Returns whether anything moved.
    pub(crate) fn advance_service(&mut self, context: Context) -> bool {
        self.services.slots.entry(context).and_modify(|slot| slot.is_scheduled = false);
        let advanced = self.run_service(context, |service, engine| ((), service.advance(engine)));
        advanced.is_some_and(|((), advance)| advance.has_moved)
    }

    /// Has every service advanced, in an order that a simulation can replay.
    pub(crate) fn schedule_services(&mut self) {
        let mut slots = Vec::from_iter(self.services.slots.iter_mut());
        slots.sort_unstable_by_key(|(context, _)| **context);
        for (&context, slot) in slots {
            if !std::mem::replace(&mut slot.is_scheduled, true) {
                self.work.push(Work::Service(context));
            }
        }
    }

    pub(super) fn on_active(
        &mut self,
        from: PeerId,
        header: &Header,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let Envelope { context, source, tag } = header.envelope();
        let taken = self.run_service(context, |service, engine| {
            let label = [source, tag.cast_unsigned()];
            let advance = Advance { has_moved: true, is_pending: true };
            (service.on_packet(engine, from, label, bytes), advance)
        });
        if taken.is_some_and(|(is_well_formed, _)| !is_well_formed) {
            Err(Malformed)
        } else {
            Ok(())
        }
    }

    /// Sends a packet to the service of `context` in `peer`. It also fails if the peer is lost, or was never
    /// [reached](Self::reach).
    #[inline]
    pub fn send_active(
        &mut self,
        (peer, context): (PeerId, Context),
        [source, tag]: Label,
        payload: impl Payload,
    ) -> Result<(), Full> {
        let envelope = Envelope { context, source, tag: tag.cast_signed() };
        let header =
            Header::message(Kind::ACTIVE, envelope, TypeHash::UNTYPED, self.representation);
        channel!(self, peer).ok_or(Full)?.send(header, payload)
    }

    /// Connects to `peer` if need be. `keys` are those of its registered memory, if they are known.
    pub fn reach(&mut self, peer: PeerId, keys: Option<&Keys>) -> crate::Result<Reach> {
        let endpoint = self.endpoint(peer)?;
        let has_transfers = endpoint.can.transfer_bytes > 0 && endpoint.can.mover != Mover::Peer;
        let fabric = self.transports.fabric();
        let cross_memory = keys
            .filter(|_| has_transfers)
            .and_then(|keys| fabric.cross_memory(endpoint.route, keys));
        Ok(Reach { packet_bytes: endpoint.can.packet_bytes, has_transfers, cross_memory })
    }

    /// Why nothing more will come from `peer`, if it is lost.
    #[inline]
    pub fn peer_loss(&self, peer: PeerId) -> Option<Error> {
        self.loss_of(Some(peer))
    }

    /// Whether the progress thread is making this poll, and so is taking a CPU from the program.
    pub fn is_in_background(&self) -> bool {
        self.services.is_in_background
    }

    /// Whether the engine may touch no buffer, its own or a peer's.
    pub fn is_halted(&self) -> bool {
        self.transports.is_halted()
    }

    /// The platform's steady clock.
    pub fn now_ns(&self) -> u64 {
        self.selection.now_ns()
    }

    /// A request that ends when its promise is given to [`end_promise`](Self::end_promise).
    pub fn promise(&mut self) -> (Request, Promise) {
        let request = self.requests.open(Location::Outside);
        let promise = Promise(request.id());
        (request, promise)
    }

    /// Completes the request of `promise`.
    pub fn end_promise(&mut self, promise: Promise, completion: Completion) {
        self.requests.complete(promise.0, completion);
    }
}
