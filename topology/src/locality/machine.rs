//! Which parts of a host hold a given set of CPUs.

use hwlocality::object::TopologyObject;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder};

use super::{CpuLocation, Level};
use crate::host::{this_host, unreadable};
use crate::{CpuSet, Result};

/// The CPUs of every part of a host, by level.
pub struct Machine(Vec<Vec<CpuSet>>);

impl Machine {
    /// Loads all of this host, so that ranks which are confined to different parts of it see the same
    /// machine.
    pub fn load() -> Result<Self> {
        Self::build(this_host()?.with_flags(BuildFlags::INCLUDE_DISALLOWED).map_err(unreadable)?)
    }

    /// A host in hwloc's synthetic notation, such as `package:2 l3:2 core:4 pu:2`.
    pub fn synthetic(description: &str) -> Result<Self> {
        Self::build(TopologyBuilder::new().from_synthetic(description).map_err(unreadable)?)
    }

    fn build(builder: TopologyBuilder) -> Result<Self> {
        let hwloc = builder.build().map_err(unreadable)?;
        let parts_at = |level: &Level| {
            let objects = hwloc.objects_with_type(level.object_type());
            let cpu_sets = objects.filter_map(TopologyObject::cpuset);
            cpu_sets.map(|cpus| cpus.iter_set().map(usize::from).collect()).collect()
        };
        Ok(Self(Level::ALL.iter().map(parts_at).collect()))
    }

    /// The location of a process with `binding`. Each part is numbered by its first CPU.
    pub fn location_of(&self, binding: &CpuSet) -> CpuLocation {
        CpuLocation::new(|level| {
            binding.iter().next()?;
            let part = self.0[level as usize].iter().find(|part| part.holds(binding))?;
            part.iter().next()?.try_into().ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_inside_just_the_parts_that_hold_all_its_cpus() {
        let machine = Machine::synthetic("package:2 [numa] l3:2 core:2 pu:2").unwrap();
        let location = |cpus: &[usize]| {
            let location = machine.location_of(&cpus.iter().copied().collect());
            [Level::Package, Level::Numa, Level::L3Cache, Level::Core, Level::HwThread]
                .map(|level| location.at(level))
        };
        assert_eq!(location(&[15]), [Some(8), Some(8), Some(12), Some(14), Some(15)]);
        assert_eq!(location(&[5, 6]), [Some(0), Some(0), Some(4), None, None]);
        assert_eq!(location(&[7, 8]), [None; 5]);
        assert_eq!(location(&[]), [None; 5]);
        assert_eq!(machine.location_of(&CpuSet::from_iter([0])).at(Level::L2Cache), None);
    }

    #[test]
    fn cpus_above_1024_have_locations_of_their_own() {
        let machine = Machine::synthetic("package:4 core:256 pu:2").unwrap();
        let location = |cpus: &[usize]| {
            let location = machine.location_of(&cpus.iter().copied().collect());
            [Level::Package, Level::Core, Level::HwThread].map(|level| location.at(level))
        };
        assert_eq!(location(&[2047]), [Some(1536), Some(2046), Some(2047)]);
        assert_eq!(location(&[1024, 1535]), [Some(1024), None, None]);
        assert_eq!(location(&[1023, 1024]), [None; 3]);
    }
}
