//! The layout of the shared memory in which one process receives, and its mappings.
//!
//! ```text
//! | control | cells of the shared queue | lanes | bulk ring |
//! ```
//!
//! A segment is a memory file with no name: it takes no room in `/dev/shm`, and it ends with the
//! last process that maps it. Its size does not depend on the number of senders, and its pages cost
//! memory only once touched.
//!
//! Every sender maps the control block and the cells. Those mappings are small and lie side by
//! side, so several peers share each page table. Only a lane's holder maps the whole segment.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use rustix::fs::{MemfdFlags, Mode, memfd_create};

use super::atomic::{AtomicU32, AtomicU64};
use super::lane::Lane;
use super::lease::{LANES, Leases};
use super::{bulk, queue};
use crate::limits;

const CELLS_OFFSET: usize = size_of::<Control>();
const LANES_OFFSET: usize = (CELLS_OFFSET + queue::CELLS_BYTES).next_multiple_of(4 << 10);
/// Aligned to every page size that Linux uses.
const RING_OFFSET: usize = (LANES_OFFSET + LANES * size_of::<Lane>()).next_multiple_of(64 << 10);
const SEGMENT_BYTES: usize = RING_OFFSET + bulk::RING_SPAN_BYTES;

/// Under `ulimit -v`, the mappings for lanes take at most one part in so many.
const ADDRESS_SPACE_SHARE: u64 = 64;

/// How many lanes a process may hold under an address-space `limit`. Lanes only add speed, so their
/// mappings must leave room for the shared queues and for the program.
pub fn lanes_within(limit: u64) -> usize {
    (limit / ADDRESS_SPACE_SHARE / SEGMENT_BYTES as u64) as usize
}

/// A file of zeros that lies in memory, and that only this user can open.
pub fn memory_file(name: &str, bytes: usize) -> io::Result<File> {
    limits::check_file_size(bytes as u64)?;
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    file.set_len(bytes as u64)?;
    Ok(file)
}

/// Keeps a value off its neighbours' cache lines, which CPUs fetch in pairs.
#[repr(C, align(128))]
pub struct CachePadded<T>(T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The start of a segment. The owner sets the first two fields once, and the rest start as zeros.
#[repr(C)]
pub struct Control {
    /// Proves to a sender that it opened the right file.
    pub secret: AtomicU64,
    /// Nonzero if a sender may take a free lane as it connects, with no offer.
    pub has_lanes_for_all: AtomicU32,
    /// Not 0 if the host's ranks take turns on its CPUs.
    pub is_oversubscribed: AtomicU32,
    /// The number of the owner's last sleep, or 0 once a sender has rung for it. While it is not 0,
    /// a sender that changes the queue's head must also ring the doorbell.
    pub sleeping: CachePadded<AtomicU32>,
    pub leases: CachePadded<Leases>,
    pub queue: queue::Shared,
    pub blocks: bulk::Blocks,
}

/// A mapping of a segment that covers at least the control block and the cells.
pub struct QueueMapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and atomics order every access to it.
unsafe impl Send for QueueMapping {}

impl QueueMapping {
    /// Maps that part of a peer's segment.
    pub fn map(file: &File) -> io::Result<Self> {
        Self::map_bytes(file, LANES_OFFSET).map(Self::hidden_from_children)
    }

    fn map_bytes(file: &File, len: usize) -> io::Result<Self> {
        if file.metadata()?.len() != SEGMENT_BYTES as u64 {
            return Err(io::Error::other("it is not the shared memory of this version of weft"));
        }
        let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks an address that is not in use.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, descriptor, 0) };
        Self::adopt(start, len)
    }

    /// Keeps the mapping from a forked child, in which it would hold this process's liveness lock.
    fn hidden_from_children(self) -> Self {
        // SAFETY: a forked child is no part of the job, and neither uses nor drops its transport.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, libc::MADV_DONTFORK) };
        self
    }

    /// Takes over the result of `mmap` or `mremap`.
    fn adopt(start: *mut libc::c_void, len: usize) -> io::Result<Self> {
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        start.map(|start| Self { start, len }).ok_or_else(io::Error::last_os_error)
    }

    /// Maps the whole of the same segment elsewhere, with no descriptor. Valgrind and some
    /// sandboxes refuse this.
    pub fn map_whole(&self) -> io::Result<Segment> {
        let source = self.start.as_ptr().cast();
        // SAFETY: with an old length of zero, `mremap` leaves the old mapping as it is.
        let start = unsafe { libc::mremap(source, 0, SEGMENT_BYTES, libc::MREMAP_MAYMOVE) };
        Self::adopt(start, SEGMENT_BYTES).map(Self::hidden_from_children).map(Segment)
    }

    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and longer than `Control`, which is all atomics.
        unsafe { self.start.cast().as_ref() }
    }

    /// The first byte of the first cell.
    pub fn cells(&self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(CELLS_OFFSET)
    }
}

impl Drop for QueueMapping {
    fn drop(&mut self) {
        // SAFETY: the fields describe one mapping, which nothing else owns.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// A mapping of a whole segment.
pub struct Segment(QueueMapping);

impl Deref for Segment {
    type Target = QueueMapping;

    #[inline]
    fn deref(&self) -> &QueueMapping {
        &self.0
    }
}

impl Segment {
    /// Makes this process's segment, and touches none of its pages.
    pub fn create() -> io::Result<(Self, File)> {
        let file = memory_file("weft", SEGMENT_BYTES)?;
        Ok((Self(QueueMapping::map_bytes(&file, SEGMENT_BYTES)?), file))
    }

    /// Maps a peer's segment.
    pub fn map(file: &File) -> io::Result<Self> {
        QueueMapping::map_bytes(file, SEGMENT_BYTES)
            .map(QueueMapping::hidden_from_children)
            .map(Self)
    }

    /// All the segment's bytes.
    pub fn memory(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start.as_ptr(), SEGMENT_BYTES)
    }

    /// # Safety
    /// The result is not used after this mapping is dropped.
    pub unsafe fn lane(&self, index: usize) -> LanePointer {
        assert!(index < LANES);
        // SAFETY: the lane lies inside the mapping.
        LanePointer(unsafe { self.start.add(LANES_OFFSET).cast().add(index) })
    }

    /// The bulk ring's first byte.
    #[inline]
    pub fn ring(&self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(RING_OFFSET)
    }

    /// Maps the first `len` bytes of the bulk ring into this process, in one call.
    #[cold]
    pub fn prefault_ring(&self, len: usize) {
        self.prefault(RING_OFFSET, len);
    }

    /// The same for all that lies before the ring.
    pub fn prefault_cells_and_lanes(&self) {
        self.prefault(0, RING_OFFSET);
    }

    /// A kernel before 5.14 refuses this, and faults the pages in one by one.
    fn prefault(&self, offset: usize, len: usize) {
        let start = self.start.as_ptr().wrapping_add(offset).cast();
        // SAFETY: this advice changes no byte.
        unsafe { libc::madvise(start, len, libc::MADV_POPULATE_WRITE) };
    }
}

/// A lane of a [`Segment`]. To keep its address saves each send and each poll some arithmetic.
pub struct LanePointer(NonNull<Lane>);

// SAFETY: as for the mapping that it points into.
unsafe impl Send for LanePointer {}

impl Deref for LanePointer {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: the caller of `Segment::lane` keeps the mapping, and a lane is atomics and cells.
        unsafe { self.0.as_ref() }
    }
}
