//! The ring that holds one receiver's long payloads, from all its senders.
//!
//! One ring for each receiver keeps a host's memory linear in its ranks. Within limits it is twice
//! the size of a core's own cache. Writing a line that the reader's core still holds is several times
//! slower than writing one that has moved on to the shared cache, but a ring that is larger still
//! only pushes the program's data out of the shared cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::{AtomicU32, AtomicU64};
use super::lane::Note;
use super::segment::{Apart, Head};
use crate::{Full, cache, prefetch};

pub const MIN_RING_BYTES: usize = 1 << 20;
pub const MAX_RING_BYTES: usize = 2 << 20;

/// The longest payload.
pub const MAX_PAYLOAD_BYTES: usize = 32 << 10;

const ALIGN_BYTES: usize = 64;
/// Half of the smallest cache that a core has to itself.
const MAX_FORECAST_BYTES: usize = 128 << 10;
/// About as many as a core can have on their way, so that a packet that comes meanwhile is hardly held up.
const LINES_PER_FETCH: usize = 16;
const WARM_AFTER_BYTES: usize = 32 << 10;

pub fn is_ring_size(bytes: usize) -> bool {
    bytes.is_power_of_two() && (MIN_RING_BYTES..=MAX_RING_BYTES).contains(&bytes)
}

/// The size for this process's own ring.
pub fn choose_ring_bytes() -> usize {
    let ideal = cache::bytes(2).map_or(MAX_RING_BYTES, |own| 2 * own);
    ideal.next_power_of_two().clamp(MIN_RING_BYTES, MAX_RING_BYTES)
}

/// Whether to [`Claimant::fetch_ahead`]. AMD's `memcpy` stores whole lines without fetching them, and was
/// measured to be slower on lines that are already there.
#[inline]
pub fn fetching_pays() -> bool {
    static PAYS: LazyLock<bool> = LazyLock::new(|| {
        std::cfg_select! {
            target_arch = "x86_64" => { std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() != *b"Auth" }
            _ => { true }
        }
    });
    *PAYS
}

/// Counts of bytes since the start. All but `claimed` wrap.
#[repr(C)]
pub struct Counters {
    claimed: Apart<AtomicU64>,
    released: Apart<AtomicU32>,
}

/// A stretch of the ring: a payload, after any padding that keeps it from wrapping.
#[derive(Clone, Copy)]
pub struct Claim {
    start: u32,
    end: u32,
}

impl Claim {
    fn starting_at(head: &Head, start: u32, len: usize) -> Self {
        let len = len.next_multiple_of(ALIGN_BYTES);
        let to_wrap = head.ring_bytes() - head.ring_offset(start);
        let padding = if len > to_wrap { to_wrap } else { 0 };
        Self { start, end: start.wrapping_add((padding + len) as u32) }
    }

    /// The claim's `len` bytes of payload. They lie within the ring whatever the claim holds.
    #[inline]
    pub fn payload(self, head: &Head, len: usize) -> *mut [u8] {
        let len = len.min(MAX_PAYLOAD_BYTES);
        let begins = self.end.wrapping_sub(len.next_multiple_of(ALIGN_BYTES) as u32);
        let offset = head.ring_offset(begins).min(head.ring_bytes() - len);
        std::ptr::slice_from_raw_parts_mut(head.bulk_ring().wrapping_add(offset), len)
    }

    pub fn to_note(self) -> Note {
        bytemuck::cast([self.start, self.end])
    }

    pub fn from_note(note: Note) -> Self {
        let [start, end] = bytemuck::cast(note);
        Self { start, end }
    }
}

/// A sender's end of a peer's ring.
#[derive(Default)]
pub struct Claimant {
    /// What the receiver had released when last asked. To ask costs a trip of its cache line.
    released: u32,
    /// The end of our latest claim.
    end: u64,
    /// How much we have claimed in a row, with no other sender and no idle moment between.
    run_bytes: usize,
    /// The part of the ring that the next such run is likely to take, and that is not yet fetched.
    forecast: Range<u32>,
    warmth: Warmth,
}

