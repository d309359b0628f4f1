//! The origin's end of a stream.
//!
//! A *position* counts the bytes of the target that the stream's accesses have covered so far.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use smallvec::SmallVec;
use weft_core::datatype::Stripe;
use weft_core::{
    Advance, Buffer, Completion, Datatype, Engine, Error, Label, PeerId, Promise, Rank, Request,
};
use weft_transport::Payload;
use weft_transport::shm::CrossMemory;

use super::direct::{self, Stopped};
use super::record::{self, MOST_BYTES, WORD};
use super::{ABANDONED, Completed, IN_BACKGROUND, Scratch, Surroundings, abandoned};
use crate::Races;
use crate::control::ControlBlock;
use crate::update::{Change, TargetUpdate};

const PACKETS_IN_FLIGHT: usize = 16;
/// An operand of up to this size is copied, and its access then completes locally at once.
const MOST_COPIED_BYTES: usize = 1 << 10;
/// With this much unsent, a packet leaves without waiting for a poll.
const BYTES_FOR_A_PACKET: u64 = 4 << 10;
/// A longer operand ends its packet, and is copied there straight from its buffer.
const MOST_GATHERED_BYTES: usize = 2 << 10;

/// An origin waits for a reply about as long as its own copies would take: a system call, and a nanosecond for this
/// many bytes. An atomic access takes two such copies.
const PATIENCE_NS: u64 = 2_500;
const BYTES_PER_NS: u64 = 10;
/// After each miss in a row, an origin makes its accesses itself for so many times longer, up to the limit.
const BACKOFF_FACTOR: u64 = 4;
const LONGEST_BACKOFF_NS: u64 = 20_000_000;

/// What goes to the target.
pub enum Operand {
    Lent(Buffer),
    Copied(SmallVec<[u8; 32]>),
}

/// A put, get or accumulate that its origin has checked.
pub struct Access {
    pub update: TargetUpdate,
    pub races: Races,
    pub operand: Operand,
    pub fetched: Buffer,
    /// The offset in the window of the first element, or with no `gaps`, of the first byte.
    pub offset: isize,
    /// The target's datatype, if it has gaps.
    pub gaps: Option<Datatype>,
    pub bytes: usize,
}

/// A target on this host whose memory the origin can reach by itself.
pub struct Neighbor {
    pub process: CrossMemory,
    /// The address of the window in that process.
    pub start: usize,
    pub control: *const ControlBlock,
    pub claim: *const AtomicU32,
    pub claim_index: u32,
}

// SAFETY: the control block and the claim are atomics.
unsafe impl Send for Neighbor {}

pub struct Queue {
    rank: Rank,
    peer: PeerId,
    packet_bytes: usize,
    pub is_listed: bool,
    /// The accesses that are not complete, each with the position of its end.
    accesses: VecDeque<(u64, Access)>,
    /// The positions up to which the accesses are complete, have had their fetched bytes, have been sent, and exist.
    completed: u64,
    fetched: u64,
    sent: u64,
    end: u64,
    /// Where the last access ends that lends a buffer, and the last that has gaps in the target.
    lent_end: u64,
    gaps_end: u64,
    /// The serial number of the last packet.
    serial: u32,
    /// The serial number of each packet that awaits its reply, and where it ends.
    in_flight: VecDeque<(u32, u64)>,
    /// In the order of their positions.
    waiters: VecDeque<(u64, Promise)>,
    /// An error that no request has had yet.
    failure: Option<Error>,
    near: Option<Neighbor>,
    /// Whether `near` has copied all that it was asked to.
    is_near_usable: bool,
    /// Since when neither end has been seen to move.
    stalled_since_ns: Option<u64>,
    backoff_ns: u64,
    /// Until this time and up to this position, the origin makes the accesses itself.
    direct_until_ns: u64,
    direct_end: u64,
}

impl Operand {
    #[inline]
    pub fn new(buffer: Buffer) -> Self {
        if buffer.len() > MOST_COPIED_BYTES {
            return Self::Lent(buffer);
        }
        let mut copy = SmallVec::from_elem(0, buffer.len());
        buffer.read(0, &mut copy);
        Self::Copied(copy)
    }

    pub fn is_lent(&self) -> bool {
        matches!(self, Self::Lent(_))
    }

