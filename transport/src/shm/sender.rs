//! The sending side of one link: through the peer's shared queue, or through a lane of its own.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::doorbell::RemoteDoorbell;
use super::lease::{LANES, Lease};
use super::queue::Cell;
use super::segment::{Control, LanePointer, QueueMapping, Segment};
use super::{bulk, lane, liveness};
use crate::{Full, Header, PeerId};

/// Sends through a peer's shared queue. Every link has one, and uses it while it has no [`LaneSender`].
pub struct QueueSender {
    mapping: QueueMapping,
    /// The id in this sender's leases and cells, which may be [`liveness::unlocked`].
    known_as: PeerId,
    doorbell: RemoteDoorbell,
    /// False once a lane that was offered could not be mapped.
    accepts_lanes: bool,
}

impl QueueSender {
    /// Maps the peer's shared queue. If `may_map_lane`, it takes a lane too where the peer has one
    /// for each rank of its host.
    pub fn attach(
        file: &File,
        secret: u64,
        doorbell: RemoteDoorbell,
        known_as: PeerId,
        may_map_lane: bool,
    ) -> io::Result<(Self, Option<Box<LaneSender>>)> {
        match liveness::open_locked(file, known_as)? {
            Some(locked) => Self::map(&locked, secret, doorbell, known_as, may_map_lane),
            None => Self::map(file, secret, doorbell, liveness::unlocked(known_as), may_map_lane),
        }
    }

    /// The part of [`attach`](Self::attach) that follows the lock.
    pub fn map(
        file: &File,
        secret: u64,
        doorbell: RemoteDoorbell,
        known_as: PeerId,
        may_map_lane: bool,
    ) -> io::Result<(Self, Option<Box<LaneSender>>)> {
        let sender =
            Self { mapping: QueueMapping::map(file)?, known_as, doorbell, accepts_lanes: true };
        let Control { secret: found, has_lanes_for_all, leases, .. } = sender.mapping.control();
        if found.load(Relaxed) != secret {
            return Err(io::Error::other("it belongs to another process"));
        }
        let take_lane = |segment| {
            let take = |&index: &usize| leases.change(index, Lease::Free, Lease::Held(known_as));
            Some(LaneSender::new(&sender, segment, (0..LANES).find(take)?))
        };
        let wants_lane = may_map_lane && has_lanes_for_all.load(Relaxed) != 0;
        let whole = wants_lane.then(|| Segment::map(file).ok());
        let lane = whole.flatten().and_then(take_lane);
        Ok((sender, lane))
    }

    /// Returns a cell, and its room for the payload, which is the caller's until [`push`](Self::push).
    pub fn claim(&self, len: usize) -> Result<(Cell, *mut [u8]), Full> {
        let cell = Cell::claim(&self.mapping, self.known_as, len)?;
        Ok((cell, cell.payload(&self.mapping, len)))
    }

    /// Sends a cell whose `len` bytes of payload have been written.
    pub fn push(&self, cell: Cell, header: &Header, len: usize) {
        cell.push(&self.mapping, header, len);
        wake(self.mapping.control(), &self.doorbell);
    }

    /// Takes the lane that the peer has offered, if it has, and if `may_map_lane` then says so.
    pub fn accept_lane(&mut self, may_map_lane: impl FnOnce() -> bool) -> Option<Box<LaneSender>> {
        let (leases, offered) = (&self.mapping.control().leases, Lease::Offered(self.known_as));
        let index = leases.find(offered).filter(|_| self.accepts_lanes)?;
        let segment = may_map_lane().then(|| self.mapping.map_whole().ok()).flatten();
        self.accepts_lanes = segment.is_some();
        let segment = segment?;
        let is_ours = leases.change(index, offered, Lease::Held(self.known_as));
        is_ours.then(|| LaneSender::new(self, segment, index))
    }
}

