//! Putting packets on the wire, in each peer's order.

use serde::Serialize;
use weft_settings::Rendezvous;
use weft_transport::{Direction, Fabric, Full, Route};

use super::Engine;
use crate::datatype::Representation;
use crate::protocol::MessageId;
use crate::protocol::credit::Plea;
use crate::protocol::peer::{Path, Peer, Queued};
use crate::protocol::pool::INLINE_BYTES;
use crate::protocol::rendezvous::{Outgoing, Sending};
use crate::protocol::wire::{Control, Header, Kind, Offer};
use crate::request::Place;
use crate::{Completion, PeerId, Result, SendDescriptor, error};

/// What a message's first packet holds.
enum Opening {
    Whole,
    Offer,
}

impl Engine {
    /// The fast path: a short message, with credit and room for it, and nothing ahead of it.
    #[inline(always)]
    pub(super) fn send_at_once(&mut self, send: &SendDescriptor) -> bool {
        let Some(peer) = self.protocol.peers.get_mut(send.peer) else { return false };
        let Some(Path { route, can }) = peer.path else { return false };
        !send.synchronous
            && send.data.len() <= can.eager_bytes
            && peer.wallet.covers(send.data.len())
            && peer.backlog.is_empty()
            && send_eager(&mut self.fabric, peer, route, send, self.protocol.representation).is_ok()
    }

    /// Sends what waits for `peer` until something must wait longer. Returns whether any left.
    pub(super) fn transmit_to(&mut self, peer: PeerId) -> bool {
        if self.is_halted {
            return false;
        }
        let Ok(path) = self.path_to(peer) else { return true };
        let sent_before = self.protocol.peer(peer).sent;
        while self.transmit_next(peer, path) == Ok(true) {}
        if self.protocol.peer(peer).has_output() {
            self.protocol.list(peer);
        }
        self.protocol.peer(peer).sent != sent_before
    }

    /// Sends `control` now if there is room, else later.
    pub(super) fn tell(&mut self, peer: PeerId, control: Control) {
        self.protocol.peer(peer).controls.push_back(control);
        self.transmit_to(peer);
    }

    /// Connects at first need. On failure, all that waits for the peer has failed too.
    pub(super) fn path_to(&mut self, peer: PeerId) -> Result<Path> {
        if let Some(path) = self.protocol.peer(peer).path {
            return Ok(path);
        }
        let path = self.protocol.loss_of(Some(peer)).map_or_else(|| self.connect(peer), Err);
        match &path {
            Ok(path) => self.protocol.peer(peer).path = Some(*path),
            Err(error) => self.protocol.find_unreachable(peer, error.clone()),
        }
        path
    }

    #[cold]
    fn connect(&mut self, peer: PeerId) -> Result<Path> {
        let met = self.introduction_to(peer)?;
        let (route, mut can) =
            (self.fabric.connect(peer, met.known_as, &met.address, met.same_host)).map_err(
                |cause| match (self.protocol.name(peer), cause) {
                    (name, weft_transport::Error::Ended) => {
                        error!(ProcAborted, "{name} has left: its process has ended")
                    }
                    (name, cause) => error!(Other, "{name} cannot be reached: {cause}"),
                },
            )?;
        self.note_route(peer, route);
        if met.known_as == peer && !self.protocol.is_of_another_job(peer) {
            self.protocol.own_id = Some(peer);
        }
        can.eager_bytes = self.eager_limit.unwrap_or(can.eager_bytes).min(can.packet_bytes);
        if self.rendezvous == Rendezvous::Fragments {
            can.transfer_bytes = 0;
        }
        weft_log::debug!("made a route peer={peer} can={can:?}");
        if weft_log::is_enabled(weft_log::Level::INFO)
            && let passage = self.fabric.describe(route, can)
            && !self.logged.contains(&passage)
        {
            match self.protocol.is_of_another_job(peer) {
                true => weft_log::info!("{} is reached by {passage}", self.protocol.name(peer)),
                false => weft_log::info!("rank {} reaches rank {peer} by {passage}", met.known_as),
            }
            self.logged.push(passage);
        }
        Ok(Path { route, can })
    }

    /// Returns false if nothing can be sent, though there may be room.
    fn transmit_next(&mut self, id: PeerId, path: Path) -> Result<bool, Full> {
        let peer = self.protocol.peers.get_mut(id).expect("it has a path");
        if let Some(control) = peer.controls.front_mut() {
            if let Control::Abort(notice) = control {
                notice.fit_in(path.can.packet_bytes);
            }
            let payload = encode(&mut self.scratch, control);
            send_encoded(&mut self.fabric, peer, path.route, Header::control(), payload)?;
            peer.controls.pop_front();
            return Ok(true);
        }
        let Some(len) = peer.backlog.front().map(|next| next.send.data.len()) else {
            return Ok(false);
        };
        let is_short = len <= path.can.eager_bytes;
        match peer.wallet.plea {
            _ if is_short && peer.wallet.covers(len) => self.announce(id, path, Opening::Whole)?,
            Plea::NotMade if is_short => {
                peer.wallet.plea = Plea::Unanswered;
                peer.controls.push_back(Control::AskCredit);
            }
            Plea::Unanswered if is_short => return Ok(false),
            _ if is_short && len <= INLINE_BYTES => self.offer_inline(id, path)?,
            _ => self.announce(id, path, Opening::Offer)?,
        }
        Ok(true)
    }

