//! Handles as integers.

use std::ffi::c_int;

use crate::abi::Handle;
use crate::handles::{HandleKind, numbering};

pub fn to_int(handle: Handle, kind: HandleKind) -> c_int {
    numbering::to_number(kind, handle.word())
}

pub fn from_int(number: c_int, kind: HandleKind) -> Handle {
    Handle::from_word(numbering::to_handle(kind, number))
}

/// A file's handle is a pointer in every ABI.
pub fn file_to_int(handle: usize) -> c_int {
    numbering::to_number(HandleKind::File, handle)
}

pub fn file_from_int(number: c_int) -> usize {
    numbering::to_handle(HandleKind::File, number)
}