    /// # Safety
    /// The result is only read, and only while `self` stays where it is.
    #[inline]
    pub unsafe fn buffer(&self) -> Buffer {
        match self {
            Self::Lent(buffer) => buffer.clone(),
            // SAFETY: the caller makes the same promise.
            Self::Copied(copy) => unsafe { Buffer::from_raw(copy.as_ptr(), copy.len()) },
        }
    }
}

impl Access {
    /// Whether it uses a buffer of the program's.
    pub fn lends(&self) -> bool {
        self.update.fetches || self.operand.is_lent()
    }

    /// Appends to `packet` the head and the stripes of a record that begins `skip` bytes into the access. Returns how many
    /// bytes it covers, which is as many as fit in `room` with their operand, and at most `most`.
    #[inline(always)]
    fn begin_record(&self, packet: &mut Vec<u8>, skip: usize, room: usize, most: usize) -> usize {
        let head = record::begin_head(packet, &self.update, self.races);
        let (stripes, has_operand) = (packet.len(), self.update.change != Change::Keep);
        let room = room.saturating_sub(stripes - head);
        let for_operand = if has_operand { room.saturating_sub(2 * WORD) } else { usize::MAX };
        let mut bytes = (self.bytes - skip).min(most).min(for_operand);
        loop {
            if skip + bytes < self.bytes {
                bytes -= bytes % self.update.grain_bytes();
            }
            match &self.gaps {
                _ if bytes == 0 => {
                    packet.truncate(head);
                    return 0;
                }
                None => {
                    let offset = self.offset + skip as isize;
                    record::push_stripe(packet, Stripe { offset, len: bytes, stride: 0, count: 1 });
                }
                Some(datatype) => datatype.walk(skip..skip + bytes, |it| {
                    record::push_stripe(
                        packet,
                        Stripe { offset: it.offset.wrapping_add(self.offset), ..it },
                    );
                }),
            }
            let stripe_bytes = packet.len() - stripes;
            let needed = stripe_bytes + if has_operand { bytes.next_multiple_of(WORD) } else { 0 };
            if needed <= room {
                record::end_head(packet, head, stripe_bytes, bytes);
                return bytes;
            }
            packet.truncate(stripes);
            let least = self.update.grain_bytes();
            bytes = if bytes > least { (bytes * room / needed * 15 / 16).max(least) } else { 0 };
        }
    }
}

/// Records, of which the last one's operand is still in its buffer.
struct Packet<'a>(&'a [u8], Buffer);

impl Payload for Packet<'_> {
    fn size(&self) -> usize {
        self.0.len() + self.1.len().next_multiple_of(WORD)
    }

    fn contiguous(&self) -> Option<&[u8]> {
        self.1.is_empty().then_some(self.0)
    }

    fn copy_to(&self, to: &mut [u8]) {
        let (records, operand) = to.split_at_mut(self.0.len());
        records.copy_from_slice(self.0);
        self.1.read(0, &mut operand[..self.1.len()]);
    }
}

impl Queue {
    pub fn new((rank, peer): (Rank, PeerId), packet_bytes: usize, near: Option<Neighbor>) -> Self {
        let [completed, fetched, sent, end, lent_end, gaps_end] = [0; _];
        let [backoff_ns, direct_until_ns, direct_end] = [0; _];
        Self {
            rank,
            peer,
            packet_bytes: packet_bytes.min(MOST_BYTES) / WORD * WORD,
            is_listed: false,
            accesses: VecDeque::new(),
            completed,
            fetched,
            sent,
            end,
            lent_end,
            gaps_end,
            serial: 0,
            in_flight: VecDeque::new(),
            waiters: VecDeque::new(),
            failure: None,
            is_near_usable: near.is_some(),
            near,
            stalled_since_ns: None,
            backoff_ns,
            direct_until_ns,
            direct_end,
        }
    }

    pub fn len(&self) -> usize {
        self.accesses.len()
    }

    pub fn is_idle(&self) -> bool {
        self.accesses.is_empty() && self.failure.is_none()
    }

    pub fn has_a_packet(&self) -> bool {
        self.end - self.sent >= BYTES_FOR_A_PACKET
    }

    #[inline]
    pub fn push(&mut self, access: Access) {
        self.end += access.bytes as u64;
        if access.lends() {
            self.lent_end = self.end;
        }
        if access.gaps.is_some() {
            self.gaps_end = self.end;
        }
        self.accesses.push_back((self.end, access));
    }

