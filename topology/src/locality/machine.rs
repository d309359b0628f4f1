//! Which parts of a host hold a given set of CPUs.

use bytemuck::{Pod, Zeroable};
use hwlocality::object::TopologyObject;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{CpuLocation, Level};
use crate::Result;
use crate::host::{this_host, unreadable};

/// The CPUs that a process may run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Binding([u8; CpuSet::MAX_CPU / 8]);

impl Binding {
    /// The binding of the calling thread. It is empty on a host with more CPUs than a `Binding` can hold.
    pub fn current() -> Self {
        let affinity = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|&cpu| affinity.is_set(cpu)).collect()
    }

    fn first(&self) -> Option<u16> {
        let (index, byte) = (0..).zip(self.0).find(|&(_, byte)| byte != 0)?;
        Some(index * 8 + byte.trailing_zeros() as u16)
    }

    pub(super) fn holds(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(ours, theirs)| theirs & !ours == 0)
    }
}

impl FromIterator<usize> for Binding {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut binding = Self::zeroed();
        for cpu in cpus.into_iter().filter(|&cpu| cpu < CpuSet::MAX_CPU) {
            binding.0[cpu / 8] |= 1 << (cpu % 8);
        }
        binding
    }
}

/// The CPUs of every part of a host, by level.
pub struct Machine(Vec<Vec<Binding>>);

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
    pub fn location_of(&self, binding: &Binding) -> CpuLocation {
        CpuLocation::new(|level| {
            binding.first()?;
            self.0[level as usize].iter().find(|part| part.holds(binding))?.first()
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
        assert_eq!(machine.location_of(&Binding::from_iter([0])).at(Level::L2Cache), None);
    }
}
