//! Moves a message's bytes between a buffer on a device and the packets, which hold only host memory.
//!
//! That takes blocks of pinned memory, and copies that end later. Both belong to the request, which must not complete
//! until it has been [released](Staging::release).

use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::HashMap;
use weft_gpu::{Copying, Lane, Pinned, Rows};

use super::{Buffer, MemoryKind, Sharing};
use crate::worker::request::{RequestId, Requests};
use crate::{Error, Result};

/// A driver takes microseconds to start a copy, so one copy serves the packets of up to this many bytes.
const BLOCK_BYTES: usize = 512 << 10;
/// A short message has at least this many blocks, if it has as many packets, so that its copies overlap too.
const LEAST_BLOCKS: usize = 4;
/// A send has this many blocks on their way from the device, so that copying and sending overlap.
const BLOCKS_AHEAD: usize = 4;

#[derive(Default)]
pub struct Staging {
    requests: HashMap<RequestId, Staged>,
    sharing: Option<Box<Sharing>>,
}

/// What is kept for one request.
#[derive(Default)]
struct Staged {
    /// The copies in flight in their order, each with what must outlive it.
    copies: VecDeque<(Box<dyn Copying>, Box<dyn Send>)>,
    /// A send's blocks, each with its part of the buffer. The last ones are still being copied.
    fetched: VecDeque<(Range<usize>, Pinned)>,
    gathered: Option<Gathered>,
    failure: Option<Error>,
}

/// The bytes that have come for a receive, and whose copy to the device has not begun.
struct Gathered {
    to: Buffer,
    memory: Pinned,
    capacity: usize,
    /// The parts of the buffer, whose bytes follow each other in the memory.
    parts: Vec<Range<usize>>,
    len: usize,
}

impl Staging {
    /// The `piece` of `data` in host memory, or `None` while a device is still copying it there, or [has
    /// failed](Self::has_failed) to.
    ///
    /// A send asks for its pieces in order, up to `end`. All but the last have the same length.
    ///
    /// # Safety
    /// The result is not used after the next call of any method.
    #[inline]
    pub unsafe fn fetch(
        &mut self,
        request: RequestId,
        data: &Buffer,
        piece: Range<usize>,
        end: usize,
    ) -> Option<Buffer> {
        if data.kind() == MemoryKind::Host || piece.is_empty() {
            return Some(if piece.is_empty() { Buffer::EMPTY } else { data.slice(piece) });
        }
        let start = self.requests.entry(request).or_default().fetch(data, piece.clone(), end)?;
        // SAFETY: the block's copy has ended, and the block stays until a later call.
        Some(unsafe { Buffer::from_raw(start, piece.len()) })
    }

    /// Stores `bytes` at `offset` in `to`, which is the whole of a message.
    #[inline]
    pub fn store(&mut self, request: RequestId, to: &Buffer, offset: usize, bytes: &[u8]) {
        match to.kind() {
            MemoryKind::Host => to.write_fragment(offset, bytes),
            MemoryKind::Device if bytes.is_empty() => {}
            MemoryKind::Device => {
                self.requests.entry(request).or_default().store(to, offset, bytes)
            }
        }
    }

    /// Has `request` wait for a copy that has been started, or fail if it could not be. `held` is kept until then.
    pub fn track(
        &mut self,
        request: RequestId,
        copying: Result<Box<dyn Copying>>,
        held: impl Send + 'static,
    ) {
        self.requests.entry(request).or_default().track(copying, held);
    }

    /// How many copies of `request` have not ended.
    pub fn in_flight(&mut self, request: RequestId) -> usize {
        self.requests.get_mut(&request).map_or(0, Staged::poll)
    }

    /// Makes `request` end in `error`, unless it has an earlier one.
    pub fn fail(&mut self, request: RequestId, error: Error) {
        self.track(request, Err(error), ());
    }

    pub fn has_failed(&self, request: RequestId) -> bool {
        self.requests.get(&request).is_some_and(|it| it.failure.is_some())
    }

    /// Frees what `request` holds, gives it the device's error if there was one, and returns true, unless the device
    /// is still copying for it.
    #[inline(always)]
    pub fn release(&mut self, request: RequestId, requests: &mut Requests) -> bool {
        self.requests.is_empty() || self.release_staged(request, requests)
    }

    #[cold]
    fn release_staged(&mut self, request: RequestId, requests: &mut Requests) -> bool {
        let Some(staged) = self.requests.get_mut(&request) else { return true };
        staged.flush();
        if staged.poll() > 0 {
            return false;
        }
        if let Some(error) = self.requests.remove(&request).and_then(|it| it.failure) {
            requests.set_error(request, error);
        }
        true
    }

