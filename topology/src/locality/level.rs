//! The levels of a machine, and a process's location at each.

use bytemuck::{Pod, Zeroable};
use hwlocality::object::types::ObjectType;

/// A kind of part that processes can share. They are in order from the largest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Level {
    /// A machine, with its memory.
    Host,
    /// A processor package, or socket.
    Package,
    /// A NUMA node.
    Numa,
    /// A level-3 cache.
    L3Cache,
    /// A level-2 cache.
    L2Cache,
    /// A level-1 data cache.
    L1Cache,
    /// A core.
    Core,
    /// A hardware thread.
    HwThread,
}

impl Level {
    /// Every level, from the largest.
    pub const ALL: &[Self] = &[
        Self::Host,
        Self::Package,
        Self::Numa,
        Self::L3Cache,
        Self::L2Cache,
        Self::L1Cache,
        Self::Core,
        Self::HwThread,
    ];

    /// hwloc's name for the level.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// The level that hwloc or another MPI calls `name`, in any case, with or without `hwloc://`.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.strip_prefix("hwloc://").unwrap_or(name);
        let is_named = |level: &Self| level.names().iter().any(|it| it.eq_ignore_ascii_case(name));
        Self::ALL.iter().copied().find(is_named)
    }

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Host => &["Machine", "host", "node", "mpi_shared_memory"],
            Self::Package => &["Package", "socket"],
            Self::Numa => &["NUMANode", "numa"],
            Self::L3Cache => &["L3Cache", "l3"],
            Self::L2Cache => &["L2Cache", "l2"],
            Self::L1Cache => &["L1Cache", "l1", "l1dcache"],
            Self::Core => &["Core"],
            Self::HwThread => &["PU", "hwthread"],
        }
    }

    pub(crate) fn object_type(self) -> ObjectType {
        match self {
            Self::Host => ObjectType::Machine,
            Self::Package => ObjectType::Package,
            Self::Numa => ObjectType::NUMANode,
            Self::L3Cache => ObjectType::L3Cache,
            Self::L2Cache => ObjectType::L2Cache,
            Self::L1Cache => ObjectType::L1Cache,
            Self::Core => ObjectType::Core,
            Self::HwThread => ObjectType::PU,
        }
    }
}

/// The part of its host that a process is bound inside, at each level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CpuLocation([u16; Level::ALL.len()]);

impl CpuLocation {
    /// The location of a process that is bound inside no part.
    pub const UNKNOWN: Self = Self([Self::NO_PART; Level::ALL.len()]);

    const NO_PART: u16 = u16::MAX;

    pub(super) fn new(part_at: impl Fn(Level) -> Option<u16>) -> Self {
        Self(std::array::from_fn(|level| part_at(Level::ALL[level]).unwrap_or(Self::NO_PART)))
    }

    /// The number of the part, or `None` if the process may run in several.
    pub fn at(&self, level: Level) -> Option<u16> {
        Some(self.0[level as usize]).filter(|&part| part != Self::NO_PART)
    }
}
