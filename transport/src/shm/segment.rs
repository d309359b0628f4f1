//! The shared memory in which one process receives.
//!
//! ```text
//! | control | bulk ring | lane 0 | lane 1 | ...
//! ```
//!
//! It is a memory file with no name, which peers open through `/proc`: it takes no room in
//! `/dev/shm`, only its owner's user can reach it, and it ends with the last process that maps it.
//! Pages cost memory only once touched.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, Mode, memfd_create};

use super::atomic::{AtomicU32, AtomicU64};
use super::{bulk, lane};

/// The most processes that can send to one process on a host.
pub const MAX_LANES: usize = 64 * 64;

/// A multiple of every page size that Linux uses.
const CONTROL_BYTES: usize = 64 << 10;
const HEAD_BYTES: usize = CONTROL_BYTES + bulk::MAX_RING_BYTES;
const SEGMENT_BYTES: usize = HEAD_BYTES + MAX_LANES * size_of::<lane::Lane>();

/// Keeps a value off its neighbours' cache lines, which CPUs fetch in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(T);

impl<T> Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The start of a segment. All zeros is its first state, but for `secret` and `ring_bytes`.
#[repr(C)]
pub struct Control {
    /// Proves to a sender that it opened the right file.
    pub secret: AtomicU64,
    /// The bulk ring's size, set once by the owner.
    pub ring_bytes: AtomicU32,
    /// One bit for each lane that has a sender.
    pub claims: [AtomicU64; MAX_LANES / 64],
    /// Bit `i` says that `knocks[i]` may not be zero.
    pub knocked_words: Apart<AtomicU64>,
    /// One bit for each lane that wants to be polled again.
    pub knocks: [AtomicU64; MAX_LANES / 64],
    /// Nonzero if the next to knock must also ring the doorbell.
    pub sleeping: Apart<AtomicU32>,
    pub bulk: bulk::Counters,
}

impl Control {
    /// Takes the first lane that is free, so that few pages are ever touched.
    pub fn claim_lane(&self) -> Option<usize> {
        self.claims.iter().enumerate().find_map(|(word, claims)| {
            let before =
                claims.fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?));
            Some(word * 64 + before.ok()?.trailing_ones() as usize)
        })
    }
}

/// A mapping that begins with a segment's control block and bulk ring.
pub struct Head {
    memory: MmapRaw,
    /// A power of two that fits the mapping, whatever is written to the control block later.
    ring_bytes: usize,
}

impl Head {
    /// Maps that much of a peer's segment.
    pub fn map(file: &File) -> io::Result<Self> {
        let foreign = || io::Error::other("it is not the shared memory of this version of weft");
        if file.metadata()?.len() != SEGMENT_BYTES as u64 {
            return Err(foreign());
        }
        let memory = MmapOptions::new().len(HEAD_BYTES).map_raw(file)?;
        let mut head = Self { memory, ring_bytes: bulk::MIN_RING_BYTES };
        head.ring_bytes = head.control().ring_bytes.load(Relaxed) as usize;
        bulk::is_ring_size(head.ring_bytes).then_some(head).ok_or_else(foreign)
    }

    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and longer than `Control`, which is all atomics.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    #[inline]
    pub fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    /// Where in the ring a count of bytes since its start has come to.
    #[inline]
    pub fn ring_offset(&self, count: u32) -> usize {
        count as usize & (self.ring_bytes - 1)
    }

    /// The bulk ring's first byte.
    #[inline]
    pub fn bulk_ring(&self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(CONTROL_BYTES)
    }

    /// A kernel too old for this faults the pages in one by one.
    #[cold]
    pub fn populate_bulk_ring(&self) {
        _ = self.memory.advise_range(Advice::PopulateWrite, CONTROL_BYTES, self.ring_bytes);
    }
}

/// A sender's mapping of its own lane in a peer's segment.
pub struct MappedLane(MmapRaw);

impl MappedLane {
    /// `file` has passed [`Head::map`].
    pub fn map(file: &File, index: usize) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.offset(lane_offset(index) as u64).len(size_of::<lane::Lane>());
        options.map_raw(file).map(Self)
    }
}

impl Deref for MappedLane {
    type Target = lane::Lane;

    #[inline]
    fn deref(&self) -> &lane::Lane {
        // SAFETY: the mapping covers one lane, which is made of atomics and cells.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// This process's own segment.
pub struct Segment {
    file: File,
    head: Head,
}

impl Segment {
    pub fn create(ring_bytes: usize) -> io::Result<Self> {
        assert!(bulk::is_ring_size(ring_bytes));
        let file = File::from(memfd_create("weft", MemfdFlags::CLOEXEC)?);
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        file.set_len(SEGMENT_BYTES as u64)?;
        let head = Head { memory: MmapRaw::map_raw(&file)?, ring_bytes };
        head.control().ring_bytes.store(ring_bytes as u32, Relaxed);
        Ok(Self { file, head })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    #[inline]
    pub fn head(&self) -> &Head {
        &self.head
    }

    #[inline]
    pub fn lane(&self, index: usize) -> &lane::Lane {
        // SAFETY: the owner maps the whole segment, and `lane_offset` stays inside it.
        unsafe { &*self.head.memory.as_ptr().add(lane_offset(index)).cast() }
    }
}

#[inline]
fn lane_offset(index: usize) -> usize {
    HEAD_BYTES + index % MAX_LANES * size_of::<lane::Lane>()
}
