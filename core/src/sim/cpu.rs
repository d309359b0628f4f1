//! A simulated rank's use of [`HostMemory`]: what it costs, and how much of it there is.
//!
//! In a timed job a rank waits for a flag as if it polled, and sees it one cache line's trip after it was written.

use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use weft_transport::shm::Mapping;
use weft_transport::sim::{Network, Work};

use crate::{HostMemory, PeerId};

const LINE_BYTES: usize = 64;
/// How many loads of lines that are already written a core has in flight at once.
const LOADS_IN_FLIGHT: u64 = 4;

/// What a rank has done in shared memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedCounts {
    /// The length of the longest chain of flags, each read before the next was written, that ends at this rank.
    pub trips: u32,
    /// The flags of other ranks that it has read.
    pub flags_read: u64,
    /// The bytes that it has copied.
    pub copied_bytes: u64,
    /// The bytes that it has combined with as many others.
    pub reduced_bytes: u64,
}

/// The last write to each line of flags of one [`HostMemory`].
#[derive(Default)]
pub struct Lines(Mutex<Vec<Write>>);

#[derive(Clone, Copy, Default)]
struct Write {
    at_ns: u64,
    trips: u32,
}

/// Memory that a rank has made, and in a timed simulation, its cache lines.
type Memory = (Weak<Mapping>, Option<Arc<Lines>>);

/// What the CPUs of a job share.
pub(super) struct Shared {
    network: Arc<Network>,
    is_timed: bool,
    memories: Mutex<Vec<Memory>>,
    /// For each rank, those that wait for one of its flags.
    watchers: Vec<Mutex<Vec<(PeerId, Waker)>>>,
}

/// One rank's CPU.
pub struct SimulatedCpu {
    rank: PeerId,
    shared: Arc<Shared>,
    counts: Mutex<SharedCounts>,
}

impl Shared {
    pub fn new(network: Arc<Network>, ranks: u32, is_timed: bool) -> Arc<Self> {
        let watchers = (0..if is_timed { ranks } else { 0 }).map(|_| Mutex::default()).collect();
        Arc::new(Self { network, is_timed, memories: Mutex::default(), watchers })
    }
}

impl SimulatedCpu {
    pub(super) fn new(rank: PeerId, shared: &Arc<Shared>) -> Box<Self> {
        Box::new(Self { rank, shared: Arc::clone(shared), counts: Mutex::default() })
    }

    /// Whether the job is timed. If not, only [`counts`](Self::counts) may be called.
    pub fn is_timed(&self) -> bool {
        self.shared.is_timed
    }

    /// What the rank has done so far in a timed job.
    pub fn counts(&self) -> SharedCounts {
        *self.counts.lock()
    }

    pub(crate) fn create(&self, len: usize) -> Option<(Arc<Mapping>, Option<Arc<Lines>>, u64)> {
        let (mapping, lines) =
            (Arc::new(Mapping::private(len).ok()?), self.is_timed().then(Arc::default));
        let mut memories = self.shared.memories.lock();
        memories.push((Arc::downgrade(&mapping), lines.clone()));
        Some((mapping, lines, memories.len() as u64 - 1))
    }

    pub(crate) fn attach(&self, key: u64) -> Option<(Arc<Mapping>, Option<Arc<Lines>>)> {
        let (mapping, lines) = self.shared.memories.lock().get(key as usize)?.clone();
        Some((mapping.upgrade()?, lines))
    }

    /// The rank has written the flag at `address`.
    pub fn wrote(&self, memory: &HostMemory, address: usize) {
        let (network, trips) = (&self.shared.network, self.counts.lock().trips);
        let at_ns = network.clock_ns(self.rank);
        last_write(memory, address, |write| *write = Write { at_ns, trips });
        for (watcher, waker) in
            std::mem::take(&mut *self.shared.watchers[self.rank as usize].lock())
        {
            waker.wake();
            network.wake_at(watcher, at_ns);
        }
    }

    /// The rank has found what it needs in the flag of `writer` at `address`.
    pub fn read(&self, memory: &HostMemory, address: usize, writer: PeerId) {
        if writer == self.rank {
            return;
        }
        let (network, write) = (&self.shared.network, last_write(memory, address, |it| *it));
        let trip_ns = network.line_trip_ns(self.rank, writer);
        let wait_ns = (write.at_ns + trip_ns).saturating_sub(network.clock_ns(self.rank));
        network.spend(self.rank, wait_ns.max(trip_ns / LOADS_IN_FLIGHT));
        let mut counts = self.counts.lock();
        counts.trips = counts.trips.max(write.trips + 1);
        counts.flags_read += 1;
    }

    /// Has `waker` woken when `writer` next writes a flag.
    pub fn watch(&self, writer: PeerId, waker: &Waker) {
        self.shared.watchers[writer as usize].lock().push((self.rank, waker.clone()));
    }

    /// The rank is about to do `work` on `bytes` that were last in the cache of `other`.
    pub fn work(&self, work: Work, bytes: usize, other: PeerId) {
        // Shorter data is in the line of its flag.
        if bytes >= LINE_BYTES {
            self.shared.network.charge(self.rank, work, bytes, other);
        }
        let mut counts = self.counts.lock();
        match work {
            Work::Copy | Work::Write => counts.copied_bytes += bytes as u64,
            Work::Reduce => counts.reduced_bytes += bytes as u64,
        }
    }
}

fn last_write<T>(memory: &HostMemory, address: usize, access: impl FnOnce(&mut Write) -> T) -> T {
    let line = (address - memory.start().addr()) / LINE_BYTES;
    let mut writes = memory.lines.as_ref().expect("the job is timed").0.lock();
    if writes.len() <= line {
        writes.resize(line + 1, Write::default());
    }
    access(&mut writes[line])
}
