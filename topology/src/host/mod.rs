//! The CPUs that this process may use, as hwloc arranges them.

mod binding;
mod cpus;
mod memory;
mod shares;

use std::fmt;

use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{TopologyBuilder, TypeFilter};
use serde::Serialize;

pub use self::binding::BindingRule;
pub use self::cpus::Cpus;
pub use self::memory::MemoryPolicy;
use crate::{CpuSet, Error, Level, Result};

/// The part of this host that the process may run on. It displays as one line.
#[derive(Clone, Debug, Serialize)]
pub struct Topology {
    /// How many processor packages it reaches into.
    pub packages: usize,
    /// How many NUMA nodes.
    pub numa_nodes: usize,
    /// How many level-3 caches.
    pub l3_caches: usize,
    /// How many cores.
    pub cores: usize,
    /// Its hardware threads, by the kernel's numbers, rising.
    pub cpus: Vec<usize>,
    #[serde(skip)]
    machine: Part,
    /// The CPUs of each part, by level.
    #[serde(skip)]
    parts: Vec<Vec<Vec<usize>>>,
}

/// The machine, a package, a cache, a core or a CPU.
#[derive(Clone, Debug)]
struct Part {
    cpus: Vec<usize>,
    cores: usize,
    parts: Vec<Part>,
}

impl Topology {
    /// Asks hwloc, for no more than binding needs.
    pub fn load() -> Result<Self> {
        let affinity = CpuSet::of_this_thread().map_err(unreadable)?;
        Self::build(this_host()?, &|cpu| affinity.contains(cpu))
    }

    fn build(builder: TopologyBuilder, allowed: &impl Fn(usize) -> bool) -> Result<Self> {
        let builder = builder.with_type_filter(ObjectType::L1Cache, TypeFilter::KeepNone);
        let hwloc = builder.map_err(unreadable)?.build().map_err(unreadable)?;
        let machine = Part::of(hwloc.root_object(), allowed)
            .ok_or_else(|| unreadable("hwloc knows none of the CPUs that this process may use"))?;
        let parts_at = |level: &Level| {
            let sets =
                hwloc.objects_with_type(level.object_type()).filter_map(TopologyObject::cpuset);
            let parts =
                sets.map(|set| set.iter_set().map(usize::from).filter(|&it| allowed(it)).collect());
            parts.filter(|cpus: &Vec<_>| !cpus.is_empty()).collect()
        };
        Ok(Self::of(machine, Level::ALL.iter().map(parts_at).collect()))
    }

    fn of(machine: Part, parts: Vec<Vec<Vec<usize>>>) -> Self {
        let count = |level| parts[level as usize].len();
        let mut cpus = machine.cpus.clone();
        cpus.sort_unstable();
        Self {
            packages: count(Level::Package),
            numa_nodes: count(Level::Numa),
            l3_caches: count(Level::L3Cache),
            cores: machine.cores,
            cpus,
            machine,
            parts,
        }
    }

    /// This topology, restricted to `cpus`.
    fn within(&self, cpus: &[usize]) -> Self {
        let cpus = &CpuSet::from_iter(cpus.iter().copied());
        let kept = |part: &Vec<usize>| {
            Vec::from_iter(part.iter().copied().filter(|&it| cpus.contains(it)))
        };
        let parts =
            |all: &Vec<Vec<usize>>| all.iter().map(kept).filter(|it| !it.is_empty()).collect();
        Self::of(self.machine.within(cpus), self.parts.iter().map(parts).collect())
    }

    /// The CPUs of each rank, or `None` if there are more ranks than CPUs.
    pub(crate) fn shares(&self, ranks: usize) -> Option<Vec<Vec<usize>>> {
        shares::split(&self.machine, ranks)
    }
}

impl Part {
    /// `None` if none of its CPUs is allowed.
    fn of(object: &TopologyObject, allowed: &impl Fn(usize) -> bool) -> Option<Self> {
        if object.object_type() == ObjectType::PU {
            let cpu = object.os_index().filter(|&cpu| allowed(cpu))?;
            return Some(Self { cpus: vec![cpu], cores: 1, parts: Vec::new() });
        }
        let parts: Vec<Self> =
            object.normal_children().filter_map(|child| Self::of(child, allowed)).collect();
        let cores = match object.object_type() {
            ObjectType::Core => 1,
            _ => parts.iter().map(|part| part.cores).sum(),
        };
        (!parts.is_empty()).then(|| Self { cpus: Self::cpus_of(&parts), cores, parts })
    }

    fn within(&self, cpus: &CpuSet) -> Self {
        if self.parts.is_empty() {
            return self.clone();
        }
        let kept = self.parts.iter().filter(|part| part.cpus.iter().any(|&it| cpus.contains(it)));
        let parts = Vec::from_iter(kept.map(|part| part.within(cpus)));
        // A core is one core, however many of its threads are left.
        let cores = self.cores.min(parts.iter().map(|part| part.cores).sum());
        Self { cpus: Self::cpus_of(&parts), cores, parts }
    }

    fn cpus_of(parts: &[Self]) -> Vec<usize> {
        parts.iter().flat_map(|part| &part.cpus).copied().collect()
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = [
            (self.packages, "package"),
            (self.numa_nodes, "NUMA node"),
            (self.l3_caches, "L3 cache"),
            (self.cores, "core"),
            (self.cpus.len(), "CPU"),
        ];
        let counts = levels.map(|(n, name)| format!("{n} {name}{}", if n == 1 { "" } else { "s" }));
        write!(f, "{} ({})", counts.join(", "), cpu_list(&self.cpus))
    }
}

/// Formats CPU numbers as ranges, such as `0-2,5`.
pub fn cpu_list(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}

pub(crate) fn this_host() -> Result<TopologyBuilder> {
    // hwloc's x86 component adds nothing to what Linux says, and it would move this thread to each CPU in
    // turn. On other CPUs, hwloc refuses the name.
    let builder = TopologyBuilder::new();
    match cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
        true => builder.without_component("x86").map_err(unreadable),
        false => Ok(builder),
    }
}

pub(crate) fn unreadable(cause: impl ToString) -> Error {
    Error(cause.to_string())
}

#[cfg(test)]
mod tests;