/// Rings the peer's doorbell if the peer sleeps. Call it after a change to the head of the peer's queue.
fn wake(control: &Control, doorbell: &RemoteDoorbell) {
    let sleep = control.sleeping.load(SeqCst);
    if sleep != 0 {
        // If the ring fails, the sleeper wakes by itself a little later.
        _ = doorbell.ring();
        // Other senders ring too until here, so they do not depend on this one, which may be suspended.
        _ = control.sleeping.compare_exchange(sleep, 0, SeqCst, Relaxed);
    }
}

/// The holder's end of a lane. Dropping it returns the lane, and the peer still reads what was sent.
#[repr(C)]
pub struct LaneSender {
    lane: LanePointer,
    writer: lane::Writer,
    index: usize,
    known_as: PeerId,
    segment: Segment,
    bulk: bulk::Writer,
    doorbell: RemoteDoorbell,
}

impl LaneSender {
    fn new(link: &QueueSender, segment: Segment, index: usize) -> Box<Self> {
        let sender = Box::new(Self {
            // SAFETY: the pointer and the mapping are dropped together.
            lane: unsafe { segment.lane(index) },
            writer: lane::Writer::new(),
            index,
            known_as: link.known_as,
            segment,
            bulk: bulk::Writer::default(),
            doorbell: link.doorbell.clone(),
        });
        // The peer learns of the lane from this, so it frees the lane even if no packet follows.
        sender.segment.control().queue.notify(index);
        sender
    }

    /// Whether the peer wants the lane for a busier sender.
    pub fn is_recalled(&self) -> bool {
        matches!(self.segment.control().leases.get(self.index), Lease::Recalled(_))
    }

    /// See [`lane::Writer::can_spare`].
    pub fn can_spare(&mut self, len: usize) -> bool {
        self.writer.can_spare(&self.lane, len)
    }

    /// Sends a packet whose payload lies in its record.
    #[inline(always)]
    pub fn send_inline(
        &mut self,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let lane = &*self.lane;
        self.writer.push(lane, header, len, fill)?;
        if lane.is_polled.load(Relaxed) == 0 {
            self.notify();
        }
        Ok(())
    }

    /// Sends a packet whose payload lies in the bulk ring.
    #[inline(always)]
    pub fn send_in_bulk(
        &mut self,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        let offset = self.reserve_in_bulk(len)?;
        // SAFETY: the room is in this lane's block, which the peer releases only after a later record.
        fill(unsafe { &mut *bulk::payload(&self.segment, offset, len) });
        self.writer.push_descriptor(&self.lane, header, len, offset)?;
        if self.lane.is_polled.load(Relaxed) == 0 {
            self.notify();
        }
        Ok(())
    }

    #[inline(never)]
    fn reserve_in_bulk(&mut self, len: usize) -> Result<u32, Full> {
        // The peer releases only blocks that a descriptor has named, so the descriptor must fit.
        if !self.writer.has_room(&self.lane, lane::DESCRIPTOR_BYTES) {
            return Err(Full);
        }
        self.bulk.reserve(&self.segment, self.index, len)
    }

    /// See [`lane::Writer::next_line`].
    #[inline(always)]
    pub fn next_line(&self) -> usize {
        self.writer.next_line(&self.lane)
    }

    /// See [`lane::Writer::prefetch`].
    #[inline]
    pub fn prefetch_lane(&self) {
        self.writer.prefetch(&self.lane);
    }

    /// See [`bulk::Writer::prefetch`].
    #[inline(never)]
    pub fn prefetch_bulk(&mut self) -> bool {
        self.bulk.prefetch(&self.segment)
    }

    #[cold]
    fn notify(&self) {
        self.lane.is_polled.store(1, Relaxed);
        self.segment.control().queue.notify(self.index);
        wake(self.segment.control(), &self.doorbell);
    }
}

impl Drop for LaneSender {
    fn drop(&mut self) {
        self.segment.control().leases.give_back(self.index, self.known_as);
    }
}
