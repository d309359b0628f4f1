//! A fixed number of slots. Each holds the context of one operation, and room for one packet.

use memmap2::{MmapMut, MmapRaw};
use weft_libfabric_sys as sys;

use super::endpoint::OperationContext;
use crate::network::wire::PacketHeader;

const PACKET_OFFSET: usize = size_of::<sys::fi_context2>();
const ALIGN_BYTES: usize = 64;

/// Owns the slots' memory, which never moves and costs nothing until it is touched. The provider writes to
/// it, so it is accessed only through raw pointers.
pub struct Slots {
    memory: MmapRaw,
    count: usize,
    slot_bytes: usize,
    /// The longest payload.
    payload_bytes: usize,
}

impl Slots {
    pub fn new(count: usize, payload_bytes: usize) -> std::io::Result<Self> {
        let slot_bytes = (PACKET_OFFSET + size_of::<PacketHeader>() + payload_bytes)
            .next_multiple_of(ALIGN_BYTES);
        Ok(Self {
            memory: MmapMut::map_anon(count * slot_bytes)?.into(),
            count,
            slot_bytes,
            payload_bytes,
        })
    }

    /// The memory of all slots, for registration.
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.memory.as_mut_ptr(), self.memory.len())
    }

    #[inline]
    pub fn context(&self, index: usize) -> OperationContext {
        assert!(index < self.count);
        self.memory.as_mut_ptr().wrapping_add(index * self.slot_bytes).cast()
    }

    /// The first `len` bytes of a slot's room, or all of it if that is less.
    #[inline]
    pub fn packet(&self, index: usize, len: usize) -> *mut [u8] {
        let start = self.context(index).cast::<u8>().wrapping_add(PACKET_OFFSET);
        std::ptr::slice_from_raw_parts_mut(
            start,
            len.min(size_of::<PacketHeader>() + self.payload_bytes),
        )
    }

    /// The slot that has this context, if any does.
    #[inline]
    pub fn index_of(&self, context: OperationContext) -> Option<usize> {
        let offset = context.addr().wrapping_sub(self.memory.as_ptr().addr());
        Some(offset / self.slot_bytes).filter(|&it| it < self.count)
    }
}
