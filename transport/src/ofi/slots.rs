//! A fixed number of slots, each a context for an operation and room for a packet.

use std::mem::MaybeUninit;

use weft_libfabric_sys as sys;

use super::endpoint::Context;
use crate::network::wire::Envelope;

/// The longest payload. With its envelope it stays within one buffer of the rxm provider, whose
/// longer messages take a slower protocol.
pub const PAYLOAD_BYTES: usize = 8 << 10;

#[repr(C, align(64))]
struct Slot {
    context: sys::fi_context2,
    packet: [u8; size_of::<Envelope>() + PAYLOAD_BYTES],
}

/// Owns the memory, which never moves. The provider writes it, so it is reached only by pointers.
pub struct Slots(*mut [MaybeUninit<Slot>]);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Box::into_raw(Box::new_zeroed_slice(count)))
    }

    /// All of them, to register.
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.cast(), self.0.len() * size_of::<Slot>())
    }

    #[inline]
    pub fn context(&self, index: usize) -> Context {
        assert!(index < self.0.len());
        self.0.cast::<Slot>().wrapping_add(index).cast()
    }

    /// The first `len` bytes of a slot's room, or all of it if that is less.
    #[inline]
    pub fn packet(&self, index: usize, len: usize) -> *mut [u8] {
        let start =
            self.context(index).cast::<u8>().wrapping_add(std::mem::offset_of!(Slot, packet));
        std::ptr::slice_from_raw_parts_mut(start, len.min(size_of::<Envelope>() + PAYLOAD_BYTES))
    }

    /// The slot whose context this is, if it is one's.
    #[inline]
    pub fn index_of(&self, context: Context) -> Option<usize> {
        Some(context.addr().wrapping_sub(self.0.addr()) / size_of::<Slot>())
            .filter(|&it| it < self.0.len())
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: the box was ours, and the endpoint that used it has closed.
        drop(unsafe { Box::from_raw(self.0) });
    }
}
