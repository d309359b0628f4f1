//! The shared queue: packets to one receiver from all the senders that hold no lane.
//!
//! A sender claims one cell by writing its id in the cell's owner word, fills the cell, and pushes
//! it on a stack. The receiver takes the whole stack at once and reads it from the bottom, so each
//! sender's packets keep their order. No step waits for another process: a sender that stops at
//! any point keeps just its one cell, and the owner word says whose cell that is.
//!
//! The word that holds the top of the stack also has a *notification* bit for each lane, so an idle
//! receiver watches one cache line for all the senders that it does not poll.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::atomic::AtomicU32;
use super::bulk::MAX_PAYLOAD_BYTES;
use super::lease::LANES;
use super::segment::{CachePadded, QueueMapping};
use crate::{Full, HEADER_BYTES, Header, PeerId};

/// A cell begins with a word for its payload's length and the cell below it, and then the header.
const PAYLOAD_OFFSET: usize = size_of::<AtomicU32>() + HEADER_BYTES;

/// Cells of one size.
struct SizeClass {
    cells: usize,
    payload_bytes: usize,
}

/// Each size makes a cell a whole number of cache lines.
const CLASSES: [SizeClass; 4] = [
    SizeClass { cells: 512, payload_bytes: 32 },
    SizeClass { cells: 64, payload_bytes: 512 + 32 },
    SizeClass { cells: 32, payload_bytes: (4 << 10) + 32 },
    SizeClass { cells: 8, payload_bytes: MAX_PAYLOAD_BYTES + 32 },
];

const CELLS: usize = first_of_class(CLASSES.len()).0;

/// The size of all cells together.
pub const CELLS_BYTES: usize = first_of_class(CLASSES.len()).1;

/// The low half of the head, and of a cell's first word, is a cell's index plus one, or 0 for none.
const LINK_BITS: u32 = 16;
const LINK_MASK: u32 = (1 << LINK_BITS) - 1;
const _: () = assert!(LANES <= 16 && MAX_PAYLOAD_BYTES < 1 << 16);

/// The index and the offset of the first cell of a class.
const fn first_of_class(class: usize) -> (usize, usize) {
    if class == 0 {
        return (0, 0);
    }
    let (index, offset) = first_of_class(class - 1);
    let SizeClass { cells, payload_bytes } = CLASSES[class - 1];
    (index + cells, offset + cells * (PAYLOAD_OFFSET + payload_bytes))
}

/// The queue's part of the control block.
#[repr(C)]
pub struct Shared {
    /// The top of the stack, and in the high half the notifications.
    head: CachePadded<AtomicU32>,
    /// For each cell, 0 if it is free, and else its sender's id plus one.
    owners: CachePadded<[AtomicU32; CELLS]>,
}

impl Shared {
    /// Whether there are cells or notifications to [`take`].
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        self.head.load(Relaxed) != 0
    }

    /// The same, for a receiver that has just said that it sleeps.
    pub fn is_pending_before_sleep(&self) -> bool {
        self.head.load(SeqCst) != 0
    }

    /// Asks the receiver to poll `lane`.
    pub fn notify(&self, lane: usize) {
        self.head.fetch_or(1 << LINK_BITS << lane, SeqCst);
    }

    /// Forgets a notification, which must not be taken for one from the lane's next holder.
    pub fn cancel_notification(&self, lane: usize) {
        self.head.fetch_and(!(1 << LINK_BITS << lane), Relaxed);
    }
}

/// One cell, by its index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell(u16);

impl Cell {
    /// Claims the first free cell that holds `len` bytes, so that light traffic touches few pages.
    ///
    /// A sender gets about half of the cells that others have left, so it cannot shut them out while the
    /// receiver computes. The few cells of the last class are kept for payloads that fit no other.
    pub fn claim(mapping: &QueueMapping, sender: PeerId, len: usize) -> Result<Self, Full> {
        assert!(len <= MAX_PAYLOAD_BYTES);
        let class = CLASSES.iter().take_while(|class| class.payload_bytes < len).count();
        let first = first_of_class(class).0;
        let end = first_of_class((class + 1).max(CLASSES.len() - 1)).0;
        let (owners, mut held) = (&mapping.control().queue.owners, 0);
        for index in first..end {
            if held >= end - index {
                break;
            }
            let owner = owners[index].load(Relaxed);
            if owner == 0 && owners[index].compare_exchange(0, sender + 1, Acquire, Relaxed).is_ok()
            {
                return Ok(Self(index as u16));
            }
            held += usize::from(owner == sender + 1);
        }
        Err(Full)
    }