    /// A request that ends when the accesses so far have `completed`.
    pub fn flush(&mut self, engine: &mut Engine, completed: Completed) -> Request {
        let position = if completed == Completed::Locally { self.lent_end } else { self.end };
        if position <= self.completed {
            return self
                .failure
                .take()
                .map_or(Request::DONE, |error| engine.completed(error.into()));
        }
        let (request, promise) = engine.promise();
        let index = self.waiters.partition_point(|it| it.0 <= position);
        self.waiters.insert(index, (position, promise));
        request
    }

    /// Ends all accesses with `error`.
    pub fn fail(&mut self, engine: &mut Engine, error: Error) {
        self.failure = Some(error);
        self.in_flight.clear();
        self.complete(engine, self.end);
    }

    fn complete(&mut self, engine: &mut Engine, position: u64) {
        self.completed = position;
        (self.fetched, self.sent) = (self.fetched.max(position), self.sent.max(position));
        self.stalled_since_ns = None;
        while self.accesses.pop_front_if(|it| it.0 <= position).is_some() {}
        let is_awaited = self.waiters.front().is_some_and(|it| it.0 <= position);
        let failure = self.failure.take_if(|_| is_awaited);
        while let Some((_, promise)) = self.waiters.pop_front_if(|it| it.0 <= position) {
            engine.end_promise(promise, failure.clone().map_or(Completion::EMPTY, Into::into));
        }
    }

    /// The accesses from `position` on, each with how many of its bytes lie before that.
    fn accesses_from(&self, position: u64) -> impl Iterator<Item = (usize, u64, &Access)> {
        let rest = self.accesses.range(self.accesses.partition_point(|it| it.0 <= position)..);
        rest.map(move |(end, it)| {
            (position.saturating_sub(end - it.bytes as u64) as usize, *end, it)
        })
    }

    /// `None` if the reply is malformed.
    pub fn on_reply(&mut self, engine: &mut Engine, label: Label, mut bytes: &[u8]) -> Option<()> {
        let [serial, flags] = label;
        if engine.peer_loss(self.peer).is_some() {
            return Some(());
        }
        let mut fetched = self.fetched;
        let mut fetching = self.accesses_from(fetched).filter(|it| it.2.update.fetches);
        while !bytes.is_empty() {
            let (skip, end, access) = fetching.next()?;
            let piece = bytes.split_off(..bytes.len().min(access.bytes - skip))?;
            access.fetched.write(skip, piece);
            fetched = end - (access.bytes - skip - piece.len()) as u64;
        }
        drop(fetching);
        self.fetched = fetched;
        if flags & ABANDONED != 0 {
            self.failure = Some(abandoned(self.rank));
        }
        let mut position = self.completed;
        let is_answered = |it: &mut (u32, u64)| serial.wrapping_sub(it.0).cast_signed() >= 0;
        while let Some((_, end)) = self.in_flight.pop_front_if(is_answered) {
            position = end;
        }
        self.complete(engine, position);
        if flags & IN_BACKGROUND != 0 {
            self.back_off(engine.now_ns());
        } else if self.direct_end < position {
            self.backoff_ns = 0;
        }
        Some(())
    }

    pub fn advance(
        &mut self,
        (window, scratch): (&Surroundings, &mut Scratch),
        engine: &mut Engine,
        advance: &mut Advance,
    ) {
        if self.accesses.is_empty() {
            return;
        } else if let Some(error) = engine.peer_loss(self.peer) {
            advance.has_moved = true;
            return self.fail(engine, error);
        }
        let may_go_direct = self.is_near_usable && self.gaps_end <= self.completed;
        // Ranks that take turns on the CPUs would each wait for a turn of the target's.
        let goes_direct = may_go_direct
            && (window.is_oversubscribed
                || self.completed < self.direct_end
                || self.backoff_ns > 0 && engine.now_ns() < self.direct_until_ns);
        if goes_direct && self.in_flight.is_empty() {
            return self.go_direct((window, scratch), engine, advance);
        }
        let sent_before = self.sent;
        while !goes_direct && self.sent < self.end && self.in_flight.len() < PACKETS_IN_FLIGHT {
            if !self.send_packet(window, &mut scratch.packet, engine) {
                advance.is_pending = true;
                break;
            }
        }
        if self.sent > sent_before {
            (advance.has_moved, self.stalled_since_ns) = (true, None);
        } else if may_go_direct {
            self.withdraw_if_stalled(engine.now_ns());
        }
        // Once all that is in flight has been claimed, only its reply can move the stream on.
        advance.is_pending |=
            may_go_direct && (self.direct_end <= self.completed || self.in_flight.is_empty());
    }

