//! Handles as integers. Every handle fits in one as it is.

use std::ffi::c_int;

use crate::abi::Handle;

pub fn to_int(handle: impl Handle) -> c_int {
    c_int::from_word(handle.word())
}

pub fn from_int<H: Handle>(number: c_int) -> H {
    H::from_word(number.word())
}
