//! The bulk ring, which holds the long payloads of one receiver's lanes.
//!
//! The ring is cut into blocks that are claimed and released singly, so a sender that stops holds
//! up no other. A sender packs payloads into its block, and says in its lane where each one is. The
//! receiver releases the block when that lane names another.
//!
//! Senders claim blocks in the ring's order, and so avoid the block that was released last. The
//! receiver's core still holds that block's lines, and writing them is several times slower than
//! writing lines that have moved on to the shared cache. Ranks that take turns on the CPUs claim the first free block
//! instead, since all their rings together would outgrow that cache.

use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::AtomicU64;
use super::lease::LANES;
use super::segment::{CachePadded, Segment};
use crate::{Full, cache, prefetch};

/// A stopped sender keeps at most two blocks, so the last sender that runs still has two.
const BLOCKS: usize = 2 * LANES;
const BLOCK_BYTES: usize = 64 << 10;
pub const RING_BYTES: usize = BLOCKS * BLOCK_BYTES;
/// See [`address`].
const GAPS_BYTES: usize = 4 << 10;
pub const RING_SPAN_BYTES: usize = RING_BYTES + GAPS_BYTES;

/// The longest payload.
pub const MAX_PAYLOAD_BYTES: usize = 32 << 10;

const CACHE_LINE_BYTES: usize = 64;
/// Half of the smallest cache that a core has to itself.
const MAX_PREFETCH_BYTES: usize = 128 << 10;
/// About as many as a core can have on their way, so that a packet that comes meanwhile is hardly held up.
const LINES_PER_PREFETCH: usize = 16;
/// A process that has come to this many blocks is likely to use the rest, and maps the whole lap
/// at once. A fault for each page would slow its first lap.
const PREFAULT_AT_BLOCK: u64 = 3;

/// How much of the ring a sender goes round while it finds free blocks there: within limits, twice
/// a core's own cache. More would only push the program's data out of the shared cache.
#[inline]
fn lap_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let is_small = cache::bytes(2).is_some_and(|own| 2 * own <= RING_BYTES / 2);
        if is_small { RING_BYTES / 2 } else { RING_BYTES }
    });
    *BYTES
}

/// Whether to call [`Writer::prefetch`]. AMD's `memcpy` stores whole lines without fetching them,
/// and was measured to be slower on lines that are already there.
#[inline]
pub fn prefetch_pays() -> bool {
    static PAYS: LazyLock<bool> = LazyLock::new(|| {
        std::cfg_select! {
            target_arch = "x86_64" => { std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() != *b"Auth" }
            _ => { true }
        }
    });
    *PAYS
}

/// The ring's part of the control block. A block is free if it has been released as often as claimed.
///
/// Senders write one array and the receiver the other, so a lone sender's claim costs no cache miss.
#[repr(C)]
pub struct Blocks {
    /// How often each block has been claimed, times [`LANES`], plus the lane of the last claim.
    claims: CachePadded<[AtomicU64; BLOCKS]>,
    /// How often each block has been released.
    releases: CachePadded<[AtomicU64; BLOCKS]>,
}

impl Blocks {
    /// The lane that has claimed `block`, unless the block is free.
    fn holder(&self, block: usize) -> Option<usize> {
        let claim = self.claims[block].load(Relaxed);
        let is_free = claim / LANES as u64 == self.releases[block].load(Relaxed);
        (!is_free).then_some(claim as usize % LANES)
    }

    fn release(&self, block: usize) {
        self.releases[block].store(self.releases[block].load(Relaxed) + 1, Release);
    }

    /// Releases the blocks of a lane that has been returned and read to its end.
    pub fn release_all_of(&self, lane: usize) {
        for block in (0..BLOCKS).filter(|&block| self.holder(block) == Some(lane)) {
            self.release(block);
        }
    }
}

fn goes_round(segment: &Segment) -> bool {
    segment.control().is_oversubscribed.load(Relaxed) == 0
}

#[inline]
fn block_at(offset: usize) -> usize {
    offset / BLOCK_BYTES % BLOCKS
}

/// Where `offset` lies. Small gaps make each block begin at a different place near the middle of a
/// page. On AMD's CPUs a copy is five times slower if its destination lies a few bytes further into
/// a page than its source, and programs' buffers often begin a few bytes into a page.
#[inline]
fn address(segment: &Segment, offset: usize) -> *mut u8 {
    let gaps = (1 << 10) + block_at(offset) * CACHE_LINE_BYTES;
    segment.ring().wrapping_add(offset % RING_BYTES + gaps)
}

