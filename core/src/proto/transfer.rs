//! The gets or puts that move one range of a buffer, spread over the peer's rails.

use std::ops::Range;

use weft_transport::{Direction, Full, Key, Transfer};

use super::channel::Channel;
use crate::Buffer;
use crate::worker::request::RequestId;

/// A shorter range is not worth a transfer on another rail.
const MIN_STRIPE_BYTES: usize = 1 << 10;

pub struct Transfers {
    direction: Direction,
    /// The key of the peer's region.
    key: Key,
    /// Where in that region the local buffer's first byte belongs.
    base: usize,
    unstarted: Range<usize>,
    len: usize,
    in_flight: usize,
    has_failed: bool,
}

impl Transfers {
    /// Transfers of the given `bytes` of a local buffer.
    pub fn new(direction: Direction, key: Key, base: usize, bytes: Range<usize>) -> Self {
        let len = bytes.len();
        Self { direction, key, base, unstarted: bytes, len, in_flight: 0, has_failed: false }
    }

    /// Stands for one operation that has been started in another way.
    pub fn of_one_in_flight() -> Self {
        Self { in_flight: 1, ..Self::new(Direction::Get, Key::new(), 0, 0..0) }
    }

    /// Starts as many as there is room for. Once all have ended, returns whether they succeeded.
    pub fn advance(
        &mut self,
        channel: &mut Channel<'_>,
        local: &Buffer,
        request: RequestId,
    ) -> Result<Option<bool>, Full> {
        let stripe_bytes = self.len.div_ceil(channel.can.rails.into()).max(MIN_STRIPE_BYTES);
        let piece_bytes = stripe_bytes.min(channel.can.transfer_bytes);
        while !self.unstarted.is_empty() && !self.has_failed {
            let start = self.unstarted.start;
            let end = start + self.unstarted.len().min(piece_bytes);
            let piece = local.slice(start..end);
            let on_device = || piece.memory_for_nic().map(|(memory, gpu)| (memory, Some(gpu)));
            let local = piece.memory().map(|memory| (memory, None)).or_else(on_device);
            let Some((local, gpu)) = local.filter(|_| end > start) else {
                self.has_failed = true;
                break;
            };
            let (direction, offset, cookie) = (self.direction, self.base + start, request.0.into());
            let transfer = Transfer { direction, local, gpu, key: &self.key, offset, cookie };
            // SAFETY: a request does not complete while it has transfers in flight, and the peer keeps its region
            // until it is told that they have ended.
            let mut start = || unsafe { channel.transfer(transfer) };
            let started =
                if gpu.is_some() { piece.device().with_current(start).ok() } else { Some(start()) };
            if started.transpose()?.is_none() {
                self.has_failed = true;
                break;
            }
            self.unstarted.start = end;
            self.in_flight += 1;
        }
        Ok(self.outcome())
    }

    /// Whether all that have been started have succeeded, once they have ended.
    pub fn outcome(&self) -> Option<bool> {
        (self.in_flight == 0).then_some(!self.has_failed)
    }

    /// The transport has reported the end of one transfer.
    pub fn on_transferred(&mut self, succeeded: bool) {
        self.in_flight -= 1;
        self.has_failed |= !succeeded;
    }

    /// Whether the transport may still touch the local buffer.
    pub fn are_in_flight(&self) -> bool {
        self.in_flight > 0
    }
}
