//! Moves a message's bytes between its buffer and the transports, which reach only host memory.
//!
//! For a buffer on a device that takes blocks of host memory, and copies that end later. The blocks belong to the
//! request, which must not complete until it has been [released](Staging::release).

use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::HashMap;

use super::{Buffer, MemoryKind};
use crate::datatype::Stripe;
use crate::worker::request::RequestId;

/// A send has this many pieces on their way from the device, so that copying and sending overlap.
const PIECES_AHEAD: usize = 4;

/// The copy engine of a device, such as a GPU's stream.
pub trait Device: Send {
    /// Starts a copy. Copies end in the order in which they were started.
    ///
    /// # Safety
    /// The memory at both ends stays valid until the copy has ended, and nothing else writes it meanwhile.
    unsafe fn start(&mut self, copy: DeviceCopy);

    /// How many copies have ended so far.
    fn ended(&mut self) -> u64;
}

/// A copy between stripes of a device's memory and packed bytes on the host.
pub struct DeviceCopy {
    pub is_to_host: bool,
    /// The device address that the stripes' offsets count from.
    pub base: *mut u8,
    pub stripes: Vec<Stripe>,
    pub host: *mut u8,
}

pub struct Staging {
    device: Option<Box<dyn Device>>,
    /// How many copies have been started.
    started: u64,
    /// For each request, its blocks in the order of their copies.
    blocks: HashMap<RequestId, VecDeque<Block>>,
}

struct Block {
    /// Where in the buffer its bytes belong.
    offset: usize,
    bytes: Vec<u8>,
    /// Its copy has ended once the device has ended this many.
    copy: u64,
}

impl Staging {
    pub fn new(device: Option<Box<dyn Device>>) -> Self {
        Self { device, started: 0, blocks: HashMap::new() }
    }

    /// The `piece` of `data` in host memory, or `None` while a device is still copying it there.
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
        let ended = self.drop_blocks(request, |block| block.offset < piece.start);
        let latest = self.blocks[&request].back();
        let mut next = latest.map_or(piece.start, |block| block.offset + block.bytes.len());
        while next < end && self.blocks[&request].len() < PIECES_AHEAD {
            let len = piece.len().min(end - next);
            self.start(request, data, next, vec![0; len], true);
            next += len;
        }
        let block = self.blocks[&request].front().filter(|block| block.copy <= ended)?;
        assert_eq!(
            block.offset..block.offset + block.bytes.len(),
            piece,
            "pieces are fetched in order"
        );
        // SAFETY: the copy has ended, and the block stays until a later call.
        Some(unsafe { Buffer::from_raw(block.bytes.as_ptr(), block.bytes.len()) })
    }

    /// Stores `bytes` at `offset` in `to`, which is the whole of a message.
    pub fn store(&mut self, request: RequestId, to: &Buffer, offset: usize, bytes: &[u8]) {
        match to.kind() {
            MemoryKind::Host => to.write_fragment(offset, bytes),
            MemoryKind::Device if bytes.is_empty() => {}
            MemoryKind::Device => {
                self.drop_blocks(request, |_| true);
                self.start(request, to, offset, bytes.into(), false);
            }
        }
    }

    /// Frees the blocks of `request` and returns true, unless the device is still copying for it.
    #[inline(always)]
    pub fn release(&mut self, request: RequestId) -> bool {
        self.blocks.is_empty() || self.release_blocks(request)
    }

    #[cold]
    fn release_blocks(&mut self, request: RequestId) -> bool {
        self.drop_blocks(request, |_| true);
        self.blocks[&request].is_empty() && self.blocks.remove(&request).is_some()
    }

    /// Frees the first blocks of `request`, while their copies have ended and they are `is_spent`. Returns how many
    /// copies have ended.
    fn drop_blocks(&mut self, request: RequestId, is_spent: impl Fn(&Block) -> bool) -> u64 {
        let ended = self.device().ended();
        let blocks = self.blocks.entry(request).or_default();
        while blocks.pop_front_if(|block| block.copy <= ended && is_spent(block)).is_some() {}
        ended
    }

    fn start(
        &mut self,
        request: RequestId,
        data: &Buffer,
        offset: usize,
        mut bytes: Vec<u8>,
        is_to_host: bool,
    ) {
        let (base, stripes) = data.device_stripes(offset..offset + bytes.len());
        let copy = DeviceCopy { is_to_host, base, stripes, host: bytes.as_mut_ptr() };
        // SAFETY: the block is kept until the copy has ended, and so is the request that has the buffer.
        unsafe { self.device().start(copy) };
        self.started += 1;
        self.blocks.entry(request).or_default().push_back(Block {
            offset,
            bytes,
            copy: self.started,
        });
    }

    fn device(&mut self) -> &mut dyn Device {
        self.device.as_deref_mut().expect("a buffer is on a device only if the platform has one")
    }
}

/// If the engine ends while the device is copying, the blocks must outlive it.
impl Drop for Staging {
    fn drop(&mut self) {
        self.blocks.drain().for_each(std::mem::forget);
    }
}
