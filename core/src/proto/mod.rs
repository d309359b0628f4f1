//! The protocols that move messages. Each is one file, with its packets and the states of both ends.
//!
//! | File | Job |
//! | --- | --- |
//! | `select` | Chooses the protocol of each message |
//! | `eager` | A short message travels with its header |
//! | `rndv` | What the rendezvous protocols share: the RTS, the FIN, and the tables of messages |
//! | `rndv_get` | The receiver reads the sender's buffer |
//! | `rndv_split` | The receiver reads one half while the sender writes the other |
//! | `rndv_pipeline` | The message travels in fragments |
//! | `rndv_tagged` | The network library moves the whole message, right behind its RTS |
//! | `rndv_ipc` | The receiver's device copies from the sender's |
//! | `rndv_staged` | The message passes through pinned blocks, from or to a device |
//! | `credit` | Bounds the memory that unexpected messages take |
//! | `cancel` | Withdraws a send |
//! | `rma` | Gets and puts for windows |
//! | `service` | Active messages, which windows send |
//! | `atomics` | A NIC's atomic operations, for windows |
//!
//! They share `send` (starting a send), `wire` (the header), `channel` (sending), `transfer` (gets and puts) and `store`
//! (truncation and conversion).
//!
//! This file takes packets in. A transport may reorder them, so each has a sequence number, and those from
//! one peer are handled in that order.

mod atomics;
mod cancel;
mod channel;
mod credit;
pub(crate) mod eager;
mod rma;
mod rndv;
mod rndv_get;
mod rndv_ipc;
mod rndv_pipeline;
mod rndv_split;
mod rndv_staged;
mod rndv_tagged;
mod select;
mod send;
mod send_queue;
mod service;
mod store;
mod transfer;
mod tuner;
mod wire;

use weft_transport::Sink;

pub(crate) use self::atomics::AtomicTable;
pub(crate) use self::credit::{Budget, ReceiveCredits, SendCredits};
pub(crate) use self::rma::RmaTable;
pub(crate) use self::rndv::{RendezvousTable, Rts};
pub(crate) use self::select::{PrefixHistory, ProtocolSelection};
pub(crate) use self::send::QueuedSend;
pub(crate) use self::send_queue::SendQueue;
pub(crate) use self::service::Services;
pub use self::service::{Advance, Label, Reach, Service};
pub(crate) use self::wire::{Control, Header, Kind, Malformed, MessageId};
use crate::failure::Witness;
use crate::worker::request::{Location, RequestId};
use crate::{Engine, PeerId, error};

/// The most packets that may overtake one. A peer's queues hold far fewer.
const MAX_OUT_OF_ORDER: u32 = 1 << 20;

impl Sink for Engine {
    #[inline(always)]
    fn packet(&mut self, from: PeerId, header: &weft_transport::Header, payload: &[u8]) {
        let header = Header::decode(header);
        if !self.deliver_to_posted_at_once(from, header, payload) {
            self.on_packet(from, header, payload);
        }
    }

    fn transferred(&mut self, cookie: u64, result: weft_transport::Result<()>) {
        if let Err(cause) = &result {
            weft_log::debug!("a get or a put has failed cause={cause}");
        }
        let (request, succeeded) = (RequestId(cookie as u32), result.is_ok());
        match self.requests.location(request) {
            Some(Location::RendezvousSend(id)) => self.on_send_transferred(id, succeeded),
            Some(Location::RendezvousReceive(id)) => self.on_receive_transferred(id, succeeded),
            Some(Location::Rma(peer)) => self.on_rma_transferred(peer, request, succeeded),
            _ => unreachable!("a request outlives its transfers"),
        }
    }

    fn lost(&mut self, peer: PeerId, cause: weft_transport::Error) {
        if !self.peers.remote.is_removed(peer) {
            let error = error!(ProcAborted, "{} is lost: {cause}", self.peers.name(peer));
            self.on_loss(peer, error, Witness::ThisWorker);
        }
    }

    #[inline(always)]
    fn is_sated(&self) -> bool {
        self.work.is_awaited
    }
}

