//! The hosts and NICs that a job is timed on. `docs/simulator.md` has the source of each figure.

use crate::{Capabilities, Mover, shm};

/// How far apart two cores of a host are: the smallest part that holds both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    /// They are the same core.
    Core,
    /// They share an L3 cache.
    Cache,
    /// They share a NUMA node.
    Numa,
    /// They share a package.
    Package,
    /// They are in different packages.
    Host,
}

/// A cluster of equal hosts, on a network whose switches are never the limit. Rates are in bytes per nanosecond,
/// which is GB/s.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// How many packages a host has.
    pub packages: u32,
    /// How many NUMA nodes a package has.
    pub nodes_per_package: u32,
    /// How many L3 caches a NUMA node has.
    pub caches_per_node: u32,
    /// How many cores share an L3 cache.
    pub cores_per_cache: u32,
    /// The size of an L3 cache.
    pub cache_bytes: usize,
    /// A cache line's trip from one core to another, by [`Distance`].
    pub line_trip_ns: [u64; 5],
    /// How fast a core copies cached bytes that another core last wrote, by [`Distance`].
    pub copy_rate: [f64; 5],
    /// How fast it copies cached bytes of its own to lines that another core last read.
    pub write_rate: [f64; 5],
    /// A reduction takes as long as a copy, and in addition reads its second operand at this rate.
    pub operand_rate: f64,
    /// Each buffer that is not cached adds the time of moving it at this rate.
    pub core_memory_rate: f64,
    /// How fast a NUMA node's memory is read and written, by all cores together.
    pub node_memory_rate: f64,
    /// The fixed cost of a cross-memory attach.
    pub attach_ns: u64,
    /// A cross-memory attach takes as long as a copy, and in addition pins its pages at this rate.
    pub pin_rate: f64,
    /// The links between the ranks of a host.
    pub local: LinkCosts,
    /// The links between hosts.
    pub remote: LinkCosts,
    /// How many NICs a host has. Each is nearest to an equal share of the cores.
    pub nics: u32,
    /// How fast a NIC sends, and how fast it receives at the same time.
    pub nic_rate: f64,
    /// The least time between two messages of a NIC in one direction.
    pub nic_gap_ns: u64,
    /// A short message's flight from one host's memory to another's.
    pub wire_ns: u64,
}

/// What one kind of link can do, and what its messages cost a CPU apart from their copies.
#[derive(Clone, Copy, Debug)]
pub struct LinkCosts {
    /// What the link states.
    pub capabilities: Capabilities,
    /// The sender's time for a packet, or for starting a NIC's transfer.
    pub send_ns: u64,
    /// The receiver's time for a packet, or for the end of a NIC's transfer.
    pub receive_ns: u64,
    /// The longest real packet. A longer simulated one is charged as a train of them.
    pub real_packet_bytes: usize,
}

impl LinkCosts {
    /// How many real packets carry a payload of `len` bytes.
    pub(super) fn packets(&self, len: usize) -> u64 {
        len.div_ceil(self.real_packet_bytes).max(1) as u64
    }
}

impl Hardware {
    /// Two 64-core EPYCs of the third generation, with 8 NUMA nodes and 16 L3 caches in all, and `nics` InfiniBand
    /// NICs of 200 Gb/s.
    pub fn epyc_128(nics: u32) -> Self {
        assert!(nics.is_power_of_two() && nics <= 128, "the NICs share the cores equally");
        let mut hardware = Self {
            packages: 2,
            nodes_per_package: 4,
            caches_per_node: 2,
            cores_per_cache: 8,
            line_trip_ns: [0, 23, 90, 110, 197],
            nics,
            ..Self::two_cores(Distance::Cache)
        };
        hardware.remote.capabilities.rails = nics.min(2) as u8;
        hardware
    }

