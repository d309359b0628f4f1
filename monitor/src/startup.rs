//! Builds the tree when the monitors start. A rank may have died before then.
//!
//! Every rank has been listening since before the last fence. So a rank on this host that refuses a
//! connection is dead, unless it has a network namespace of its own. A refusal from another host may come
//! from a firewall.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use weft_pmi::Manager;
use weft_topology::host_name;

use crate::Fault;
use crate::monitor_thread::MonitorThread;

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

impl MonitorThread {
    pub(crate) fn join_tree(&mut self) {
        let Some(parent) = self.tree().parent_of(self.manager.rank()) else { return };
        match self.connect_to_parent(parent) {
            Ok(()) => {}
            Err(cause) if self.shows_a_death(parent, &cause) => {
                self.detect_loss(parent, Fault::Gone);
                self.find_a_parent();
            }
            Err(cause) if self.is_on_this_host(parent) && self.manager.is_weft() => {
                weft_log::debug!("no line to rank {parent}: {cause}")
            }
            Err(cause) => self.warn_of(parent, &cause),
        }
    }

    /// This rank's children in the tree that have yet to connect.
    pub(crate) fn missing_children(&self) -> Vec<u32> {
        let present: HashSet<_> =
            self.contacts.iter().filter_map(|(_, it)| it.role.rank()).collect();
        let mut children = self.tree().children_of(self.manager.rank());
        children.retain(|rank| !present.contains(rank));
        children
    }

    /// Tells the job if the start has left this rank without a channel that it should have.
    pub(crate) fn check_for_partition(&mut self) {
        let lacks_a_parent = self.is_root() && self.tree().parent_of(self.manager.rank()).is_some();
        if lacks_a_parent || !self.has_all_children() {
            self.note_partition(None);
        }
    }

    pub(crate) fn has_all_children(&self) -> bool {
        !self.lost_ranks.is_empty() || self.is_ending || self.missing_children().is_empty()
    }

    /// Counts the missing children that are dead as lost. Returns whether any may still connect, which a
    /// child in another network namespace cannot.
    pub(crate) fn probe_missing_children(&mut self) -> bool {
        let is_apart = |&rank: &u32| self.is_on_this_host(rank) && !self.shares_network_with(rank);
        if let missing_children @ [first, ..] = &self.missing_children()[..]
            && missing_children.iter().all(is_apart)
        {
            weft_log::warn!(
                "rank {first} on {} has a network namespace of its own, so a deadlock will not be reported, \
                 and a death only by the launcher; give the containers the host's network",
                host_name()
            );
            return false;
        }
        for rank in self.missing_children() {
            if self.is_on_this_host(rank)
                && self.connect_to(rank).is_err_and(|cause| self.shows_a_death(rank, &cause))
            {
                self.detect_loss(rank, Fault::Gone);
            }
        }
        true
    }

    pub(crate) fn warn_of_missing_children(&self) {
        self.missing_children()
            .first()
            .inspect(|&&rank| self.warn_of(rank, &ErrorKind::TimedOut.into()));
    }

    fn shows_a_death(&self, rank: u32, cause: &io::Error) -> bool {
        // weft's launcher sees a death by itself.
        cause.kind() == ErrorKind::ConnectionRefused
            && !self.manager.is_weft()
            && self.is_on_this_host(rank)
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