impl Engine {
    /// Takes in any packet that the receive fast path has not.
    #[inline(never)]
    pub(crate) fn on_packet(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        if self.peers.get(from).is_none() && self.peers.remote.is_removed(from) {
            return;
        }
        let peer = self.peers.get_or_add(from);
        if !peer.is_next(header) {
            return self.reorder(from, header, payload);
        }
        let number = peer.accept(header);
        self.dispatch(MessageId { peer: from, number }, header, payload);
    }

    /// Hands the packet that is next in order to its protocol. `id` has the packet's own number.
    #[inline(always)]
    fn dispatch(&mut self, id: MessageId, header: &Header, payload: &[u8]) {
        let outcome = match eager::Variant::of(header.kind) {
            Some(variant) => self.on_eager(id, header, variant, payload),
            None => self.dispatch_other(id, header, payload),
        };
        if outcome.is_err() {
            self.on_malformed(id.peer);
        }
    }

    #[inline(never)]
    fn dispatch_other(
        &mut self,
        id: MessageId,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        self.stats.other_packets += 1;
        let about = MessageId { peer: id.peer, number: header.message_number() };
        match header.kind {
            Kind::ACK => self.on_ack(about),
            Kind::RTS => self.on_rts(id, header, payload),
            Kind::FIN => self.on_fin(about),
            Kind::RTR => self.on_rtr(about, payload),
            Kind::PUT_DONE => self.on_put_done(about, payload),
            Kind::CTS => self.on_cts(about, payload),
            Kind::FRAGMENT => self.on_fragment(about, header.offset(), payload),
            Kind::PREFIX => self.on_prefix(about, header.offset(), payload),
            Kind::PREFIX_ACK => self.on_prefix_ack(about, payload),
            Kind::SEND_FAILED => self.on_send_failed(about),
            Kind::STAGE => self.on_stage(about, payload),
            Kind::BLOCK => self.on_block(about, payload),
            Kind::BLOCK_DONE => self.on_block_done(about),
            Kind::CREDIT_REQUEST => self.on_credit_request(id.peer),
            Kind::CREDIT_REPLY => self.on_credit_reply(id.peer, payload),
            // The credit is in the header, as in any packet.
            Kind::CREDIT => Ok(()),
            Kind::CANCEL => self.on_cancel(about),
            Kind::CANCELLED => self.on_cancelled(about, payload),
            Kind::ABORT => self.on_abort(payload),
            Kind::ACTIVE => self.on_active(id.peer, header, payload),
            _ => Err(Malformed),
        }
    }

    /// Keeps a packet until all before it have come, and dispatches those that are then in order.
    #[cold]
    fn reorder(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        let next = self.peers.get_or_add(from).accepted;
        let distance = header.distance_from(next);
        if distance > MAX_OUT_OF_ORDER {
            return self.on_malformed(from);
        }
        let about = MessageId { peer: from, number: header.message_number() };
        let waiting = match header.kind {
            // Rails overtake each other all the time. A fragment says where it belongs, so only its number waits.
            Kind::FRAGMENT if self.place_early_fragment(about, header.offset(), payload) => {
                (header.with_kind(Kind::CREDIT), Vec::new())
            }
            _ => {
                self.stats.counters.out_of_order += u64::from(distance > 0);
                (*header, payload.into())
            }
        };
        self.peers.get_or_add(from).out_of_order.insert(next + u64::from(distance), waiting);
        loop {
            let peer = self.peers.get_or_add(from);
            let Some((header, payload)) = peer.out_of_order.remove(&peer.accepted) else { return };
            let number = peer.accept(&header);
            self.dispatch(MessageId { peer: from, number }, &header, &payload);
        }
    }

    #[cold]
    fn on_malformed(&mut self, peer: PeerId) {
        let remedy = "check that all ranks run the same version of weft";
        let error = error!(Intern, "{} sent a malformed packet: {remedy}", self.peers.name(peer));
        self.on_loss(peer, error, Witness::ThisWorker);
    }
}
