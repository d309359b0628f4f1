//! Moving matched messages: gets, puts and fragments.

use std::ops::Range;

use weft_settings::Rendezvous;
use weft_transport::{Direction, Fabric, Full, Key, Mover, Transfer};

use super::Engine;
use super::transmit::send_packet;
use super::tuner::Way;
use crate::buffer::fold::GRAIN_BYTES;
use crate::protocol::MessageId;
use crate::protocol::peer::{Path, Peer};
use crate::protocol::rendezvous::{Copies, Due, Incoming, Receiving, Sending};
use crate::protocol::wire::{Control, Header, Kind, Reading};
use crate::request::RequestId;
use crate::{Buffer, Completion, Error, PeerId};

/// The receiver copies one fragment out while the sender copies the next in, so a message is cut
/// into about this many.
const PIPELINE_FRAGMENTS: usize = 4;
const MIN_FRAGMENT_BYTES: usize = 4 << 10;
/// A stream pauses after this many, so that a rank that also receives does both in turn.
const FRAGMENTS_PER_TURN: usize = 8;
const MOST_RETRIES_PER_POLL: usize = 128;
/// A table that has held more messages than this gives its memory back when it empties.
const MOST_SPARE_ENTRIES: usize = 1 << 12;
const LINE_BYTES: usize = 2 * GRAIN_BYTES;
const PAGE_BYTES: usize = 4 << 10;

impl Engine {
    /// Takes each due message one step on. Returns whether any moved.
    pub(super) fn advance_due(&mut self) -> bool {
        let mut busy = false;
        for _ in 0..self.protocol.due.len() {
            let Some(due) = self.protocol.due.pop_front() else { break };
            match self.advance(due) {
                Ok(()) => busy = true,
                Err(Full) => self.retry_later(due),
            }
        }
        busy
    }

    fn advance(&mut self, due: Due) -> Result<(), Full> {
        match due {
            Due::Outgoing(id) => self.advance_outgoing(id),
            Due::Incoming(id) => self.advance_incoming(id),
            Due::Access(request) => self.advance_access(request),
            Due::Stalled(peer) => self.advance_stalled(peer),
        }
    }

    /// Much work that waits for room is set aside by peer, so that a poll does not try all of it.
    fn retry_later(&mut self, due: Due) {
        let protocol = &mut self.protocol;
        let peer = match due {
            _ if protocol.due.len() < MOST_RETRIES_PER_POLL => None,
            Due::Outgoing(id) | Due::Incoming(id) => Some(id.peer),
            Due::Access(request) => protocol.accesses.get(&request).map(|access| access.peer),
            Due::Stalled(_) => None,
        };
        let Some(peer) = peer else { return protocol.due.push_back(due) };
        let stalled = protocol.stalled.entry(peer).or_default();
        if stalled.is_empty() {
            protocol.due.push_back(Due::Stalled(peer));
        }
        stalled.push_back(due);
    }

    /// Goes on until there is no room again. Fails if there was none at all.
    #[cold]
    fn advance_stalled(&mut self, peer: PeerId) -> Result<(), Full> {
        let mut stalled = self.protocol.stalled.remove(&peer).unwrap_or_default();
        let mut outcome = Err(Full);
        while let Some(due) = stalled.pop_front() {
            if self.advance(due).is_err() {
                // The next may need another kind of room.
                stalled.push_back(due);
                self.protocol.stalled.insert(peer, stalled);
                return outcome.inspect(|()| self.protocol.due.push_back(Due::Stalled(peer)));
            }
            outcome = Ok(());
        }
        Ok(())
    }

    fn advance_outgoing(&mut self, id: MessageId) -> Result<(), Full> {
        let Some(outgoing) = self.protocol.outgoing.get_mut(&id) else { return Ok(()) };
        let peer = self.protocol.peers.get_mut(id.peer).expect("it was sent a packet");
        match (&mut outgoing.phase, peer.path) {
            (Sending::Ended(completion), _) => {
                let completion = completion.clone();
                self.finish_outgoing(id, completion);
            }
            (Sending::Putting(Copies { in_flight: 1.., .. }), None)
            | (Sending::Offered, Some(_)) => {}
            (_, None) => self.finish_outgoing(id, self.loss(id).into()),
            (Sending::Putting(copies), Some(path)) => {
                let (data, request) = (&outgoing.data, outgoing.request);
                start_copies(&mut self.fabric, path, Direction::Put, copies, data, request)?;
                if copies.in_flight == 0 {
                    let succeeded = !copies.failed;
                    outgoing.phase = Sending::Offered;
                    self.tell(id.peer, Control::Shared { message: id.number, succeeded });
                }
            }
            (Sending::Streaming { unsent, reading }, Some(path)) => {
                let header = Header::fragment(Kind::FRAGMENT, id.number);
                stream(&mut self.fabric, peer, path, header, &outgoing.data, *reading, unsent)?;
                match unsent.start == unsent.end {
                    true => self.finish_outgoing(id, Completion::EMPTY),
                    false => self.protocol.due.push_back(Due::Outgoing(id)),
                }
            }
        }
        Ok(())
    }