    /// The virtual machine that the model is checked on, when its two cores are `apart` by a cache or by more.
    pub fn two_cores(apart: Distance) -> Self {
        let shares_cache = apart <= Distance::Cache;
        let local = Capabilities {
            inline_bytes: 32,
            eager_bytes: shm::EAGER_BYTES,
            prefix_bytes: shm::PREFIX_BYTES,
            tagged_bytes: 0,
            warm_up_bytes: 0,
            packet_bytes: 32 << 10,
            transfer_bytes: 1 << 30,
            mover: Mover::Caller,
            rails: 1,
            reaches_devices: false,
        };
        let remote = super::Model::calm().capabilities;
        let costs = |capabilities: Capabilities, send_ns, receive_ns| LinkCosts {
            capabilities,
            send_ns,
            receive_ns,
            real_packet_bytes: capabilities.packet_bytes,
        };
        Self {
            packages: 1,
            nodes_per_package: 1,
            caches_per_node: if shares_cache { 1 } else { 2 },
            cores_per_cache: if shares_cache { 2 } else { 1 },
            cache_bytes: 32 << 20,
            line_trip_ns: [0, 46, 228, 228, 228],
            copy_rate: [110.0, 65.0, 33.0, 33.0, 18.0],
            write_rate: [110.0, 81.0, 37.0, 37.0, 21.0],
            operand_rate: 72.0,
            core_memory_rate: 34.0,
            node_memory_rate: 340.0 / 8.0,
            attach_ns: 1260,
            pin_rate: 21.0,
            local: costs(local, 25, 30),
            remote: costs(remote, 100, 100),
            nics: 1,
            nic_rate: 24.0,
            nic_gap_ns: 5,
            wire_ns: 1000,
        }
    }

    /// The same, but copies and reductions take no time. That shows how well an algorithm uses the network alone.
    #[must_use]
    pub fn with_free_copies(self) -> Self {
        const FREE: f64 = f64::INFINITY;
        Self {
            copy_rate: [FREE; 5],
            write_rate: [FREE; 5],
            operand_rate: FREE,
            core_memory_rate: FREE,
            node_memory_rate: FREE,
            pin_rate: FREE,
            ..self
        }
    }

    /// The same, but one simulated packet within a host stands for up to 32 real ones. A big job then takes far
    /// fewer steps, and the two ends of a message overlap less exactly.
    #[must_use]
    pub fn with_packet_trains(mut self) -> Self {
        self.local.capabilities.packet_bytes = 32 * self.local.real_packet_bytes;
        self
    }

    /// How many NUMA nodes a host has.
    pub fn nodes(&self) -> u32 {
        self.packages * self.nodes_per_package
    }

    /// How many cores a host has.
    pub fn cores(&self) -> u32 {
        self.nodes() * self.cores_per_node()
    }

    pub(super) fn cores_per_node(&self) -> u32 {
        self.caches_per_node * self.cores_per_cache
    }

    /// The core of the rank that has `index` among the `ranks` of its host. They are spread evenly.
    pub fn core_of(&self, index: u32, ranks: u32) -> u32 {
        assert!(ranks <= self.cores(), "each rank has a core of its own");
        index * self.cores() / ranks
    }

    /// How far apart two cores of a host are.
    pub fn distance(&self, a: u32, b: u32) -> Distance {
        let parts = [
            (1, Distance::Core),
            (self.cores_per_cache, Distance::Cache),
            (self.cores_per_node(), Distance::Numa),
            (self.cores_per_node() * self.nodes_per_package, Distance::Package),
        ];
        parts
            .into_iter()
            .find(|(cores, _)| a / cores == b / cores)
            .map_or(Distance::Host, |it| it.1)
    }

    /// The share of the accesses to buffers that go to memory, if each of a host's `ranks` works on `bytes`. Half
    /// of a cache is taken to hold buffers.
    pub fn miss_ratio(&self, ranks: u32, bytes: usize) -> f64 {
        let sharers = ranks.div_ceil(self.nodes() * self.caches_per_node);
        (1.0 - self.cache_bytes as f64 / (2.0 * f64::from(sharers) * bytes as f64)).max(0.0)
    }

    /// A host in hwloc's synthetic notation, which numbers the cores as this does.
    pub fn topology(&self) -> String {
        let Self { packages, nodes_per_package, caches_per_node, cores_per_cache, .. } = self;
        format!(
            "package:{packages} group:{nodes_per_package} [numa] l3:{caches_per_node} \
             core:{cores_per_cache} pu:1"
        )
    }
}
