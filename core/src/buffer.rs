//! Memory lent to an operation.

use std::ops::Range;

/// The bytes that an operation reads or writes. It borrows nothing that the compiler can see.
#[derive(Clone, Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: whoever made the buffer vouched for its memory, on whichever thread makes progress.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    /// They stay valid until the last use of this buffer or one made from it, which for an
    /// operation is its completion. If any use writes, they are writable and nothing else touches
    /// them meanwhile; otherwise nothing else writes them.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len }
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it.
    #[inline]
    #[must_use]
    pub fn slice(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Self { start: self.start.wrapping_add(bytes.start), len: bytes.len() }
    }

    /// Its memory.
    #[inline]
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    /// Fills `to` with the bytes from `offset` on.
    #[inline(always)]
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        assert!(to.len() <= self.len && offset <= self.len - to.len());
        // SAFETY: the range was just checked, and `from_raw` vouches for it.
        unsafe { copy(self.start.wrapping_add(offset), to.as_mut_ptr(), to.len()) }
    }

    /// Stores `from` at `offset`.
    #[inline(always)]
    pub fn write(&self, offset: usize, from: &[u8]) {
        assert!(from.len() <= self.len && offset <= self.len - from.len());
        // SAFETY: the range was just checked, and `from_raw` vouches for it.
        unsafe { copy(from.as_ptr(), self.start.wrapping_add(offset), from.len()) }
    }

    /// Stores all of `from`, which does not overlap it, at its start.
    #[inline]
    pub fn copy_from(&self, from: &Self) {
        assert!(from.len <= self.len);
        // SAFETY: the length was just checked, and `from_raw` vouches for both.
        unsafe { copy(from.start, self.start, from.len) }
    }
}

/// `memcpy`, with no call for the lengths of most short messages.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies the first and the last `N` bytes, which between them are all.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: `len` is at least `N`, so both copies stay in range.
        unsafe {
            to.copy_from_nonoverlapping(from, N);
            to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
        }
    }
    // SAFETY: the caller vouches for `len` bytes at each end.
    unsafe {
        match len {
            8..=16 => ends::<8>(from, to, len),
            4..8 => ends::<4>(from, to, len),
            0 => {}
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
