//! A lane: a private queue of packets from one sender to one receiver.
//!
//! A record starts on a cache line with a stamp, the header and the first 32 bytes of payload, so
//! a short message costs one line's trip. The receiver finds a record by its stamp alone, and writes
//! to the lines only to clear them for a new holder. A stamp holds the payload's length and a mark
//! that flips with each lap.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::AtomicU32;
use super::segment::CachePadded;
use crate::{Full, HEADER_BYTES, Header, prefetch};

const LINE_BYTES: usize = 64;
const LINES: u32 = 256;
/// A quarter of the lane for the payload, and a line for the header.
const MAX_RECORD_LINES: usize = LINES as usize / 4 + 1;
const PAYLOAD_OFFSET: usize = size_of::<AtomicU32>() + HEADER_BYTES;
const MARK_BITS: u32 = 2;
/// In a stream, the sender fetches this far ahead, so that several lines travel at once.
const PREFETCH_LINES: u32 = 4;

/// The payload that shares a line with its stamp.
pub const FIRST_LINE_BYTES: usize = LINE_BYTES - PAYLOAD_OFFSET;

/// Up to this, a payload is always better in its record than in the bulk ring.
pub const SMALL_BYTES: usize = 8 * LINE_BYTES - PAYLOAD_OFFSET;

const MAX_PAYLOAD_BYTES: usize = MAX_RECORD_LINES * LINE_BYTES - PAYLOAD_OFFSET;

/// A *descriptor* stands for a payload in the bulk ring, and holds its offset there.
pub const DESCRIPTOR_BYTES: usize = size_of::<u32>();

/// Is added to the length in a descriptor's stamp, which makes it longer than any other record's.
const IN_BULK: usize = MAX_PAYLOAD_BYTES + 1;

#[repr(C, align(64))]
struct CacheLine {
    stamp: AtomicU32,
    rest: UnsafeCell<[u8; LINE_BYTES - size_of::<AtomicU32>()]>,
}

/// The shared part. All zeros is an empty lane.
#[repr(C)]
pub struct Lane {
    /// A record never wraps: it runs on into the spare lines at the end.
    lines: [CacheLine; LINES as usize + MAX_RECORD_LINES],
    /// How many lines the receiver has finished with.
    consumed: CachePadded<AtomicU32>,
    /// Nonzero while the receiver promises to poll this lane. Otherwise the sender must notify.
    pub is_polled: CachePadded<AtomicU32>,
}

impl Lane {
    /// Makes it an empty lane again, once it has been returned.
    pub fn clear(&self) {
        // Each line begins with a stamp, and the rest is read only behind one.
        let words =
            self.lines.iter().map(|line| &line.stamp).chain([&*self.consumed, &*self.is_polled]);
        words.for_each(|word| word.store(0, Relaxed));
    }

    #[inline]
    fn stamp(&self, position: u32) -> &AtomicU32 {
        &self.lines[slot(position)].stamp
    }

    /// The header and the `len` bytes of payload of the record at `position`.
    #[inline]
    fn record(&self, position: u32, len: usize) -> (*mut Header, *mut [u8]) {
        let start = self.lines.as_ptr().wrapping_add(slot(position)).cast::<u8>().cast_mut();
        let payload = std::ptr::slice_from_raw_parts_mut(start.wrapping_add(PAYLOAD_OFFSET), len);
        (start.wrapping_add(size_of::<AtomicU32>()).cast(), payload)
    }
}

#[inline]
fn slot(position: u32) -> usize {
    (position % LINES) as usize
}

/// Never zero, and different on neighbouring laps.
#[inline]
fn mark(position: u32) -> u32 {
    1 + (position / LINES) % 2
}

#[inline]
fn lines_for(len: usize) -> u32 {
    // `div_ceil` takes five instructions more.
    ((PAYLOAD_OFFSET - 1 + len) / LINE_BYTES + 1) as u32
}

/// The sender's end.
pub struct Writer {
    position: u32,
    /// The lines known to be free.
    room: u32,
    /// The lines whose first word is not the last lap's stamp, and so might pass for a new one.
    stale: [bool; LINES as usize],
}

impl Writer {
    pub fn new() -> Self {
        Self { position: 0, room: LINES, stale: [false; LINES as usize] }
    }

    /// Whether a record with `len` bytes of payload fits.
    #[inline]
    pub fn has_room(&mut self, lane: &Lane, len: usize) -> bool {
        // The line after the record must be free too, since its stamp may need clearing.
        self.has_more_room_than(lane, lines_for(len))
    }

    /// Whether such a record may be made, and would leave a quarter of the lane to short ones.
    pub fn can_spare(&mut self, lane: &Lane, len: usize) -> bool {
        len <= MAX_PAYLOAD_BYTES && self.has_more_room_than(lane, lines_for(len) + LINES / 4)
    }

    #[inline]
    fn has_more_room_than(&mut self, lane: &Lane, lines: u32) -> bool {
        if self.room > lines {
            return true;
        }
        std::hint::cold_path();
        self.room = lane.consumed.load(Acquire).wrapping_add(LINES).wrapping_sub(self.position);
        self.room > lines
    }

