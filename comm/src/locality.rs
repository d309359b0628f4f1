//! Where on its host a process is.

use weft_launch::{Binding, Level, Machine, Place};

use crate::Runtime;

impl Runtime {
    /// A number that is equal on just those processes that are bound inside one part at `level`,
    /// or `None` if this one may run in several. Every process is inside a host.
    pub fn place_at(&self, level: Level) -> Option<u64> {
        let part = match level {
            Level::Host => 0,
            _ => self.place.get_or_init(|| locate(&[Binding::current()])[0]).at(level)?,
        };
        Some(u64::from(self.locality.hosts().host_of(self.rank)) << u16::BITS | u64::from(part))
    }
}

/// A job runs well enough without knowing, so hwloc's failure is only a warning.
fn locate(bindings: &[Binding]) -> Vec<Place> {
    let machine = Machine::load().inspect_err(|error| tracing::warn!("{error}"));
    let place_of = |binding| machine.as_ref().map_or(Place::UNKNOWN, |it| it.place_of(binding));
    bindings.iter().map(place_of).collect()
}