    fn advance_incoming(&mut self, id: MessageId) -> Result<(), Full> {
        let Some(incoming) = self.protocol.incoming.get_mut(&id) else { return Ok(()) };
        let peer = self.protocol.peers.get(id.peer).expect("it sent a packet");
        match (&mut incoming.phase, peer.path) {
            (Receiving::Matched { key }, _) => {
                let key = key.take();
                match self.path_to(id.peer) {
                    Ok(path) => return self.answer_offer(id, path, key),
                    Err(error) => self.finish_incoming(id, Some(error)),
                }
            }
            (Receiving::Streaming, _) if incoming.received == incoming.len => {
                self.finish_incoming(id, None);
            }
            (Receiving::Getting { copies: Copies { in_flight: 1.., .. }, .. }, None)
            | (Receiving::Streaming, Some(_)) => {}
            (_, None) => self.finish_incoming(id, Some(self.loss(id))),
            (Receiving::Getting { copies, awaits_put }, Some(path)) => {
                let (data, request) = (&incoming.data, incoming.request);
                start_copies(&mut self.fabric, path, Direction::Get, copies, data, request)?;
                if copies.in_flight > 0 || *awaits_put {
                    return Ok(());
                }
                if copies.failed {
                    self.ask_for_fragments(id, path, Reading::Cached);
                } else {
                    self.tell(id.peer, Control::Done { message: id.number });
                    self.finish_incoming(id, None);
                }
            }
        }
        Ok(())
    }

    /// Picks the way for a newly matched message, and sets it going.
    fn answer_offer(&mut self, id: MessageId, path: Path, key: Option<Key>) -> Result<(), Full> {
        let is_sending_too = self.protocol.is_sending();
        let incoming = self.protocol.incoming.get_mut(&id).expect("it is due");
        let len = incoming.len;
        let way = match self.rendezvous {
            _ if len == 0 => Way::Get,
            _ if incoming.keeps_early => {
                self.tuner.count_head_start(len, is_sending_too);
                Way::Fragments
            }
            _ if key.is_none() || path.can.transfer_bytes == 0 => Way::Fragments,
            Rendezvous::Fragments => Way::Fragments,
            Rendezvous::Split => Way::Split,
            Rendezvous::Auto if path.can.mover == Mover::Peer => Way::Fragments,
            // The other ways need the sender to be running, and gain nothing from a NIC.
            Rendezvous::Auto
                if path.can.mover == Mover::Caller && !self.platform.cpus.is_oversubscribed =>
            {
                let outgrows_caches = self.platform.outgrows_caches;
                let way;
                (way, incoming.trial) =
                    self.tuner
                        .choose(len, is_sending_too, outgrows_caches, || (self.platform.now_ns)());
                way
            }
            Rendezvous::Auto | Rendezvous::Get => Way::Get,
        };
        if let Some(reading) = way.reading_of_fragments() {
            self.ask_for_fragments(id, path, reading);
            // All may have come already, early.
            return self.advance_incoming(id);
        }
        let mut share = None;
        let mut own_len = len;
        if way == Way::Split
            && let Some(memory) = incoming.data.slice(0..len).memory()
        {
            // SAFETY: the buffer is lent until the receive completes, and the region ends before.
            if let Ok(region) = unsafe { self.fabric.register(path.route, memory, Direction::Put) }
            {
                own_len = len / 2 / PAGE_BYTES * PAGE_BYTES;
                let (bytes, key) = (own_len..len, region.key.clone());
                share = Some(Control::Share { message: id.number, bytes, key });
                incoming.region = Some((path.route, region));
            }
        }
        let copies = Copies::new(key.unwrap_or_default(), 0..own_len);
        incoming.phase = Receiving::Getting { copies, awaits_put: share.is_some() };
        if let Some(share) = share {
            self.tell(id.peer, share);
        }
        self.advance_incoming(id)
    }

    fn ask_for_fragments(&mut self, id: MessageId, path: Path, reading: Reading) {
        let incoming = self.protocol.incoming.get_mut(&id).expect("it is due");
        incoming.phase = Receiving::Streaming;
        let Incoming { len, keeps_early, .. } = *incoming;
        // The tuner knows only of the links within a host.
        let invites = len > 0
            && path.can.mover == Mover::Caller
            && self.tuner.favours_fragments(len, self.protocol.is_sending());
        let message = id.number;
        self.tell(id.peer, Control::ClearToSend { message, len, keeps_early, invites, reading });
    }

