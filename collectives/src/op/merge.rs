//! One step of a reduction: another rank's elements arrive, and are combined with ours.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use weft_core::{Buffer, Data, Result};

use super::{Action, Reducer};
use crate::Scratch;

/// Room inside a [`Merge`] for a few elements, so that a short reduction allocates nothing.
type InlineBuffer = MaybeUninit<[u128; 4]>;

/// Which operand the arriving elements are. They are the left operand if they come from lower ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// Combines one incoming message with this rank's data. Receive into [`buffer`](Self::buffer), and then call
/// [`finish`](Self::finish).
pub struct Merge<'a> {
    reducer: &'a Reducer,
    side: Side,
    ours: &'a Data,
    result: &'a Data,
    destination: Destination,
}

/// Where the arriving elements go.
enum Destination {
    InlineBuffer(UnsafeCell<InlineBuffer>),
    Scratch(Scratch),
    /// The elements are combined as they arrive, which saves a pass over memory.
    Fold(Buffer),
}

// SAFETY: the inline buffer is written by one receive, and read only once that receive has completed.
unsafe impl Sync for Merge<'_> {}

impl<'a> Merge<'a> {
    /// A merge that may write `result` at any time after the receive has started. `result` may be `ours`.
    #[inline]
    pub fn new(reducer: &'a Reducer, side: Side, ours: &'a Data, result: &'a Data) -> Result<Self> {
        Self::in_order(reducer, if reducer.commutes() { Side::Left } else { side }, ours, result)
    }

    /// As [`new`](Self::new), but it keeps to `side` even if the operation commutes.
    #[inline(always)]
    pub fn in_order(
        reducer: &'a Reducer,
        side: Side,
        ours: &'a Data,
        result: &'a Data,
    ) -> Result<Self> {
        if let Action::Kernel(kernel, _) = reducer.action
            && ours.bytes() > size_of::<InlineBuffer>()
            // SAFETY: a reducer is used with data of the type that it was made for.
            && let Some(fold) = unsafe { Buffer::folding(kernel, (ours, side == Side::Right), result) }
        {
            return Ok(Self { reducer, side, ours, result, destination: Destination::Fold(fold) });
        }
        Self::staged(reducer, side, ours, result)
    }

    /// A merge that writes `result` only in `finish`, and keeps to `side` even if the operation commutes.
    #[inline(always)]
    pub fn staged(
        reducer: &'a Reducer,
        side: Side,
        ours: &'a Data,
        result: &'a Data,
    ) -> Result<Self> {
        let destination = if ours.datatype().predefined().is_some()
            && ours.bytes() <= size_of::<InlineBuffer>()
        {
            Destination::InlineBuffer(UnsafeCell::new(InlineBuffer::uninit()))
        } else {
            Destination::Scratch(Scratch::like(ours)?)
        };
        Ok(Self { reducer, side, ours, result, destination })
    }

    /// The buffer to receive into. It may point into the merge, so the merge must not move after this call.
    #[inline(always)]
    pub fn buffer(&self) -> Buffer {
        match &self.destination {
            Destination::InlineBuffer(inline) => self.inline_data(inline).buffer(),
            Destination::Scratch(scratch) => scratch.buffer(),
            Destination::Fold(fold) => fold.clone(),
        }
    }

    #[inline(always)]
    pub fn finish(&self) -> Result<()> {
        let combine = |theirs: &Data| match self.side {
            Side::Left => self.reducer.combine(theirs, self.ours, self.result),
            Side::Right => self.reducer.combine(self.ours, theirs, self.result),
        };
        match &self.destination {
            Destination::InlineBuffer(inline) => combine(&self.inline_data(inline)),
            Destination::Scratch(scratch) => combine(scratch),
            Destination::Fold(_) => Ok(()),
        }
    }

    #[inline(always)]
    fn inline_data(&self, inline: &UnsafeCell<InlineBuffer>) -> Data {
        // SAFETY: the elements fit, and an algorithm keeps its merge until the receive has ended.
        unsafe { self.ours.relocated(inline.get().cast()) }
    }
}
