//! What a simulated network costs, and how it misbehaves.

use super::Hardware;
use crate::{AtomicCapabilities, AtomicOp, Capabilities, Mover, PeerId};

/// The properties of a simulated network.
#[derive(Clone, Debug)]
pub struct Model {
    /// What every link states.
    pub capabilities: Capabilities,
    /// The host of each rank. If it is empty, hosts have `ranks_per_host` consecutive ranks.
    pub hosts: Vec<u32>,
    /// See `hosts`.
    pub ranks_per_host: u32,
    /// What the job is timed on. It then decides what links state, and what packets and transfers cost.
    pub hardware: Option<Hardware>,
    /// A packet's flight between two ranks of one host.
    pub local_latency_ns: u64,
    /// A packet's flight between hosts.
    pub remote_latency_ns: u64,
    /// The time for which each packet occupies its sender, and then its receiver.
    pub gap_ns: u64,
    /// The bandwidth of each of a rank's rails.
    pub bytes_per_ns: u64,
    /// Each flight takes up to this much longer, so that packets overtake one another.
    pub jitter_ns: u64,
    /// How many packets and transfers a rank may have in flight before its queue is full.
    pub queue_depth: usize,
    /// How often, out of 100, a queue with room claims to be full.
    pub full_percent: u8,
    /// How often, out of 100, a registration or a transfer is refused.
    pub refusal_percent: u8,
    /// The atomics of every rank's NIC.
    pub atomics: Option<AtomicCapabilities>,
    /// How often, out of 100, a link for atomics does not reach the other rank's NIC.
    pub unreachable_nic_percent: u8,
}

impl Model {
    /// An orderly network with the costs of InfiniBand.
    pub fn calm() -> Self {
        Self {
            capabilities: Capabilities {
                inline_bytes: 64,
                eager_bytes: 8 << 10,
                prefix_bytes: 0,
                tagged_bytes: 0,
                warm_up_bytes: 0,
                packet_bytes: 8 << 10,
                transfer_bytes: 1 << 30,
                mover: Mover::Device,
                rails: 1,
                reaches_devices: false,
            },
            hosts: Vec::new(),
            ranks_per_host: 1,
            hardware: None,
            local_latency_ns: 100,
            remote_latency_ns: 1000,
            gap_ns: 50,
            bytes_per_ns: 12,
            jitter_ns: 0,
            queue_depth: usize::MAX,
            full_percent: 0,
            refusal_percent: 0,
            atomics: None,
            unreachable_nic_percent: 0,
        }
    }

    /// An orderly job on `hardware`, with `ranks_per_host` consecutive ranks on each host.
    pub fn on(hardware: Hardware, ranks_per_host: u32) -> Self {
        Self {
            ranks_per_host,
            remote_latency_ns: hardware.wire_ns,
            hardware: Some(hardware),
            queue_depth: 256,
            ..Self::calm()
        }
    }

    /// A network whose limits and faults `seed` picks. The limits are tiny, so that small tests
    /// meet all of them.
    pub fn hostile(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut one_of = |values: [usize; 3]| values[random.usize(..3)];
        let packet_bytes = one_of([128, 200, 1024]);
        Self {
            capabilities: Capabilities {
                inline_bytes: 32,
                eager_bytes: one_of([16, 64, packet_bytes]),
                packet_bytes,
                transfer_bytes: one_of([0, 300, 1 << 30]),
                mover: [Mover::Device, Mover::Caller][one_of([0, 0, 1])],
                rails: one_of([1, 2, 3]) as u8,
                prefix_bytes: one_of([0, 2000, 1 << 20]),
                reaches_devices: seed % 3 == 1,
                tagged_bytes: if seed % 4 == 3 { 3000 } else { 0 },
                warm_up_bytes: 0,
            },
            jitter_ns: one_of([0, 2000, 50_000]) as u64,
            queue_depth: one_of([1, 4, 256]),
            full_percent: one_of([0, 5, 40]) as u8,
            refusal_percent: one_of([0, 0, 25]) as u8,
            atomics: [None, Some(Self::verbs_atomics()), Some(Self::all_atomics())]
                [one_of([0, 1, 2])],
            unreachable_nic_percent: one_of([0, 0, 40]) as u8,
            ..Self::calm()
        }
    }

    /// The atomics of a plain verbs device.
    pub fn verbs_atomics() -> AtomicCapabilities {
        let ops = [AtomicOp::Load, AtomicOp::CompareAndSwap, AtomicOp::Add];
        AtomicCapabilities::new(|bytes, op| bytes == 8 && ops.contains(&op))
    }

    /// Every atomic operation, on both sizes of word.
    pub fn all_atomics() -> AtomicCapabilities {
        AtomicCapabilities::new(|_, _| true)
    }

    /// The host of `rank`.
    pub fn host_of(&self, rank: PeerId) -> u32 {
        self.hosts.get(rank as usize).copied().unwrap_or(rank / self.ranks_per_host)
    }

    /// What the link between two ranks states.
    pub(super) fn capabilities_between(&self, a: PeerId, b: PeerId) -> Capabilities {
        match &self.hardware {
            None => self.capabilities,
            Some(hardware) if self.host_of(a) == self.host_of(b) => hardware.local.capabilities,
            Some(hardware) => hardware.remote.capabilities,
        }
    }

    pub(super) fn latency_ns(&self, from: PeerId, to: PeerId) -> u64 {
        let local = self.host_of(from) == self.host_of(to);
        if local { self.local_latency_ns } else { self.remote_latency_ns }
    }
}