    /// The address at which the next record will begin.
    #[inline(always)]
    pub fn next_line(&self, lane: &Lane) -> usize {
        std::ptr::from_ref(lane.stamp(self.position)).addr()
    }

    /// Fetches a line that will soon be written, and the next one again, which a quick receiver takes back.
    #[inline]
    pub fn prefetch(&self, lane: &Lane) {
        if self.room > PREFETCH_LINES {
            prefetch::for_writing(lane.stamp(self.position.wrapping_add(1)));
            prefetch::for_writing(lane.stamp(self.position.wrapping_add(PREFETCH_LINES)));
        }
    }

    /// Appends a record with `len` bytes of payload, which `fill` writes.
    #[inline(always)]
    pub fn push(
        &mut self,
        lane: &Lane,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        self.push_record(lane, header, len, len, fill)
    }

    /// Appends the descriptor of a payload of `len` bytes, which lies at `offset` in the bulk ring.
    #[inline(always)]
    pub fn push_descriptor(
        &mut self,
        lane: &Lane,
        header: &Header,
        len: usize,
        offset: u32,
    ) -> Result<(), Full> {
        let fill = |to: &mut [u8]| to.copy_from_slice(&offset.to_ne_bytes());
        self.push_record(lane, header, IN_BULK + len, DESCRIPTOR_BYTES, fill)
    }

    #[inline(always)]
    fn push_record(
        &mut self,
        lane: &Lane,
        header: &Header,
        stamped_len: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        assert!(len <= MAX_PAYLOAD_BYTES);
        // With a constant, the commonest record needs none of the loops.
        match lines_for(len) {
            1 => self.push_lines(1, lane, header, (stamped_len, len), fill),
            lines => self.push_lines(lines, lane, header, (stamped_len, len), fill),
        }
    }

    #[inline(always)]
    fn push_lines(
        &mut self,
        lines: u32,
        lane: &Lane,
        header: &Header,
        (stamped_len, len): (usize, usize),
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        if !self.has_more_room_than(lane, lines) {
            return Err(Full);
        }
        let start = self.position;
        self.position = start.wrapping_add(lines);
        self.room -= lines;
        self.stale[slot(start)] = false;
        for line in 1..lines {
            self.stale[slot(start.wrapping_add(line))] = true;
        }
        if self.stale[slot(self.position)] {
            lane.stamp(self.position).store(0, Relaxed);
        }
        let (to_header, to_payload) = lane.record(start, len);
        // SAFETY: the record lies within the lane, in lines that the receiver has finished with
        // and will not read until the stamp is stored.
        unsafe {
            fill(&mut *to_payload);
            *to_header = *header;
        }
        lane.stamp(start).store((stamped_len as u32) << MARK_BITS | mark(start), Release);
        if lines > 1 && self.room > lines {
            // The next record is likely to be as long. The receiver looks only at its first line.
            (1..=lines).for_each(|ahead| {
                prefetch::for_writing(lane.stamp(self.position.wrapping_add(ahead)))
            });
        }
        Ok(())
    }
}

/// What follows a header in a lane.
pub enum Payload<'a> {
    Inline(&'a [u8]),
    InBulk { offset: u32, len: usize },
}

/// The receiver's end.
#[derive(Default)]
pub struct Reader {
    position: u32,
}

impl Reader {
    /// Whether there is a record to take.
    pub fn has_record(&self, lane: &Lane) -> bool {
        self.peek(lane).is_some()
    }

    /// The length in the next record's stamp, if there is one.
    #[inline]
    fn peek(&self, lane: &Lane) -> Option<usize> {
        let stamp = lane.stamp(self.position).load(Acquire);
        (stamp % (1 << MARK_BITS) == mark(self.position)).then_some((stamp >> MARK_BITS) as usize)
    }

    /// Passes the next record to `take`. Returns whether there was one.
    #[inline(always)]
    pub fn pop(&mut self, lane: &Lane, take: impl FnOnce(&Header, Payload<'_>)) -> bool {
        let Some(len) = self.peek(lane) else { return false };
        let is_inline = len < IN_BULK;
        let (header, bytes) =
            lane.record(self.position, if is_inline { len } else { DESCRIPTOR_BYTES });
        // SAFETY: the record lies within the lane. Its stamp says that it is whole, and the sender
        // leaves it alone until `consumed` passes it.
        let (header, bytes) = unsafe { (&*header, &*bytes) };
        let payload = if is_inline {
            Payload::Inline(bytes)
        } else {
            let offset = u32::from_ne_bytes(bytes.try_into().expect("a descriptor's length"));
            Payload::InBulk { offset, len: len - IN_BULK }
        };
        take(header, payload);
        self.position = self.position.wrapping_add(lines_for(bytes.len()));
        lane.consumed.store(self.position, Release);
        true
    }

    /// Changes whenever a record is taken.
    pub fn position(&self) -> u32 {
        self.position
    }
}
