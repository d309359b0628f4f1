//! Views of a worker's state, for deadlock reports, `weft status` and the checker. None of them is quick.

use crate::worker::request::{Location, RequestId};
use crate::{Engine, Envelope, PeerId, Request};

/// An operation that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// A send to this process, which has not been matched or is still moving.
    Send(PeerId, Envelope),
    /// A receive that has no message yet. It is from this process, or with `None` from any source.
    Receive(Option<PeerId>, Envelope),
    /// A probe that has found no message yet, likewise.
    Probe(Option<PeerId>, Envelope),
    /// Bytes that are moving to or from this process.
    Transfer(PeerId),
}

/// A message that has arrived, and that no receive has matched.
#[derive(Clone, Copy, Debug)]
pub struct UnexpectedMessage {
    /// Its sender.
    pub peer: PeerId,
    /// What it would be matched by.
    pub envelope: Envelope,
    /// Its length.
    pub bytes: usize,
}

/// How many packets a worker has exchanged with the peers that it has not lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The packets handed to a transport.
    pub sent: u64,
    /// The packets taken in, in their senders' order.
    pub accepted: u64,
}

impl Engine {
    fn describe(&self, request: RequestId) -> Option<Pending> {
        Some(match self.requests.location(request)? {
            Location::Posted(ticket) => {
                let (source, envelope) = self.matcher.describe_posted(ticket);
                Pending::Receive(source, envelope)
            }
            Location::Queued(peer, serial) => {
                Pending::Send(peer, self.peers.get(peer)?.send_queue.get(serial)?.send.envelope)
            }
            Location::Unacknowledged(id) => {
                Pending::Send(id.peer, self.peers.get(id.peer)?.unacknowledged.get(id.number)?.1)
            }
            Location::RendezvousSend(id) => {
                Pending::Send(id.peer, self.rendezvous.envelope_of(id)?)
            }
            Location::RendezvousReceive(id) => Pending::Transfer(id.peer),
            Location::Rma(peer) => Pending::Transfer(peer),
            Location::Copying | Location::Returned { .. } | Location::Outside => return None,
        })
    }

    /// What the latest look at a request, or the latest probe, found not to have ended.
    pub fn missed(&self) -> Option<Pending> {
        match self.requests.missed.get() {
            Some(request) => self.describe(request),
            None => self.matcher.latest_probe().map(|it| Pending::Probe(it.peer, it.envelope)),
        }
    }

    /// Every operation that has not ended.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.requests.ids().filter_map(|request| self.describe(request))
    }

    /// How many requests have started and not been collected.
    pub fn open_requests(&self) -> usize {
        self.requests.count_open()
    }

    /// Whether `request` is a send that has not been matched or is still moving, or waits for a device's copy.
    pub fn is_sending(&self, request: &Request) -> bool {
        matches!(self.describe(request.id()), Some(Pending::Send(..)))
            || matches!(self.requests.location(request.id()), Some(Location::Copying))
    }

    /// Whether `request` is a send of which nothing has left yet.
    pub fn is_queued(&self, request: &Request) -> bool {
        matches!(self.requests.location(request.id()), Some(Location::Queued(..)))
    }

    /// Whether a rendezvous or a transfer is under way, or a receive of more than `long_bytes` is posted.
    pub(crate) fn has_long_operations(&self, long_bytes: usize) -> bool {
        !self.rendezvous.is_empty()
            || !self.rma.is_empty()
            || self.matcher.has_posted_longer_than(long_bytes)
    }

    /// How many packets this worker has sent and accepted.
    pub fn packets(&self) -> u64 {
        self.peers.iter().map(|peer| peer.sent + peer.accepted).sum()
    }

    /// This worker's traffic, if only a packet from a peer could give it more to do.
    pub fn traffic_at_rest(&self) -> Option<Traffic> {
        let is_at_rest = !self.transports.is_halted()
            && self.work.is_empty()
            && self.rendezvous.only_awaits_matches()
            && self.rma.is_empty();
        is_at_rest.then(|| {
            let living = self.peers.iter().filter(|peer| peer.lost.is_none());
            living.fold(Traffic::default(), |sum, peer| Traffic {
                sent: sum.sent + peer.sent,
                accepted: sum.accepted + peer.accepted,
            })
        })
    }
}
