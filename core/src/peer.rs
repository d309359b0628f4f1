//! What a worker keeps for each other process, and how it connects to one.

use std::collections::{BTreeMap, VecDeque};

use weft_transport::{Capabilities, EndpointInfo, PeerMap, Route};

use crate::engine::{Work, WorkQueue};
use crate::failure::Witness;
use crate::proto::{
    Control, Header, PrefixHistory, QueuedSend, ReceiveCredits, SendCredits, SendQueue,
};
use crate::remote::RemoteProcesses;
use crate::worker::request::RequestId;
use crate::{Engine, Envelope, Error, PeerId, Result, error};

/// Where the addresses of the job's processes are published.
pub trait AddressBook: Send {
    /// How to reach `peer`. It is asked once, at the first packet to that peer.
    fn lookup(&mut self, peer: PeerId) -> Result<PeerAddress>;
}

/// How to reach a peer.
pub struct PeerAddress {
    /// The peer's [`Fabric::address`](weft_transport::Fabric::address).
    pub address: Vec<u8>,
    /// The id by which the peer knows this process.
    pub known_as: PeerId,
    /// Whether the process manager put the peer on this host.
    pub same_host: bool,
}

/// A connection to a peer, over one rail or more.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    /// The route of the first rail, which carries all but the bytes of long messages.
    pub route: Route,
    pub can: Capabilities,
}

pub(crate) struct Peer {
    pub id: PeerId,
    /// Made at the first packet to the peer, and dropped if the peer is lost.
    pub endpoint: Option<Endpoint>,
    /// The sequence number of the next packet to the peer.
    pub sent: u64,
    /// The sequence number of the next packet from the peer.
    pub accepted: u64,
    pub received: crate::ReceivedBytes,
    /// Packets from the peer that overtook an earlier one, by sequence number.
    pub out_of_order: BTreeMap<u64, (Header, Vec<u8>)>,
    pub send_credits: SendCredits,
    pub receive_credits: ReceiveCredits,
    /// Sends that wait for room or for credit. No later send may pass them.
    pub send_queue: SendQueue<QueuedSend>,
    /// Control packets that wait for room. They pass the send queue, which may be waiting for their effect.
    pub controls: VecDeque<Control>,
    /// Eager sends that wait for their ACK, by sequence number.
    pub unacknowledged: SendQueue<(RequestId, Envelope)>,
    pub prefixes: PrefixHistory,
    /// The rail for the next fragment or transfer.
    pub next_rail: u8,
    /// Whether a [`Work::Transmit`] is queued for the peer.
    pub is_transmit_queued: bool,
    /// Whether the peer is on this host. It is known once there is an endpoint.
    pub is_on_host: bool,
    /// Why the peer is lost, if it is.
    pub lost: Option<Error>,
}

impl Peer {
    fn new(id: PeerId) -> Self {
        Self {
            id,
            endpoint: None,
            sent: 0,
            accepted: 0,
            received: Default::default(),
            out_of_order: BTreeMap::new(),
            send_credits: SendCredits::new(),
            receive_credits: ReceiveCredits::default(),
            send_queue: SendQueue::default(),
            controls: VecDeque::new(),
            unacknowledged: SendQueue::default(),
            prefixes: PrefixHistory::default(),
            next_rail: 0,
            is_transmit_queued: false,
            is_on_host: false,
            lost: None,
        }
    }

    /// Whether the packet with `header` is the next in order, and none has overtaken it.
    #[inline(always)]
    pub fn is_next(&self, header: &Header) -> bool {
        header.distance_from(self.accepted) == 0 && self.out_of_order.is_empty()
    }

    /// Counts the packet that is next in order, takes the credit in its header, and returns its number.
    #[inline(always)]
    pub fn accept(&mut self, header: &Header) -> u64 {
        self.send_credits.add(header.credit());
        self.accepted += 1;
        self.accepted - 1
    }

    /// Has `control` sent when the work queue is next run.
    #[inline(never)]
    pub fn queue_control(&mut self, control: Control, work: &mut WorkQueue) {
        self.controls.push_back(control);
        self.schedule_if_pending(work);
    }

    /// Has the peer's queues tried when the work queue is next run, unless they are empty.
    pub fn schedule_if_pending(&mut self, work: &mut WorkQueue) {
        if !(self.is_transmit_queued || self.send_queue.is_empty() && self.controls.is_empty()) {
            self.is_transmit_queued = true;
            work.push(Work::Transmit(self.id));
        }
    }
}

/// The peers that a packet has gone to or come from.
pub(crate) struct Peers {
    map: PeerMap<Peer>,
    addresses: Box<dyn AddressBook>,
    pub remote: RemoteProcesses,
    /// This process, once it has connected to itself.
    pub own_id: Option<PeerId>,
    /// The kinds of endpoint that have been logged.
    logged: Vec<EndpointInfo>,
}

