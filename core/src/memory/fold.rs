//! Receiving straight into a reduction.

use weft_transport::sim::meter::{self, Task};

use crate::datatype::Predefined;

/// Combines `bytes` of elements at `left` and at `right` into `result`, which may be either.
/// None need be aligned.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, result: *mut u8, bytes: usize);

/// Every predefined type's size divides this, so a message is cut only at its multiples.
pub const GRAIN_BYTES: usize = 32;

/// Combines the bytes that arrive with `ours`, and stores the result.
#[derive(Debug)]
pub struct Fold {
    pub(super) kernel: Kernel,
    pub(super) basic: Predefined,
    pub(super) ours: *const u8,
    pub(super) is_ours_left: bool,
}

// SAFETY: whoever made the buffer vouched for the operand, on whichever thread makes progress.
unsafe impl Send for Fold {}
// SAFETY: as above.
unsafe impl Sync for Fold {}

impl Fold {
    /// # Safety
    /// `theirs.len()` bytes from `offset` on lie within the operand and within `result`.
    pub(super) unsafe fn apply(&self, theirs: &[u8], result: *mut u8, offset: usize) {
        let (len, theirs) = (theirs.len(), theirs.as_ptr());
        let (ours, result) = (self.ours.wrapping_add(offset), result.wrapping_add(offset));
        if meter::note(Task::Fold, len, || [theirs.cast_mut(), ours.cast_mut(), result]) {
            return;
        }
        let (left, right) = if self.is_ours_left { (ours, theirs) } else { (theirs, ours) };
        // SAFETY: the caller vouches for the two ranges, and the third is a slice.
        unsafe { (self.kernel)(left, right, result, len) }
    }
}