    /// What this worker shares with its peers.
    pub fn sharing(&mut self) -> &mut Sharing {
        self.sharing.get_or_insert_default()
    }

    /// Unmaps all that was mapped of a process that is no longer a peer.
    pub fn forget(&mut self, peer: crate::PeerId) {
        self.sharing.iter_mut().for_each(|sharing| sharing.forget(peer));
    }
}

impl Staged {
    fn track(&mut self, copying: Result<Box<dyn Copying>>, held: impl Send + 'static) {
        match copying {
            Ok(copying) => self.copies.push_back((copying, Box::new(held))),
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }

    /// Drops the copies that have ended, and returns how many are left.
    fn poll(&mut self) -> usize {
        while let Some(outcome) = self.copies.front_mut().and_then(|(copying, _)| copying.poll()) {
            self.failure = self.failure.take().or(outcome.err());
            self.copies.pop_front();
        }
        self.copies.len()
    }

    #[cold]
    fn fetch(&mut self, data: &Buffer, piece: Range<usize>, end: usize) -> Option<*mut u8> {
        self.fetched.pop_front_if(|(bytes, _)| bytes.end <= piece.start);
        let mut next = self.fetched.back().map_or(piece.start, |(bytes, _)| bytes.end);
        while next < end && self.fetched.len() < BLOCKS_AHEAD && self.failure.is_none() {
            let bytes = next..end.min(next + block_bytes(end, piece.len()));
            next = bytes.end;
            let copying = Pinned::new(data.device(), bytes.len()).and_then(|memory| {
                let to = memory.start().expose_provenance();
                // SAFETY: the block is kept until the copy has ended, and so is the request that has the buffer.
                let copying = unsafe { data.slice(bytes.clone()).start_copy(Lane::ToHost, to) }?;
                self.fetched.push_back((bytes, memory));
                Ok(copying)
            });
            self.track(copying, ());
        }
        let is_ready = self.copies.len() < self.fetched.len() || self.poll() < self.fetched.len();
        let (bytes, memory) =
            self.fetched.front().filter(|_| is_ready && self.failure.is_none())?;
        assert!(
            bytes.start <= piece.start && piece.end <= bytes.end,
            "pieces are fetched in order"
        );
        Some(memory.start().wrapping_add(piece.start - bytes.start))
    }

    #[cold]
    fn store(&mut self, to: &Buffer, offset: usize, bytes: &[u8]) {
        if self.gathered.as_ref().is_some_and(|it| it.len + bytes.len() > it.capacity) {
            self.flush();
        }
        if self.gathered.is_none() && self.failure.is_none() {
            self.poll();
            let capacity = block_bytes(to.len(), bytes.len());
            let (to, parts) = (to.clone(), Vec::new());
            match Pinned::new(to.device(), capacity) {
                Ok(memory) => {
                    self.gathered = Some(Gathered { to, memory, capacity, parts, len: 0 })
                }
                Err(error) => self.failure = Some(error),
            }
        }
        let Some(Gathered { memory, capacity, parts, len, .. }) = &mut self.gathered else {
            return;
        };
        // SAFETY: the block is ours, and has room for the bytes.
        unsafe { memory.start().add(*len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        *len += bytes.len();
        match parts.last_mut().filter(|last| last.end == offset) {
            Some(last) => last.end += bytes.len(),
            None => parts.push(offset..offset + bytes.len()),
        }
        if len == capacity {
            self.flush();
        }
    }

    /// Starts the copy of what has been gathered.
    fn flush(&mut self) {
        let Some(Gathered { to, memory, parts, .. }) = self.gathered.take() else { return };
        let (mut rows, mut from) = (Vec::<Rows>::new(), memory.start().expose_provenance());
        for part in parts {
            to.slice(part.clone()).push_rows(Lane::ToDevice, from, &mut rows);
            from += part.len();
        }
        // SAFETY: the block is kept until the copy has ended, and so is the request that has the buffer.
        self.track(unsafe { to.device().context.start(Lane::ToDevice, &rows) }, memory);
    }
}

/// The length of the blocks of a message, which is a whole number of its pieces.
fn block_bytes(message_bytes: usize, piece_bytes: usize) -> usize {
    ((message_bytes / LEAST_BLOCKS).min(BLOCK_BYTES) / piece_bytes).max(1) * piece_bytes
}

/// If the engine ends while a device is copying, the blocks must outlive it.
impl Drop for Staging {
    fn drop(&mut self) {
        self.requests.drain().for_each(std::mem::forget);
    }
}
