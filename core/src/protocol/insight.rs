//! What can be told of a rank's messages, for those who watch it. None of it is quick.

use super::Protocol;
use super::rendezvous::Sending;
use crate::request::{Place, RequestId};
use crate::{Envelope, PeerId};

/// An operation that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// A send to this process, which has not been matched or is still going.
    Send(PeerId, Envelope),
    /// A receive that has no message yet. Unless it is from any source, it is from this process.
    Receive(Option<PeerId>, Envelope),
    /// Likewise, a probe.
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

/// How many packets a rank has exchanged with the peers that it has not lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Those handed to a transport.
    pub sent: u64,
    /// Those taken in, in their senders' order.
    pub accepted: u64,
}

/// How many messages have come to a rank in each way.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Ways {
    /// With their headers.
    pub eager: u64,
    /// Read from their senders' buffers.
    pub get: u64,
    /// Half read, and half written by their senders.
    pub split: u64,
    /// In packets, once matched.
    pub fragments: u64,
}

impl Ways {
    /// The sum of both.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            eager: self.eager + other.eager,
            get: self.get + other.get,
            split: self.split + other.split,
            fragments: self.fragments + other.fragments,
        }
    }
}

impl Protocol {
    pub fn describe(&self, request: RequestId) -> Option<Pending> {
        Some(match self.requests.place(request)? {
            Place::Posted(ticket) => {
                let (envelope, receive) = self.posted.get(ticket);
                Pending::Receive(receive.peer, envelope)
            }
            Place::Backlog(peer, serial) => {
                Pending::Send(peer, self.peers.get(peer)?.backlog.get(serial)?.send.envelope)
            }
            Place::Outgoing(id) => match self.outgoing.get(&id) {
                Some(outgoing) => Pending::Send(id.peer, outgoing.envelope),
                None => Pending::Send(id.peer, self.peers.get(id.peer)?.inlined.get(id.number)?.1),
            },
            Place::Incoming(id) => Pending::Transfer(id.peer),
            Place::Access => Pending::Transfer(self.accesses.get(&request)?.peer),
            Place::Returned { .. } | Place::Outside => return None,
        })
    }

    pub fn unexpected_messages(&self) -> impl Iterator<Item = UnexpectedMessage> {
        self.unexpected.iter().map(|(envelope, message)| UnexpectedMessage {
            peer: message.id.peer,
            envelope,
            bytes: message.length().bytes(),
        })
    }

    /// `None` while the rank has anything to do that needs no further packet.
    pub fn traffic_at_rest(&self) -> Option<Traffic> {
        let is_at_rest = !self.has_output()
            && self.incoming.is_empty()
            && self.accesses.is_empty()
            && self.outgoing.values().all(|it| matches!(it.phase, Sending::Offered));
        let peers = self.peers.peers().filter_map(|id| self.peers.get(id));
        is_at_rest.then(|| {
            peers.filter(|it| it.lost.is_none()).fold(Traffic::default(), |sum, it| Traffic {
                sent: sum.sent + it.sent,
                accepted: sum.accepted + it.accepted,
            })
        })
    }

    pub fn ways(&self) -> Ways {
        let packets = self.peers.peers().filter_map(|id| Some(self.peers.get(id)?.accepted));
        Ways { eager: self.ways.eager + packets.sum::<u64>() - self.other_packets, ..self.ways }
    }
}