    /// Returns whether there was room.
    fn send_packet(
        &mut self,
        window: &Surroundings,
        packet: &mut Vec<u8>,
        engine: &mut Engine,
    ) -> bool {
        packet.clear();
        let (mut position, mut last_operand, mut reply_room) =
            (self.sent, Buffer::EMPTY, self.packet_bytes);
        for (skip, end, access) in self.accesses_from(position) {
            let most = if access.update.fetches { reply_room } else { MOST_BYTES };
            let bytes = access.begin_record(packet, skip, self.packet_bytes - packet.len(), most);
            position += bytes as u64;
            reply_room -= if access.update.fetches { bytes } else { 0 };
            if access.update.change != Change::Keep {
                // SAFETY: the queue does not change before the packet has left.
                let operand = unsafe { access.operand.buffer() };
                if bytes > MOST_GATHERED_BYTES {
                    last_operand = operand.slice(skip..skip + bytes);
                    break;
                }
                let at = packet.len();
                packet.resize(at + bytes.next_multiple_of(WORD), 0);
                operand.read(skip, &mut packet[at..at + bytes]);
            }
            if position < end {
                break;
            }
        }
        assert!(position > self.sent, "any one element fits in a packet");
        let label =
            [self.serial.wrapping_add(1), self.near.as_ref().map_or(0, |it| it.claim_index + 1)];
        let sent =
            engine.send_active((self.peer, window.context), label, Packet(packet, last_operand));
        if sent.is_ok() {
            (self.serial, self.sent) = (label[0], position);
            self.in_flight.push_back((self.serial, position));
        }
        sent.is_ok()
    }

    fn patience_ns(&self) -> u64 {
        let is_atomic = self.accesses.front().is_some_and(|it| it.1.update.element.is_some());
        (PATIENCE_NS + (self.end - self.completed) / BYTES_PER_NS) << u8::from(is_atomic)
    }

    fn back_off(&mut self, now_ns: u64) {
        self.backoff_ns = (BACKOFF_FACTOR * self.backoff_ns.max(self.patience_ns()))
            .min(LONGEST_BACKOFF_NS.max(BACKOFF_FACTOR * self.patience_ns()));
        self.direct_until_ns = now_ns + self.backoff_ns;
    }

    /// Takes back the packets that the target has not claimed, if it is slow to.
    fn withdraw_if_stalled(&mut self, now_ns: u64) {
        let stalled_ns = now_ns - *self.stalled_since_ns.get_or_insert(now_ns);
        let Some(near) = self.near.as_ref().filter(|_| stalled_ns > self.patience_ns()) else {
            return;
        };
        // SAFETY: the window's mapping outlives its streams.
        let claim = unsafe { &*near.claim };
        let claimed = claim.load(Acquire);
        if claim.compare_exchange(claimed, self.serial, AcqRel, Acquire).is_err() {
            self.stalled_since_ns = None;
            return;
        }
        self.in_flight.retain(|it| claimed.wrapping_sub(it.0).cast_signed() >= 0);
        self.sent = self.in_flight.back().map_or(self.completed, |it| it.1);
        self.direct_end = self.end;
        self.back_off(now_ns);
    }

    fn go_direct(
        &mut self,
        (window, scratch): (&Surroundings, &mut Scratch),
        engine: &mut Engine,
        advance: &mut Advance,
    ) {
        let near = self.near.as_ref().expect("it is usable");
        let accesses = self.accesses_from(self.completed).map(|(skip, _, access)| (skip, access));
        let (bytes, outcome) = direct::run((window, near), engine, accesses, &mut scratch.elements);
        advance.has_moved |= bytes > 0;
        self.complete(engine, self.completed + bytes);
        match outcome {
            Ok(()) => return,
            Err(Stopped::Busy) => {}
            Err(Stopped::Refused) => self.is_near_usable = false,
            Err(Stopped::Abandoned) => {
                self.failure = Some(abandoned(self.rank));
                self.complete(engine, self.accesses[0].0);
                advance.has_moved = true;
            }
        }
        advance.is_pending = true;
    }
}
