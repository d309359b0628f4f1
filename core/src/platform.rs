//! What a worker is told about the machine that it runs on. The simulator supplies its own.

use std::time::Instant;

use weft_process::CpuSet;

use crate::datatype::Representation;
use crate::sim::SimulatedCpu;

/// The machine, as far as messaging depends on it.
pub struct Platform {
    pub(crate) cpus: CpuSharing,
    /// A steady clock, in nanoseconds.
    pub(crate) now_ns: Box<dyn Fn() -> u64 + Send>,
    /// How this rank stores numbers.
    pub(crate) representation: Representation,
    /// Set for a simulated rank, which starts no thread and never sleeps.
    pub(crate) simulated_cpu: Option<Box<SimulatedCpu>>,
}

/// How a rank shares its host's CPUs with the other ranks.
#[derive(Clone, Debug, Default)]
pub struct CpuSharing {
    /// Whether the host has more ranks than CPUs.
    pub is_oversubscribed: bool,
    /// This rank's index among the ranks that share too few CPUs, if it may run on any of those CPUs.
    pub slot: Option<usize>,
    /// The CPUs for the progress thread, if the host has at least two for each rank.
    pub spare: Option<CpuSet>,
}

impl Platform {
    /// The machine that this process runs on.
    pub fn native(cpus: CpuSharing) -> Self {
        let started = Instant::now();
        Self {
            cpus,
            now_ns: Box::new(move || started.elapsed().as_nanos() as u64),
            representation: Representation::NATIVE,
            simulated_cpu: None,
        }
    }
}
