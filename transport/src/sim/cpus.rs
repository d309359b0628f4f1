//! Each rank's CPU, which does one thing at a time, and the memory that the CPUs of a NUMA node share.

use std::collections::BTreeMap;

use super::hardware::{Distance, Hardware, LinkCosts};
use super::{Model, hollow, meter};
use crate::PeerId;

/// A request that takes a node's memory no longer than this, such as a short packet, passes those before it.
const MOST_UNQUEUED_NS: f64 = 25.0;

/// What a rank does with bytes in memory that it shares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It copies them to a buffer of its own.
    Copy,
    /// It overwrites them from a buffer of its own.
    Write,
    /// It combines them with a buffer of its own.
    Reduce,
}

pub(super) struct Cpus {
    pub hardware: Hardware,
    cpus: Vec<Cpu>,
    /// By host, and then by NUMA node.
    nodes: Vec<Node>,
    /// How many bytes of buffers each rank works on.
    pub working_set_bytes: usize,
    /// The rank that has the turn.
    running: Option<PeerId>,
    now_ns: u64,
}

#[derive(Default)]
struct Cpu {
    host: u32,
    core: u32,
    ranks_on_host: u32,
    busy_until_ns: u64,
    /// When the rank last asked to have a turn.
    turn_at_ns: u64,
    hollow_bytes: usize,
}

/// A NUMA node's memory.
#[derive(Clone, Default)]
struct Node {
    /// The start and the end of each time in which it is busy. A rank's clock runs ahead during its turn, so
    /// requests do not come in the order of their times, and later ones fill the gaps.
    busy: BTreeMap<u64, f64>,
}

/// One pass of a CPU over some bytes.
#[derive(Clone, Copy)]
struct Pass {
    bytes: usize,
    /// The rank whose core last had the bytes.
    other: PeerId,
    /// Whether they are in a buffer of that rank's, which may have left the cache.
    is_others_buffer: bool,
    /// How many of this rank's buffers it reads or writes.
    own_buffers: u8,
    /// Its cost for each byte, if all buffers are cached.
    byte_ns: f64,
}

impl Pass {
    /// A pass over a buffer, and over lines that are shared with `other`.
    fn shared(bytes: usize, other: PeerId, byte_ns: f64) -> Self {
        Self { bytes, other, is_others_buffer: false, own_buffers: 1, byte_ns }
    }
}

impl Cpus {
    pub fn new(hardware: Hardware, model: &Model, ranks: u32) -> Self {
        meter::switch_on();
        let hosts = (0..ranks).map(|rank| model.host_of(rank) + 1).max().unwrap_or(0);
        let mut counts = vec![0; hosts as usize];
        let place = |rank| {
            let host = model.host_of(rank);
            counts[host as usize] += 1;
            (host, counts[host as usize] - 1)
        };
        let places = Vec::from_iter((0..ranks).map(place));
        let cpu = |(host, index): (u32, u32)| {
            let ranks_on_host = counts[host as usize];
            let core = hardware.core_of(index, ranks_on_host);
            Cpu { host, core, ranks_on_host, ..Cpu::default() }
        };
        Self {
            cpus: places.into_iter().map(cpu).collect(),
            nodes: vec![Node::default(); (hosts * hardware.nodes()) as usize],
            hardware,
            working_set_bytes: 0,
            running: None,
            now_ns: 0,
        }
    }

    pub fn hosts(&self) -> usize {
        self.nodes.len() / self.hardware.nodes() as usize
    }

    /// The host and the core of `rank`.
    pub fn place(&self, rank: PeerId) -> (u32, u32) {
        let Cpu { host, core, .. } = self.cpus[rank as usize];
        (host, core)
    }

    /// `None` if the ranks are on different hosts.
    pub fn distance(&self, a: PeerId, b: PeerId) -> Option<Distance> {
        let (a, b) = (self.place(a), self.place(b));
        (a.0 == b.0).then(|| self.hardware.distance(a.1, b.1))
    }

    pub fn distance_on_host(&self, a: PeerId, b: PeerId) -> Distance {
        self.distance(a, b).expect("ranks that share memory share a host")
    }

    pub fn link(&self, a: PeerId, b: PeerId) -> LinkCosts {
        if self.place(a).0 == self.place(b).0 { self.hardware.local } else { self.hardware.remote }
    }

    /// Ends the running rank's turn.
    pub fn end_turn(&mut self) {
        self.charge_metered();
        if let Some(rank) = self.running.take() {
            self.cpus[rank as usize].hollow_bytes = hollow::USED.take();
        }
    }

    /// Gives `rank` the turn, unless it is still busy.
    pub fn begin_turn(&mut self, rank: PeerId, now_ns: u64) -> bool {
        self.now_ns = now_ns;
        let cpu = &self.cpus[rank as usize];
        if cpu.busy_until_ns > now_ns {
            return false;
        }
        self.running = Some(rank);
        hollow::USED.set(cpu.hollow_bytes);
        meter::prepay(0);
        true
    }

    /// When `rank` will be free, unless it has already asked for a turn then.
    pub fn ask_for_turn(&mut self, rank: PeerId) -> Option<u64> {
        let (at_ns, cpu) = (self.clock_ns(rank), &mut self.cpus[rank as usize]);
        (std::mem::replace(&mut cpu.turn_at_ns, at_ns) != at_ns).then_some(at_ns)
    }

    /// When `rank` has done all that it has been charged for.
    pub fn clock_ns(&mut self, rank: PeerId) -> u64 {
        self.charge_metered();
        self.cpus[rank as usize].busy_until_ns.max(self.now_ns)
    }

