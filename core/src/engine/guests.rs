//! Peers of other jobs, which come and go while the engine runs.

use weft_settings::Settings;
use weft_transport::Route;

use super::{Engine, PeerAddress};
use crate::protocol::guests::gone;
use crate::{PeerId, Result, error};

/// How a guest is reached: by its introduction until there is a route.
pub(super) enum Way {
    Introduced(PeerAddress),
    Routed(Route),
}

impl Engine {
    /// What a process of another job needs to reach this one. For one on another host, it first
    /// starts the network if need be.
    pub fn address(&mut self, for_other_hosts: bool, settings: &Settings) -> Result<Vec<u8>> {
        if for_other_hosts {
            self.fabric.reach_other_hosts(settings).map_err(|cause| error!(Other, "{cause}"))?;
        }
        Ok(self.fabric.address())
    }

    /// Makes `peer`, an id that has not been used, stand for `rank` of another job. No such id is as
    /// low as any rank of this job.
    pub fn welcome(&mut self, peer: PeerId, rank: u32, met: PeerAddress) -> Result<()> {
        self.protocol.welcome(peer, rank);
        let unreachable =
            |cause| error!(Other, "{} cannot be reached: {cause}", self.protocol.name(peer));
        self.fabric.check(&met.address, met.same_host).map_err(unreachable)?;
        self.guests.insert(peer, Way::Introduced(met));
        Ok(())
    }

    /// Whether a message to or from `peer` has begun and not ended.
    pub fn is_busy_with(&self, peer: PeerId) -> bool {
        self.protocol.is_busy_with(peer)
    }

    /// Frees all that is kept for a guest. What still waits for it fails.
    pub fn forget(&mut self, peer: PeerId) {
        self.work();
        self.protocol.lose(peer, gone());
        self.work();
        let is_idle = self.protocol.forget(peer) && !self.is_halted;
        match self.guests.remove(&peer).filter(|_| is_idle) {
            Some(Way::Routed(route)) => self.fabric.release(route),
            Some(Way::Introduced(met)) => self.fabric.release_sender(&met.address),
            None => {}
        }
    }

    /// How to reach `peer`, of any job. It is asked once.
    pub(super) fn introduction_to(&mut self, peer: PeerId) -> Result<PeerAddress> {
        match self.guests.remove(&peer) {
            Some(Way::Introduced(met)) => Ok(met),
            _ if self.protocol.is_of_another_job(peer) => Err(gone()),
            _ => self.addresses.lookup(peer),
        }
    }

    pub(super) fn note_route(&mut self, peer: PeerId, route: Route) {
        if self.protocol.is_of_another_job(peer) {
            self.guests.insert(peer, Way::Routed(route));
        }
    }
}
