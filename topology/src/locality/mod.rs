//! How near the processes of a job are to one another.

mod device;
mod level;
mod machine;

use std::collections::HashMap;
use std::sync::OnceLock;

pub use device::Vicinity;
pub use level::{Level, Place};
pub use machine::{Binding, Machine};

use crate::HostMap;

/// What one process knows of where the others are: the host of each, and on its own host, more.
#[derive(Debug)]
pub struct Locality {
    hosts: HostMap,
    survey: OnceLock<Survey>,
}

/// What all the ranks of a host have been told of it.
#[derive(Debug)]
struct Survey {
    places: HashMap<u32, Place>,
    is_oversubscribed: bool,
}

impl Locality {
    /// Knows only the hosts.
    pub fn new(hosts: HostMap) -> Self {
        Self { hosts, survey: OnceLock::new() }
    }

    /// Which ranks share a host.
    pub fn hosts(&self) -> &HostMap {
        &self.hosts
    }

    /// Whether `peer` is a rank of this job. Of the others nothing is known.
    pub fn is_of_this_job(&self, peer: u32) -> bool {
        peer < self.hosts.ranks()
    }

    /// Learns, once, the place of each rank on this process's host, and whether they outnumber its
    /// CPUs.
    pub fn learn(&self, places: impl IntoIterator<Item = (u32, Place)>, is_oversubscribed: bool) {
        let places = places.into_iter().filter(|(_, place)| *place != Place::UNKNOWN).collect();
        self.survey.set(Survey { places, is_oversubscribed }).expect("a job is surveyed once");
    }

    /// Whether any rank of this host is known to be bound inside some part of it.
    pub fn knows_places(&self) -> bool {
        self.survey.get().is_some_and(|survey| !survey.places.is_empty())
    }

    /// Whether this host's ranks are known to outnumber its CPUs.
    pub fn is_oversubscribed(&self) -> bool {
        self.survey.get().is_some_and(|survey| survey.is_oversubscribed)
    }

    /// The number of the part that `rank` is inside, if that is known.
    pub fn part_of(&self, rank: u32, level: Level) -> Option<u32> {
        match level {
            Level::Host => Some(self.hosts.host_of(rank)),
            _ => self.survey.get()?.places.get(&rank)?.at(level).map(u32::from),
        }
    }
}
