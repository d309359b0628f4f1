//! The start of the watch, before which a rank may already have died.
//!
//! Every rank has listened since before the last fence. So one on this host that refuses a call is dead,
//! unless it has a network of its own. From another host, a refusal may be a firewall's.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use weft_pmi::Manager;
use weft_topology::host_name;

use crate::Fault;
use crate::losses::Loss;
use crate::sentinel::Sentinel;

const NETWORK_KEY: &str = "_network";

pub fn publish_network(manager: &Manager) -> io::Result<()> {
    manager.put(NETWORK_KEY, &network()).map_err(io::Error::other)
}

fn network() -> Vec<u8> {
    std::fs::read_link("/proc/self/ns/net")
        .unwrap_or_default()
        .into_os_string()
        .into_encoded_bytes()
}

impl Sentinel {
    pub(crate) fn report_for_duty(&mut self) {
        let Some(parent) = self.parent_of(self.manager.rank()) else { return };
        match self.attach_to(parent) {
            Ok(()) => {}
            Err(cause) if self.shows_a_death(parent, &cause) => {
                self.note_loss(Loss::new(parent, Fault::Gone), None);
                self.find_a_parent();
            }
            Err(cause) if self.is_near(parent) && self.manager.is_weft() => {
                weft_log::debug!("no line to rank {parent}: {cause}")
            }
            Err(cause) => self.warn_of(parent, &cause),
        }
    }

    /// The ranks that this one is to watch, and that have yet to call it.
    pub(crate) fn absentees(&self) -> Vec<u32> {
        let present: HashSet<_> =
            self.contacts.iter().filter_map(|(_, it)| it.role.rank()).collect();
        let (own, hosts) = (self.manager.rank(), self.manager.hosts());
        let near = hosts.ranks_on(hosts.host_of(own));
        // While none is lost, only the first of each host looks beyond it, and only to rank 0.
        let far: Vec<_> = match (self.losses.is_empty(), own) {
            (true, 0) => (1..hosts.host_count()).map(|host| hosts.first_on(host)).collect(),
            (true, _) => Vec::new(),
            (false, _) => (own..self.manager.size()).filter(|&it| !self.is_near(it)).collect(),
        };
        let is_absent = |rank: &u32| {
            !present.contains(rank) && !self.losses.has(*rank) && self.parent_of(*rank) == Some(own)
        };
        near.chain(far).filter(is_absent).collect()
    }

    /// Follows the start, which may have left this rank without a line that it should have.
    pub(crate) fn check_for_partition(&mut self) {
        let lacks_a_parent = self.is_root() && self.parent_of(self.manager.rank()).is_some();
        if lacks_a_parent || !self.is_mustered() {
            self.note_partition(None);
        }
    }

    pub(crate) fn is_mustered(&self) -> bool {
        !self.losses.is_empty() || self.is_ending || self.absentees().is_empty()
    }

    /// Returns whether any may still call, which one in another network namespace cannot.
    pub(crate) fn seek_the_absent(&mut self) -> bool {
        let is_apart = |&rank: &u32| self.is_near(rank) && !self.shares_network_with(rank);
        if let absentees @ [first, ..] = &self.absentees()[..]
            && absentees.iter().all(is_apart)
        {
            weft_log::warn!(
                "rank {first} on {} has a network namespace of its own, so a deadlock will not be reported, \
                 and a death only by the launcher; give the containers the host's network",
                host_name()
            );
            return false;
        }
        for rank in self.absentees() {
            if self.is_near(rank)
                && self.call(rank).is_err_and(|cause| self.shows_a_death(rank, &cause))
            {
                self.note_loss(Loss::new(rank, Fault::Gone), None);
            }
        }
        true
    }

    pub(crate) fn give_up_on_the_absent(&self) {
        self.absentees().first().inspect(|&&rank| self.warn_of(rank, &ErrorKind::TimedOut.into()));
    }

    fn shows_a_death(&self, rank: u32, cause: &io::Error) -> bool {
        // weft's launcher sees a death by itself.
        cause.kind() == ErrorKind::ConnectionRefused
            && !self.manager.is_weft()
            && self.is_near(rank)
            && self.shares_network_with(rank)
    }

    fn shares_network_with(&self, rank: u32) -> bool {
        self.manager.get(rank, NETWORK_KEY).is_ok_and(|theirs| theirs == network())
    }

    fn warn_of(&self, rank: u32, cause: &io::Error) {
        weft_log::warn!(
            "rank {} on {} has no line to rank {rank} ({cause}), so a deadlock will not be reported, and a \
             death only by the launcher; unless that rank has died, let the hosts reach each other over TCP",
            self.manager.rank(),
            host_name()
        );
    }
}
