//! The layout of the memory that a stream's ranks on one host share. Its size is linear in their number, and
//! only the pages that are used take memory.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use weft_core::{HostMemory, Tag, TypeHash};

const LINE_BYTES: usize = 64;
const PAGE_BYTES: usize = 4 << 10;
/// How many posts of one rank can wait for their readers.
pub const SLOTS: usize = 128;
/// This many slots of a rank are adjacent. Both a run of one rank's posts and one post of all ranks then lie in
/// few pages, which matters when ranks share a CPU and each finds its TLB empty.
const SLOTS_PER_TILE: usize = 8;
/// The room for a rank's long posts.
pub const RING_BYTES: usize = 1 << 20;
/// The longest post that lies in its slot.
pub const INLINE_BYTES: usize = 40;

/// Orders the steps of all calls: a call's serial number, above the number of the step.
pub type Stamp = u64;

#[repr(C, align(128))]
pub struct Padded<T>(pub T);

/// The words that any rank may write. None is written in the usual course of a call on dedicated CPUs.
#[repr(C)]
pub struct Common {
    /// How many ranks have mapped the segment.
    pub attached: Padded<AtomicU32>,
    /// How many ranks have a [`Sleeper`] that is set.
    pub sleepers: Padded<AtomicU32>,
    /// The last rank that has posted a result for all to take.
    pub finisher: Padded<AtomicU32>,
}

/// What a rank that no longer polls is waiting for.
#[repr(C)]
pub struct Sleeper {
    /// One more than the rank that is to wake it, above the tag to do that with. It is 0 if the rank is awake.
    pub waker: AtomicU64,
    /// The stamp that the waker has to reach.
    pub until: AtomicU64,
}

/// A post, in one cache line. The other fields hold once `stamp` is seen.
#[repr(C, align(64))]
pub struct Slot {
    pub stamp: AtomicU64,
    pub tag: AtomicI32,
    pub element: AtomicU32,
    /// The length of all the data that the post is a piece of, for the reader to compare with its own.
    pub total_bytes: AtomicU64,
    /// Short data, or else its offset in the writer's ring.
    pub payload: UnsafeCell<[u8; INLINE_BYTES]>,
}

impl Slot {
    /// Shows the other ranks the payload, as a piece of data that has this length and element type.
    #[inline(always)]
    pub fn publish(&self, stamp: Stamp, tag: Tag, (total_bytes, element): (usize, TypeHash)) {
        self.tag.store(tag, Relaxed);
        self.element.store(element.0, Relaxed);
        self.total_bytes.store(total_bytes as u64, Relaxed);
        self.stamp.store(stamp, Release);
    }

    #[inline(always)]
    pub fn has_post(&self, stamp: Stamp, tag: Tag) -> bool {
        self.stamp.load(Acquire) == stamp && self.tag.load(Relaxed) == tag
    }

    /// Whether the post is a piece of data that has this length and element type.
    #[inline(always)]
    pub fn agrees_with(&self, (total_bytes, element): (usize, TypeHash)) -> bool {
        self.total_bytes.load(Relaxed) == total_bytes as u64
            && TypeHash(self.element.load(Relaxed)).agrees_with(element)
    }
}

pub struct Segment {
    pub memory: HostMemory,
    ranks: usize,
    offsets: Offsets,
}

#[derive(Clone, Copy)]
struct Offsets {
    released: usize,
    slots: usize,
    rings: usize,
}

impl Offsets {
    fn new(ranks: usize) -> Self {
        let released = (size_of::<Common>() + ranks * size_of::<Sleeper>()).next_multiple_of(128);
        let slots = (released + ranks * LINE_BYTES).next_multiple_of(PAGE_BYTES);
        Self { released, slots, rings: slots + ranks * SLOTS * size_of::<Slot>() }
    }
}

impl Segment {
    /// How long the memory for this many ranks is.
    pub fn bytes(ranks: usize) -> usize {
        Offsets::new(ranks).rings + ranks * RING_BYTES
    }

    /// # Safety
    /// `memory` has [`bytes`](Self::bytes) bytes, and is used in no other way.
    pub unsafe fn new(memory: HostMemory, ranks: usize) -> Self {
        Self { memory, ranks, offsets: Offsets::new(ranks) }
    }

    #[inline(always)]
    pub fn common(&self) -> &Common {
        // SAFETY: the memory starts with it.
        unsafe { self.at(0) }
    }

    #[inline(always)]
    pub fn sleeper(&self, rank: usize) -> &Sleeper {
        // SAFETY: there is one for each rank.
        unsafe { self.at(size_of::<Common>() + self.checked(rank) * size_of::<Sleeper>()) }
    }

    /// `rank` reads no post whose stamp is below this.
    #[inline(always)]
    pub fn released(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: there is a line for each rank.
        unsafe { self.at(self.offsets.released + self.checked(rank) * LINE_BYTES) }
    }

    /// The slot of `rank` whose number is `index`, modulo [`SLOTS`].
    #[inline(always)]
    pub fn slot(&self, rank: usize, index: usize) -> &Slot {
        let (tile, within) = (index % SLOTS / SLOTS_PER_TILE, index % SLOTS_PER_TILE);
        let slot = (tile * self.ranks + self.checked(rank)) * SLOTS_PER_TILE + within;
        // SAFETY: there are `SLOTS` for each rank.
        unsafe { self.at(self.offsets.slots + slot * size_of::<Slot>()) }
    }

    /// Makes the pages of the unused slots of `rank`. Once all exist, the kernel maps many at each fault.
    pub fn touch_slots(&self, rank: usize) {
        let firsts = (0..SLOTS).step_by(SLOTS_PER_TILE);
        firsts.for_each(|index| self.slot(rank, index).stamp.store(0, Relaxed));
    }

    /// The first byte of the first rank's ring. The rings of the others follow.
    #[inline(always)]
    pub fn rings(&self) -> *mut u8 {
        self.memory.start().wrapping_add(self.offsets.rings)
    }

    #[inline(always)]
    fn checked(&self, rank: usize) -> usize {
        assert!(rank < self.ranks);
        rank
    }

    /// # Safety
    /// The layout has a `T` at `offset`. Zeros are a `T`, and all its fields allow shared writes.
    #[inline(always)]
    unsafe fn at<T>(&self, offset: usize) -> &T {
        // SAFETY: the caller vouches for the place, and the memory lasts as long as `self`.
        unsafe { &*self.memory.start().add(offset).cast() }
    }
}
