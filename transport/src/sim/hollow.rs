//! Memory whose bytes are never moved, so that a job with terabytes of buffers can be timed.
//!
//! It is one mapping, which all simulated ranks share. Long copies and reductions that touch it are charged and
//! skipped. Anything else that touches it finds valid memory with meaningless contents.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};

const BYTES: usize = 1 << 35;
/// The start of the mapping stands for the payloads of packets.
const PACKET_BYTES: usize = 1 << 26;
/// Shorter scratch space may hold what an algorithm has to know, such as counts, so it stays real.
const MIN_SCRATCH_BYTES: usize = 32 << 10;

/// The mapping's address. Until there is one, it is the top of the address space, which is the kernel's.
static START: AtomicUsize = AtomicUsize::new(BYTES.wrapping_neg());

static MAPPING: LazyLock<MmapRaw> = LazyLock::new(|| {
    let mapping = MmapOptions::new().len(BYTES).no_reserve_swap().map_anon();
    let mapping = MmapRaw::from(mapping.expect("there is address space for hollow memory"));
    START.store(mapping.as_ptr().addr(), Relaxed);
    mapping
});

thread_local! {
    /// Where the running rank's last allocation ended, or 0 if it has made none.
    pub(super) static USED: Cell<usize> = const { Cell::new(0) };
}

/// Whether `address` is in hollow memory.
#[inline(always)]
pub fn holds(address: *const u8) -> bool {
    address.addr().wrapping_sub(START.load(Relaxed)) < BYTES
}

/// Hollow memory for the running rank. It overlaps that of other ranks, but none of this rank's last 16 GiB.
pub fn allocate(bytes: usize) -> *mut u8 {
    assert!(bytes <= BYTES / 4, "a hollow buffer has at most 8 GiB");
    let start = Some(USED.get()).filter(|&used| used > 0 && used + bytes <= BYTES);
    let start = start.unwrap_or(PACKET_BYTES);
    USED.set(start + bytes.next_multiple_of(64));
    MAPPING.as_mut_ptr().wrapping_add(start)
}

/// Hollow scratch space, if it is long and the running rank has hollow buffers.
#[inline]
pub fn scratch(bytes: usize) -> Option<*mut u8> {
    (bytes >= MIN_SCRATCH_BYTES && USED.get() > 0).then(|| allocate(bytes))
}

/// The payload of a packet that was sent from hollow memory.
pub(super) fn payload(len: usize) -> &'static [u8] {
    assert!(len <= PACKET_BYTES);
    // SAFETY: the mapping is never dropped, and this part of it is not allocated, so nothing writes it.
    unsafe { std::slice::from_raw_parts(MAPPING.as_ptr(), len) }
}