/// The `len` bytes at `offset` in the ring. They lie within the ring whatever the two numbers are.
#[inline]
pub fn payload(segment: &Segment, offset: u32, len: usize) -> *mut [u8] {
    let len = len.min(MAX_PAYLOAD_BYTES);
    ptr::slice_from_raw_parts_mut(address(segment, (offset as usize).min(RING_BYTES - len)), len)
}

/// A lane holder's end of a peer's ring.
#[derive(Default)]
pub struct Writer {
    /// The unused part of the current block, as offsets in the ring.
    room: Range<usize>,
    /// [`Blocks::releases`] when it was last read, which costs cache misses.
    known_releases: [u64; BLOCKS],
    blocks_claimed: u64,
    /// How much has been sent since the last idle poll.
    burst_bytes: usize,
    /// The offsets that the next such burst is likely to take, and that are not yet prefetched.
    unfetched: Range<usize>,
}

impl Writer {
    /// Takes room for `len` bytes, and returns its offset. The caller must send that offset in `lane`.
    #[inline]
    pub fn reserve(&mut self, segment: &Segment, lane: usize, len: usize) -> Result<u32, Full> {
        assert!(len <= MAX_PAYLOAD_BYTES);
        let len = len.next_multiple_of(CACHE_LINE_BYTES);
        if self.room.len() < len {
            self.claim_block(segment, lane)?;
        }
        let offset = self.room.start;
        self.room.start += len;
        self.burst_bytes = (self.burst_bytes + len).min(MAX_PREFETCH_BYTES);
        let next = if self.room.len() < len { self.room.end } else { self.room.start };
        self.unfetched = next..next + self.burst_bytes;
        Ok(offset as u32)
    }

    /// Claims the first free block after the current one.
    fn claim_block(&mut self, segment: &Segment, lane: usize) -> Result<(), Full> {
        let (blocks, goes_round) = (&segment.control().blocks, goes_round(segment));
        let next = if goes_round { block_at(self.room.end % lap_bytes()) } else { 0 };
        let try_claim = |block: usize, releases: u64| {
            let claim = blocks.claims[block].load(Relaxed);
            let ours = (releases + 1) * LANES as u64 + lane as u64;
            claim / LANES as u64 == releases
                && blocks.claims[block].compare_exchange(claim, ours, Relaxed, Relaxed).is_ok()
        };
        let block = if try_claim(next, self.known_releases[next]) {
            next
        } else {
            self.known_releases = std::array::from_fn(|block| blocks.releases[block].load(Acquire));
            let mut in_turn = (next..next + BLOCKS).map(|block| block % BLOCKS);
            in_turn.find(|&block| try_claim(block, self.known_releases[block])).ok_or(Full)?
        };
        self.room = block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES;
        self.blocks_claimed += 1;
        if self.blocks_claimed == PREFAULT_AT_BLOCK && goes_round {
            segment.prefault_ring(lap_bytes() + GAPS_BYTES);
        }
        Ok(())
    }

    /// For an idle poll: fetches a few of the lines that will be written next, which is most of the
    /// cost of writing them. Returns whether there are more.
    pub fn prefetch(&mut self, segment: &Segment) -> bool {
        self.burst_bytes = 0;
        for _ in 0..LINES_PER_PREFETCH {
            if self.unfetched.start == lap_bytes() {
                self.unfetched = 0..self.unfetched.len();
            }
            let next = self.unfetched.start;
            let is_taken = || segment.control().blocks.holder(block_at(next)).is_some();
            let begins_a_block = next.is_multiple_of(BLOCK_BYTES);
            if self.unfetched.is_empty() || (begins_a_block && is_taken()) {
                return false;
            }
            prefetch::for_writing(address(segment, next));
            self.unfetched.start += CACHE_LINE_BYTES;
        }
        true
    }
}

/// The receiver's record of one lane's use of the ring.
#[derive(Default)]
pub struct Reader {
    /// The block of the lane's last payload.
    block: Option<usize>,
    blocks_read: u64,
}

impl Reader {
    /// Returns the lane's next payload, which stays as it is until the next call.
    #[inline(never)]
    pub fn advance(&mut self, segment: &Segment, offset: u32, len: usize) -> *const [u8] {
        let block = block_at(offset as usize);
        if self.block != Some(block) {
            if let Some(finished) = self.block.replace(block) {
                segment.control().blocks.release(finished);
            }
            self.blocks_read += 1;
            if self.blocks_read == PREFAULT_AT_BLOCK && goes_round(segment) {
                segment.prefault_ring(lap_bytes() + GAPS_BYTES);
            }
        }
        payload(segment, offset, len)
    }
}