    /// The cell's first word, its header, and as much of `len` bytes of payload as it holds.
    fn parts(self, mapping: &QueueMapping, len: usize) -> (&AtomicU32, *mut Header, *mut [u8]) {
        let (mut index, mut start) = (usize::from(self.0), mapping.cells());
        for SizeClass { cells, payload_bytes } in CLASSES {
            start = start.wrapping_add(index.min(cells) * (PAYLOAD_OFFSET + payload_bytes));
            if index < cells {
                let payload = start.wrapping_add(PAYLOAD_OFFSET);
                let payload = ptr::slice_from_raw_parts_mut(payload, len.min(payload_bytes));
                // SAFETY: the cell lies in the mapping, and begins on a cache line.
                let word = unsafe { &*start.cast() };
                return (word, start.wrapping_add(size_of::<AtomicU32>()).cast(), payload);
            }
            index -= cells;
        }
        panic!("a peer has damaged this process's shared memory")
    }

    /// The room for `len` bytes of payload, which is the claimer's alone until [`push`](Self::push).
    pub fn payload(self, mapping: &QueueMapping, len: usize) -> *mut [u8] {
        self.parts(mapping, len).2
    }

    /// Hands a claimed and filled cell to the receiver.
    pub fn push(self, mapping: &QueueMapping, header: &Header, len: usize) {
        let (word, to_header, _) = self.parts(mapping, len);
        // SAFETY: the cell is claimed, and not yet on the stack.
        unsafe { *to_header = *header };
        _ = mapping.control().queue.head.fetch_update(SeqCst, Relaxed, |head| {
            word.store((len as u32) << LINK_BITS | head & LINK_MASK, Relaxed);
            Some(head & !LINK_MASK | u32::from(self.0 + 1))
        });
    }

    /// Passes the packet in a cell that was taken to `deliver`, frees the cell, and returns its sender.
    pub fn consume(
        self,
        mapping: &QueueMapping,
        deliver: impl FnOnce(PeerId, &Header, &[u8]),
    ) -> PeerId {
        let len = self.parts(mapping, 0).0.load(Relaxed) >> LINK_BITS;
        let (_, header, payload) = self.parts(mapping, len as usize);
        let owner = &mapping.control().queue.owners[usize::from(self.0)];
        let sender = owner.load(Relaxed).wrapping_sub(1);
        // SAFETY: the sender filled the cell before it pushed it, and nobody claims it until it is free.
        unsafe { deliver(sender, &*header, &*payload) };
        owner.store(0, Release);
        sender
    }
}

/// The cells of the stack whose top is in `head`, newest first.
fn stack(mapping: &QueueMapping, head: u32) -> impl Iterator<Item = Cell> {
    let linked = |word: u32| (word & LINK_MASK).checked_sub(1).map(|index| Cell(index as u16));
    let below = move |cell: &Cell| linked(cell.parts(mapping, 0).0.load(Relaxed));
    std::iter::successors(linked(head), below).take(CELLS)
}

/// Moves the stack to `cells`, with the oldest cell last. Returns the lanes that have notified.
pub fn take(mapping: &QueueMapping, cells: &mut Vec<Cell>) -> impl Iterator<Item = usize> + use<> {
    let head = mapping.control().queue.head.swap(0, SeqCst);
    cells.extend(stack(mapping, head));
    let mut lanes = head >> LINK_BITS;
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// Frees any cell that `sender`, which has ended, claimed and never pushed.
pub fn free_unpushed_cells(mapping: &QueueMapping, sender: PeerId) {
    let queue = &mapping.control().queue;
    let head = queue.head.load(Acquire);
    for (index, owner) in (0..).zip(queue.owners.iter()) {
        if owner.load(Relaxed) == sender + 1 && stack(mapping, head).all(|it| it != Cell(index)) {
            owner.store(0, Release);
        }
    }
}