    fn finish_outgoing(&mut self, id: MessageId, completion: Completion) {
        let outgoing = self.protocol.outgoing.remove(&id).expect("it is due");
        release_if_spare(&mut self.protocol.outgoing);
        if let Some((route, region)) = outgoing.region {
            self.fabric.deregister(route, region);
        }
        self.protocol.requests.complete(outgoing.request, completion);
    }

    fn finish_incoming(&mut self, id: MessageId, failure: Option<Error>) {
        let incoming = self.protocol.incoming.remove(&id).expect("it is due");
        release_if_spare(&mut self.protocol.incoming);
        let was_shared = incoming.region.is_some();
        if let Some((route, region)) = incoming.region {
            self.fabric.deregister(route, region);
        }
        let ways = &mut self.protocol.ways;
        *match incoming.phase {
            Receiving::Getting { .. } if was_shared => &mut ways.split,
            Receiving::Getting { .. } | Receiving::Matched { .. } => &mut ways.get,
            Receiving::Streaming => &mut ways.fragments,
        } += 1;
        if let Some(trial) = incoming.trial {
            self.tuner.record(trial, (self.platform.now_ns)());
        }
        let completion = match (failure, incoming.converter, incoming.overflow) {
            (Some(error), ..) => error.into(),
            (None, Some(converter), _) => incoming.completion.converted_by(*converter),
            (None, None, Some(overflow)) => self.protocol.deliver_overflow(*overflow),
            (None, None, None) => incoming.completion,
        };
        self.protocol.requests.complete(incoming.request, completion);
    }

    fn loss(&self, id: MessageId) -> Error {
        self.protocol.loss_of(Some(id.peer)).expect("a peer's path goes only with the peer")
    }
}

fn release_if_spare<T>(messages: &mut hashbrown::HashMap<MessageId, T>) {
    if messages.capacity() > MOST_SPARE_ENTRIES && messages.is_empty() {
        messages.shrink_to_fit();
    }
}

/// Sends one turn of the `unsent` bytes of `data`, in fragments. Fails if there was room for none.
pub(super) fn stream(
    fabric: &mut Fabric,
    peer: &mut Peer,
    path: Path,
    header: Header,
    data: &Buffer,
    reading: Reading,
    unsent: &mut Range<usize>,
) -> Result<(), Full> {
    let fragment_bytes = fragment_bytes(unsent.end, path);
    for turn in 0..unsent.len().div_ceil(fragment_bytes).min(FRAGMENTS_PER_TURN) {
        let len = fragment_bytes.min(unsent.len());
        let fill = |to: &mut [u8]| match reading {
            Reading::Cached => data.read(unsent.start, to),
            Reading::Uncached => data.read_uncached(unsent.start, to),
        };
        match send_packet(fabric, peer, path.route, header, len, fill) {
            Ok(()) => unsent.start += len,
            Err(Full) if turn == 0 => return Err(Full),
            Err(Full) => break,
        }
    }
    Ok(())
}

fn fragment_bytes(len: usize, path: Path) -> usize {
    let fragments = if path.can.mover == Mover::Caller { PIPELINE_FRAGMENTS } else { 1 };
    let ideal = len.div_ceil(fragments).max(MIN_FRAGMENT_BYTES).next_multiple_of(LINE_BYTES);
    ideal.min(path.can.packet_bytes / GRAIN_BYTES * GRAIN_BYTES)
}

/// Starts as many of `copies` as there is room for.
pub(super) fn start_copies(
    fabric: &mut Fabric,
    path: Path,
    direction: Direction,
    copies: &mut Copies,
    data: &Buffer,
    request: RequestId,
) -> Result<(), Full> {
    copies.failed |= path.can.transfer_bytes == 0 && !copies.unstarted.is_empty();
    while !copies.unstarted.is_empty() && !copies.failed {
        let offset = copies.unstarted.start;
        let end = offset + copies.unstarted.len().min(path.can.transfer_bytes);
        let Some(local) = data.slice(offset..end).memory() else {
            copies.failed = true;
            break;
        };
        let (offset, cookie) = (copies.base + offset, request.0.into());
        let transfer = Transfer { direction, local, key: &copies.key, offset, cookie };
        // SAFETY: a request does not complete while it has copies in flight, and the peer keeps
        // its region until we report that they have ended.
        unsafe { fabric.transfer(path.route, transfer) }?;
        copies.unstarted.start = end;
        copies.in_flight += 1;
    }
    Ok(())
}
