//! `MPI_Status`, which is an array of `int` in every ABI and in Fortran.

use std::ffi::c_int;
use std::ptr::NonNull;

use weft_comm::Length;

use super::{StatusLayout, abi};

/// Room for a status of any ABI. The program's own status may be shorter.
#[derive(Default)]
#[repr(C, align(8))]
pub struct StoredStatus([c_int; 8]);

/// The address of a status. Its ranks and tags have the ABI's values.
#[derive(Clone, Copy)]
pub struct StatusRef(NonNull<c_int>);

impl StatusRef {
    /// # Safety
    /// `address` is that of a status for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(address: NonNull<StoredStatus>) -> Self {
        Self(address.cast())
    }

    /// # Safety
    /// This is the first of more than `index` statuses.
    #[inline(always)]
    pub unsafe fn at(self, index: usize) -> Self {
        // SAFETY: the caller vouches for the array.
        Self(unsafe { self.0.add(index * layout().words) })
    }

    /// Sets all but `MPI_ERROR`, which most calls must leave alone.
    #[inline(always)]
    pub fn set(self, source: c_int, tag: c_int, length: Length, cancelled: bool) {
        let (layout, bits) = (layout(), length.to_bits());
        self.write(layout.source, [source, tag]);
        self.write(
            layout.received,
            [bits as c_int, ((bits >> 32) as c_int) << 1 | c_int::from(cancelled)],
        );
    }

    #[inline(always)]
    pub fn set_error(self, code: c_int) {
        self.write(layout().source + 2, [code]);
    }

    pub fn source(self) -> c_int {
        self.read(layout().source)
    }

    pub fn tag(self) -> c_int {
        self.read(layout().source + 1)
    }

    pub fn error(self) -> c_int {
        self.read(layout().source + 2)
    }

    pub fn length(self) -> Length {
        let [low, high] =
            [0, 1].map(|it| u64::from(self.read(layout().received + it).cast_unsigned()));
        Length::from_bits(high >> 1 << 32 | low)
    }

    pub fn cancelled(self) -> bool {
        self.read(layout().received + 1) & 1 == 1
    }

    /// Copies every word of the status.
    pub fn copy_to(self, other: Self) {
        // SAFETY: the callers of `new` vouched for both.
        unsafe { self.0.copy_to(other.0, layout().words) }
    }

    #[inline(always)]
    fn read(self, word: usize) -> c_int {
        // SAFETY: the layout's words are inside the status.
        unsafe { self.0.add(word).read() }
    }

    #[inline(always)]
    fn write<const N: usize>(self, word: usize, values: [c_int; N]) {
        // SAFETY: as in `read`.
        unsafe { self.0.add(word).cast().write(values) }
    }
}

#[inline(always)]
fn layout() -> StatusLayout {
    abi().family.status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{Abi, FAMILIES};

    #[test]
    fn layouts_agree_with_the_constants_for_fortran() {
        for column in 0..FAMILIES.len() {
            let abi = Abi::new(column, &[0; 256]);
            let StatusLayout { words, source, received } = abi.family.status;
            let expected = [abi.F_STATUS_SIZE, abi.F_SOURCE, abi.F_TAG, abi.F_ERROR];
            assert_eq!([words, source, source + 1, source + 2], expected.map(|it| it as usize));
            assert!(received + 2 <= source || (source + 3..=words - 2).contains(&received));
        }
    }

    #[test]
    fn length_past_32_bits_and_cancellation_are_kept() {
        let mut stored = StoredStatus([-1; 8]);
        // SAFETY: it outlives its uses.
        let status = unsafe { StatusRef::new(NonNull::from(&mut stored)) };
        status.set(7, 8, Length::new((3 << 32) + 5), true);
        assert_eq!((status.length(), status.cancelled()), (Length::new((3 << 32) + 5), true));
        assert_eq!(stored.0[..5], [7, 8, -1, 5, 0b111]);
    }
}