    /// Sends the first message of the backlog as an [inline offer](Kind::INLINE_OFFER).
    fn offer_inline(&mut self, id: PeerId, path: Path) -> Result<(), Full> {
        let peer = self.protocol.peers.get_mut(id).expect("it has a path");
        let Queued { request, send, .. } = peer.backlog.front().expect("the caller saw it");
        let (request, envelope, number) = (*request, send.envelope, peer.sent);
        let ours = self.protocol.representation;
        let header = Header::message(Kind::INLINE_OFFER, envelope, send.element, ours);
        let bytes = &mut [0; INLINE_BYTES][..send.data.len()];
        send.data.read(0, bytes);
        send_encoded(&mut self.fabric, peer, path.route, header, bytes)?;
        peer.backlog.pop();
        peer.inlined.push_as(number, (request, envelope));
        self.protocol.requests.relocate(request, Place::Outgoing(MessageId { peer: id, number }));
        Ok(())
    }

    /// Sends the first message of the backlog, or an offer of it.
    fn announce(&mut self, id: PeerId, path: Path, opening: Opening) -> Result<(), Full> {
        let eagerly = matches!(opening, Opening::Whole);
        let (serial, mut queued) = self.protocol.peer(id).backlog.pop().expect("the caller saw it");
        let has_head_start = !eagerly && self.grant_head_start(&queued, path);
        let peer = self.protocol.peers.get_mut(id).expect("it has a path");
        let message = MessageId { peer: id, number: peer.sent };
        let ours = self.protocol.representation;
        let sent = if eagerly {
            send_eager(&mut self.fabric, peer, path.route, &queued.send, ours)
        } else {
            send_offer(
                &mut self.fabric,
                peer,
                path,
                &mut queued,
                ours,
                has_head_start,
                &mut self.scratch,
            )
        };
        if sent.is_err() {
            peer.backlog.put_back(serial, queued);
            return sent;
        }
        let Queued { request, send, region, .. } = queued;
        if eagerly && !send.synchronous {
            self.protocol.orphans.extend(region);
            self.protocol.requests.complete(request, Completion::EMPTY);
        } else {
            let SendDescriptor { envelope, data, .. } = send;
            let early_bytes =
                if has_head_start { self.send_head_start(message, path, &data) } else { 0 };
            let outgoing =
                Outgoing { request, envelope, data, region, early_bytes, phase: Sending::Offered };
            self.protocol.outgoing.insert(message, outgoing);
            self.protocol.requests.relocate(request, Place::Outgoing(message));
        }
        Ok(())
    }
}

/// Numbers a packet, gives it the credit that the peer is owed, and sends it.
#[inline(always)]
pub(super) fn send_packet(
    fabric: &mut Fabric,
    peer: &mut Peer,
    route: Route,
    header: Header,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Result<(), Full> {
    fabric.send(route, header.encode(peer.sent, peer.account.owed()), len, fill)?;
    peer.sent += 1;
    peer.account.settle();
    Ok(())
}

#[inline(always)]
fn send_eager(
    fabric: &mut Fabric,
    peer: &mut Peer,
    route: Route,
    SendDescriptor { envelope, element, synchronous, data, .. }: &SendDescriptor,
    representation: Representation,
) -> Result<(), Full> {
    let kind = if *synchronous { Kind::EAGER_SYNCHRONOUS } else { Kind::EAGER };
    let header = Header::message(kind, *envelope, *element, representation);
    send_packet(
        fabric,
        peer,
        route,
        header,
        data.len(),
        #[inline(always)]
        |to| data.read(0, to),
    )?;
    peer.wallet.pay(data.len());
    Ok(())
}

fn send_offer(
    fabric: &mut Fabric,
    peer: &mut Peer,
    Path { route, can }: Path,
    Queued { send, region, .. }: &mut Queued,
    representation: Representation,
    has_head_start: bool,
    scratch: &mut Vec<u8>,
) -> Result<(), Full> {
    let len = send.data.len();
    // A head start is nearly always kept, so a key would go unused. One that is dropped is sent again.
    if region.is_none()
        && !has_head_start
        && can.transfer_bytes > 0
        && len > can.eager_bytes
        && let Some(memory) = send.data.memory()
    {
        // SAFETY: the buffer is lent until the send completes, and the region ends before that.
        let registered = unsafe { fabric.register(route, memory, Direction::Get) };
        let note =
            |cause: &_| weft_log::debug!("a message will go in fragments cause={cause} len={len}");
        *region = registered.inspect_err(note).ok().map(|region| (route, region));
    }
    let offer =
        Offer { len, key: region.as_ref().map(|(_, region)| region.key.clone()), has_head_start };
    let header = Header::message(Kind::OFFER, send.envelope, send.element, representation);
    send_encoded(fabric, peer, route, header, encode(scratch, &offer))
}

fn send_encoded(
    fabric: &mut Fabric,
    peer: &mut Peer,
    route: Route,
    header: Header,
    payload: &[u8],
) -> Result<(), Full> {
    send_packet(fabric, peer, route, header, payload.len(), |to| to.copy_from_slice(payload))
}

fn encode<'a>(scratch: &'a mut Vec<u8>, value: &impl Serialize) -> &'a [u8] {
    scratch.clear();
    postcard::to_io(value, scratch).expect("a vector takes any bytes")
}