    /// Keeps `rank` busy for `duration_ns` more, and returns its clock.
    pub fn spend(&mut self, rank: PeerId, duration_ns: u64) -> u64 {
        let until_ns = self.clock_ns(rank) + duration_ns;
        self.cpus[rank as usize].busy_until_ns = until_ns;
        until_ns
    }

    /// Charges `rank` for `work` on shared bytes that `other` last had, and returns its clock.
    pub fn work(&mut self, rank: PeerId, work: Work, bytes: usize, other: PeerId) -> u64 {
        let byte_ns = self.byte_ns(work, self.distance_on_host(rank, other));
        self.pass(rank, Pass::shared(bytes, other, byte_ns))
    }

    /// Charges `rank` for copying bytes that a NIC has written, which are in no cache near it.
    pub fn copy_from_nic(&mut self, rank: PeerId, bytes: usize) {
        self.spend(rank, self.hardware.line_trip_ns[Distance::Numa as usize]);
        self.pass(rank, Pass::shared(bytes, rank, self.byte_ns(Work::Copy, Distance::Numa)));
    }

    fn byte_ns(&self, work: Work, distance: Distance) -> f64 {
        let Hardware { copy_rate, write_rate, operand_rate, .. } = &self.hardware;
        match work {
            Work::Copy => copy_rate[distance as usize].recip(),
            Work::Write => write_rate[distance as usize].recip(),
            Work::Reduce => copy_rate[distance as usize].recip() + operand_rate.recip(),
        }
    }

    /// Charges `rank` for a cross-memory attach to a buffer of `owner`, and returns its clock.
    pub fn attach(&mut self, rank: PeerId, bytes: usize, owner: PeerId) -> u64 {
        self.spend(rank, self.hardware.attach_ns);
        let copy_ns = self.byte_ns(Work::Copy, self.distance_on_host(rank, owner));
        let pass = Pass::shared(bytes, owner, copy_ns + self.hardware.pin_rate.recip());
        self.pass(rank, Pass { is_others_buffer: true, ..pass })
    }

    /// A NIC reads or writes memory of `rank`. It does not wait for the CPUs, but leaves them less.
    pub fn note_dma(&mut self, rank: PeerId, bytes: usize, at_ns: u64) {
        let (node, rate) = (self.node_of(rank), self.hardware.node_memory_rate);
        if rate.is_finite() {
            self.nodes[node].serve([self.now_ns, at_ns], bytes as f64 / rate);
        }
    }

    fn charge_metered(&mut self) {
        let ([copied, reduced, folded], Some(rank)) = (meter::take(), self.running) else { return };
        let [copy_ns, reduce_ns] =
            [Work::Copy, Work::Reduce].map(|it| self.byte_ns(it, Distance::Core));
        // A fold's packet has been charged as a copy.
        for (bytes, own_buffers, byte_ns) in
            [(copied, 2, copy_ns), (reduced, 3, reduce_ns), (folded, 1, reduce_ns - copy_ns)]
        {
            if bytes > 0 {
                self.pass(rank, Pass { own_buffers, ..Pass::shared(bytes, rank, byte_ns) });
            }
        }
    }

    /// A pass goes at the pace of the slowest of the core, its own node's memory, and the other rank's node.
    fn pass(&mut self, rank: PeerId, pass: Pass) -> u64 {
        let Pass { bytes, other, is_others_buffer, own_buffers, byte_ns } = pass;
        let (start_ns, hardware) = (self.clock_ns(rank), &self.hardware);
        let distance = self.distance_on_host(rank, other);
        let ranks = self.cpus[rank as usize].ranks_on_host;
        let misses = hardware.miss_ratio(ranks, self.working_set_bytes);
        let own = misses * f64::from(own_buffers);
        let others = if is_others_buffer { misses } else { 0.0 };
        let byte_ns = byte_ns + (own + others) / hardware.core_memory_rate;
        let mut end_ns = start_ns + (bytes as f64 * byte_ns) as u64;
        // Lines from another cache pass through the port of that cache's node.
        let others = if distance > Distance::Cache { 1.0 } else { others };
        for (owner, streams) in [(rank, own), (other, others)] {
            let duration_ns = streams * bytes as f64 / self.hardware.node_memory_rate;
            if duration_ns >= 1.0 {
                let node = self.node_of(owner);
                let served_ns = self.nodes[node].serve([self.now_ns, start_ns], duration_ns);
                if duration_ns > MOST_UNQUEUED_NS {
                    end_ns = end_ns.max(served_ns);
                }
            }
        }
        self.cpus[rank as usize].busy_until_ns = end_ns;
        end_ns
    }

    fn node_of(&self, rank: PeerId) -> usize {
        let (host, core) = self.place(rank);
        (host * self.hardware.nodes() + core / self.hardware.cores_per_node()) as usize
    }
}

impl Node {
    /// Takes the first `duration_ns` that are free from `start_ns` on, and returns their end.
    fn serve(&mut self, [now_ns, start_ns]: [u64; 2], duration_ns: f64) -> u64 {
        while let Some(past) = self.busy.first_entry().filter(|it| *it.get() < now_ns as f64) {
            past.remove();
        }
        let ongoing =
            self.busy.range(..=start_ns).next_back().filter(|it| *it.1 >= start_ns as f64);
        let (from_ns, free_ns) = ongoing.map_or((start_ns, start_ns as f64), |it| (*it.0, *it.1));
        let mut end_ns = free_ns + duration_ns;
        while let Some((&later_ns, &until_ns)) =
            self.busy.range(from_ns + 1..).next().filter(|it| *it.0 as f64 <= end_ns)
        {
            self.busy.remove(&later_ns);
            end_ns += until_ns - later_ns as f64;
        }
        self.busy.insert(from_ns, end_ns);
        end_ns as u64
    }
}