impl Peers {
    pub fn new(addresses: Box<dyn AddressBook>) -> Self {
        let (map, remote) = Default::default();
        Self { map, addresses, remote, own_id: None, logged: Vec::new() }
    }

    #[inline(always)]
    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.map.get(id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.map.get_mut(id)
    }

    #[inline(always)]
    pub fn get_or_add(&mut self, id: PeerId) -> &mut Peer {
        self.map.get_or_insert_with(id, || Peer::new(id))
    }

    pub fn remove(&mut self, id: PeerId) {
        self.map.remove(id);
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.map.peers().filter_map(|id| self.map.get(id))
    }

    pub fn ids(&self) -> Vec<PeerId> {
        self.map.peers().collect()
    }

    pub fn drop_endpoints(&mut self) {
        self.ids().into_iter().for_each(|id| self.get_or_add(id).endpoint = None);
    }

    /// The peer as an error names it.
    pub fn name(&self, id: PeerId) -> String {
        match self.remote.rank_of(id) {
            Some(rank) => format!("rank {rank} of a connected job"),
            None => format!("rank {id} of the job"),
        }
    }
}

impl Engine {
    /// Has `control` sent to `peer` when the work queue is next run.
    pub(crate) fn queue_control(&mut self, peer: PeerId, control: Control) {
        self.peers.get_or_add(peer).queue_control(control, &mut self.work);
    }

    /// The endpoint for `peer`, which is made at first need. If that fails, the peer is lost.
    #[inline]
    pub(crate) fn endpoint(&mut self, peer: PeerId) -> Result<Endpoint> {
        match self.peers.get(peer).and_then(|peer| peer.endpoint) {
            Some(endpoint) => Ok(endpoint),
            None => self.connect_or_lose(peer),
        }
    }

    #[cold]
    fn connect_or_lose(&mut self, peer: PeerId) -> Result<Endpoint> {
        self.loss_of(Some(peer)).map_or(Ok(()), Err)?;
        let endpoint = self.connect(peer);
        match &endpoint {
            Ok(endpoint) => self.peers.get_or_add(peer).endpoint = Some(*endpoint),
            Err(error) => self.on_loss(peer, error.clone(), Witness::ThisWorker),
        }
        endpoint
    }

    fn connect(&mut self, peer: PeerId) -> Result<Endpoint> {
        let (peers, fabric) = (&mut self.peers, self.transports.fabric());
        let is_remote = peers.remote.includes(peer);
        let PeerAddress { address, known_as, same_host } = match is_remote {
            true => peers.remote.take_address(peer)?,
            false => peers.addresses.lookup(peer)?,
        };
        let (route, can) =
            fabric.connect(peer, known_as, &address, same_host).map_err(|cause| match cause {
                weft_transport::Error::Ended => {
                    error!(ProcAborted, "{} has left: its process has ended", peers.name(peer))
                }
                // A peer that has died before its first message must fail as any other does.
                cause if self.is_recovering => {
                    error!(ProcAborted, "{} cannot be reached: {cause}", peers.name(peer))
                }
                cause => error!(Other, "{} cannot be reached: {cause}", peers.name(peer)),
            })?;
        if is_remote {
            peers.remote.set_route(peer, route);
        } else if known_as == peer {
            peers.own_id = Some(peer);
        }
        peers.get_or_add(peer).is_on_host = same_host;
        let can = self.selection.limit(can);
        weft_log::debug!("made a route peer={peer} can={can:?}");
        if weft_log::is_enabled(weft_log::Level::INFO)
            && let info = fabric.describe(route, can)
            && !peers.logged.contains(&info)
        {
            match is_remote {
                true => weft_log::info!("{} is reached by {info}", peers.name(peer)),
                false => weft_log::info!("rank {known_as} reaches rank {peer} by {info}"),
            }
            peers.logged.push(info);
        }
        Ok(Endpoint { route, can })
    }

    /// How messages travel to `peer`. It connects if need be.
    pub fn endpoint_info(&mut self, peer: PeerId) -> Result<EndpointInfo> {
        self.endpoint(peer).map(|it| self.transports.fabric().describe(it.route, it.can))
    }

    /// Each peer that has been sent a packet and is not lost, with how it is reached.
    pub fn endpoints(&mut self) -> impl Iterator<Item = (PeerId, EndpointInfo)> {
        let fabric = self.transports.fabric();
        self.peers
            .iter()
            .filter_map(|peer| peer.endpoint.map(|it| (peer.id, fabric.describe(it.route, it.can))))
    }

    /// The peers that have been sent a packet, and are not lost.
    pub fn connected_peers(&self) -> impl Iterator<Item = PeerId> {
        self.peers.iter().filter(|peer| peer.endpoint.is_some()).map(|peer| peer.id)
    }
}
