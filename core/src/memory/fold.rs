//! Receiving straight into a reduction.

use weft_transport::sim::meter::{self, Task};

use crate::datatype::Predefined;

/// Combines `bytes` of elements at `left` and at `right` into `result`, which may be either.
/// None need be aligned.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, result: *mut u8, bytes: usize);

/// Every predefined type's size divides this, so a message is cut only at its multiples.
pub const GRAIN_BYTES: usize = 32;

/// Combines the bytes that arrive, as the left operand, with `right`, and stores the result.
#[derive(Debug)]
pub struct Fold {
    pub(super) kernel: Kernel,
    pub(super) basic: Predefined,
    pub(super) right: *const u8,
}

// SAFETY: whoever made the buffer vouched for the operand, on whichever thread makes progress.
unsafe impl Send for Fold {}
// SAFETY: as above.
unsafe impl Sync for Fold {}

impl Fold {
    /// # Safety
    /// `left.len()` bytes from `offset` on lie within the operand and within `result`.
    pub(super) unsafe fn apply(&self, left: &[u8], result: *mut u8, offset: usize) {
        let (right, result) = (self.right.wrapping_add(offset), result.wrapping_add(offset));
        if meter::note(Task::Fold, left.len(), || {
            [left.as_ptr().cast_mut(), right.cast_mut(), result]
        }) {
            return;
        }
        // SAFETY: the caller vouches for the two ranges, and the third is a slice.
        unsafe { (self.kernel)(left.as_ptr(), right, result, left.len()) }
    }
}
