//! How near the processes of a job are to one another.

mod level;
mod machine;

use std::collections::HashMap;
use std::sync::OnceLock;

pub use level::{Level, Place};
pub use machine::{Binding, Machine};

use crate::HostMap;

/// What one process knows of where the others are: the host of each, and on its own host, more.
#[derive(Debug)]
pub struct Locality {
    hosts: HostMap,
    neighbors: OnceLock<HashMap<u32, Place>>,
}

impl Locality {
    /// Knows only the hosts.
    pub fn new(hosts: HostMap) -> Self {
        Self { hosts, neighbors: OnceLock::new() }
    }

    /// Which ranks share a host.
    pub fn hosts(&self) -> &HostMap {
        &self.hosts
    }

    /// Learns, once, the place of each rank on this process's host.
    pub fn learn(&self, places: impl IntoIterator<Item = (u32, Place)>) {
        let places = places.into_iter().filter(|(_, place)| *place != Place::UNKNOWN);
        self.neighbors.set(places.collect()).expect("a job is surveyed once");
    }

    /// Whether nothing is known that sets some ranks nearer than others.
    pub fn is_uniform(&self) -> bool {
        self.hosts.host_count() == 1 && self.neighbors.get().is_none_or(HashMap::is_empty)
    }

    /// The number of the part that `rank` is inside, if that is known.
    pub fn part_of(&self, rank: u32, level: Level) -> Option<u32> {
        match level {
            Level::Host => Some(self.hosts.host_of(rank)),
            _ => self.neighbors.get()?.get(&rank)?.at(level).map(u32::from),
        }
    }
}