impl Claimant {
    /// Takes room for `len` bytes, and if it does, leaves `is_claiming` set.
    #[inline]
    pub fn claim(
        &mut self,
        head: &Head,
        len: usize,
        is_claiming: &AtomicU32,
    ) -> Result<Claim, Full> {
        let counters = &head.control().bulk;
        let mut start = counters.claimed.load(Relaxed);
        let (claim, end) = loop {
            let claim = Claim::starting_at(head, start as u32, len);
            let end = start + u64::from(claim.end.wrapping_sub(claim.start));
            // After another sender's claim, our last news may be any number of laps old.
            if start != self.end || !self.is_free_up_to(head, claim.end) {
                self.released = counters.released.load(Acquire);
            }
            if !self.is_free_up_to(head, claim.end) {
                is_claiming.store(0, Release);
                return Err(Full);
            }
            is_claiming.store(1, Release);
            match counters.claimed.compare_exchange_weak(start, end, Release, Relaxed) {
                Ok(_) => break (claim, end),
                Err(newer) => start = newer,
            }
        };
        let is_alone = std::mem::replace(&mut self.end, end) == start;
        self.run_bytes = if is_alone { (self.run_bytes + len).min(MAX_FORECAST_BYTES) } else { 0 };
        self.forecast =
            claim.end..claim.end.wrapping_add(self.run_bytes.next_multiple_of(ALIGN_BYTES) as u32);
        self.warmth.count(head, len);
        Ok(claim)
    }

    /// If a claim is stale, the receiver may be past it.
    fn is_free_up_to(&self, head: &Head, end: u32) -> bool {
        end.wrapping_sub(self.released).cast_signed() <= head.ring_bytes() as i32
    }

    /// For an idle moment: fetches a few of the lines that will be written next, which is most of the cost
    /// of writing them. Returns whether there are more.
    pub fn fetch_ahead(&mut self, head: &Head) -> bool {
        self.run_bytes = 0;
        for _ in 0..LINES_PER_FETCH {
            let next = self.forecast.start;
            let end = next.wrapping_add(ALIGN_BYTES as u32);
            if !self.is_free_up_to(head, end) {
                self.released = head.control().bulk.released.load(Acquire);
            }
            if next == self.forecast.end || !self.is_free_up_to(head, end) {
                return false;
            }
            prefetch::for_writing(head.bulk_ring().wrapping_add(head.ring_offset(next)));
            self.forecast.start = end;
        }
        head.control().bulk.claimed.load(Relaxed) == self.end
    }
}

/// Maps the whole ring into a process in one call, once it has used enough of the ring to be likely
/// to use the rest. A fault for each page would make its first lap ten times slower.
#[derive(Default)]
struct Warmth {
    used_bytes: usize,
}

impl Warmth {
    #[inline]
    fn count(&mut self, head: &Head, len: usize) {
        if self.used_bytes < WARM_AFTER_BYTES {
            self.used_bytes += len;
            if self.used_bytes >= WARM_AFTER_BYTES {
                head.populate_bulk_ring();
            }
        }
    }
}

/// The receiver's record of what it has read. Senders finish in any order, so claims do too.
#[derive(Default)]
pub struct Releaser {
    /// Counts without wrapping, so that `early` can be ordered.
    released: u64,
    /// The starts and ends of claims read ahead of an older one.
    early: BinaryHeap<Reverse<(u64, u64)>>,
    warmth: Warmth,
}

/// The end of the latest claim.
pub fn claimed(head: &Head) -> u32 {
    head.control().bulk.claimed.load(Acquire) as u32
}

impl Releaser {
    /// Releases what was [`claimed`] up to `end`, all of which has been read or never will be.
    pub fn release_all_before(&mut self, head: &Head, end: u32) {
        let claim = Claim { start: self.released as u32, end };
        let end = self.released + u64::from(end.wrapping_sub(claim.start));
        self.early.retain(|Reverse((start, _))| *start >= end);
        self.release(head, claim);
    }

    #[inline(never)]
    pub fn release(&mut self, head: &Head, claim: Claim) {
        let widen =
            |count: u32| self.released + u64::from(count.wrapping_sub(self.released as u32));
        let (start, end) = (widen(claim.start), widen(claim.end));
        self.warmth.count(head, (end - start) as usize);
        if start != self.released {
            return self.early.push(Reverse((start, end)));
        }
        self.released = end;
        while let Some(&Reverse((start, end))) = self.early.peek()
            && start == self.released
        {
            self.released = end;
            self.early.pop();
        }
        head.control().bulk.released.store(self.released as u32, Release);
    }
}
