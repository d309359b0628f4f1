//! Processes of other jobs, which are added and removed while the worker runs.

use hashbrown::HashMap;
use weft_settings::Settings;
use weft_transport::{Full, Route};

use crate::engine::Work;
use crate::{Engine, Error, PeerAddress, PeerId, Result, error};

#[derive(Default)]
pub(crate) struct RemoteProcesses {
    /// The lowest id that a remote process has had. All ids from there up are of other jobs.
    first: Option<PeerId>,
    current: HashMap<PeerId, RemoteProcess>,
}

struct RemoteProcess {
    /// Its rank in its own job.
    rank: u32,
    /// Present until the first packet to it.
    address: Option<PeerAddress>,
    route: Option<Route>,
}

/// The error for an operation with a remote process that has been removed.
pub(crate) fn disconnected() -> Error {
    error!(Comm, "the other job has been disconnected: finish with a communicator before that")
}

impl RemoteProcesses {
    /// Whether `peer` is, or was, a process of another job.
    pub fn includes(&self, peer: PeerId) -> bool {
        self.first.is_some_and(|first| peer >= first)
    }

    /// A transport may still report packets or the loss of a removed process for a while.
    pub fn is_removed(&self, peer: PeerId) -> bool {
        self.includes(peer) && !self.current.contains_key(&peer)
    }

    /// Whether `peer` has not been sent a packet yet, and its address is on this host.
    pub fn is_said_to_be_on_host(&self, peer: PeerId) -> bool {
        self.current.get(&peer).and_then(|it| it.address.as_ref()).is_some_and(|it| it.same_host)
    }

    pub fn rank_of(&self, peer: PeerId) -> Option<u32> {
        self.current.get(&peer).map(|process| process.rank)
    }

    pub fn take_address(&mut self, peer: PeerId) -> Result<PeerAddress> {
        self.current.get_mut(&peer).and_then(|it| it.address.take()).ok_or_else(disconnected)
    }

    pub fn set_route(&mut self, peer: PeerId, route: Route) {
        self.current.entry(peer).and_modify(|process| process.route = Some(route));
    }
}

impl Engine {
    /// What a process of another job needs to reach this one. If that process is on another host, this
    /// first starts the network.
    pub fn address(&mut self, for_other_hosts: bool, settings: &Settings) -> Result<Vec<u8>> {
        let fabric = self.transports.fabric();
        if for_other_hosts {
            fabric.reach_other_hosts(settings).map_err(|cause| error!(Other, "{cause}"))?;
        }
        Ok(fabric.address())
    }

    /// Makes `peer` stand for `rank` of another job. `peer` is a new id, above all ranks of this job.
    pub fn add_remote(&mut self, peer: PeerId, rank: u32, address: PeerAddress) -> Result<()> {
        let usable = self.transports.fabric().check(&address.address, address.same_host);
        let remote = &mut self.peers.remote;
        remote.first = Some(remote.first.map_or(peer, |first| first.min(peer)));
        let address = usable.is_ok().then_some(address);
        remote.current.insert(peer, RemoteProcess { rank, address, route: None });
        usable
            .map_err(|cause| error!(Other, "{} cannot be reached: {cause}", self.peers.name(peer)))
    }

    /// Whether a message to or from `peer` has begun and not ended.
    pub fn is_busy_with(&self, peer: PeerId) -> bool {
        let has_sends =
            |it: &crate::peer::Peer| !(it.send_queue.is_empty() && it.unacknowledged.is_empty());
        self.peers.get(peer).is_some_and(has_sends)
            || self.rendezvous.involves(peer)
            || self.rma.involves(peer)
    }

    /// Frees all that is kept for a remote process. Operations that still wait for it fail.
    pub fn remove_remote(&mut self, peer: PeerId) {
        self.run_work();
        self.fail_operations_with(peer, disconnected());
        self.work.push(Work::RemoveRemote(peer));
        self.run_work();
    }

    /// Does a [`Work::RemoveRemote`].
    pub(crate) fn free_remote(&mut self, peer: PeerId) -> Result<(), Full> {
        // A transfer that is still in flight needs the peer's state and its route.
        if self.is_busy_with(peer) {
            return Err(Full);
        }
        self.drop_peer(peer);
        let process = self.peers.remote.current.remove(&peer);
        match (process, &mut self.transports.running) {
            (Some(RemoteProcess { route: Some(route), .. }), Some(fabric)) => fabric.release(route),
            (Some(RemoteProcess { address: Some(it), .. }), Some(fabric)) => {
                fabric.release_sender(peer, &it.address);
            }
            _ => {}
        }
        Ok(())
    }

    fn drop_peer(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.get(id) {
            self.stats.counters.eager += peer.accepted;
            let bytes = &mut self.stats.removed_bytes[usize::from(peer.is_on_host)];
            *bytes = *bytes + peer.received;
        }
        self.peers.remove(id);
        self.staging.forget(id);
    }
}
