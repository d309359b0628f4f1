//! All that differs between the two ABIs: constants, the width of a handle, and the status.

mod status;

use std::ffi::c_int;

pub use status::{Layout, MpichStatus, StandardStatus};

/// The standard ABI of MPI 5.
pub enum Standard {}

/// The ABI of MPICH, which Intel MPI shares.
pub enum Mpich {}

/// A binary interface of MPI.
pub trait Abi: Constants + 'static {
    /// `MPI_Comm`, `MPI_Request` and most other handles.
    type Handle: Handle;
    /// `MPI_Status`.
    type Status: Layout;
    /// What to call it.
    const NAME: &str;
    /// Set in the handle of every object that a program makes, to tell it from predefined ones.
    const MADE_BITS: usize;
}

impl Abi for Standard {
    type Handle = usize;
    type Status = StandardStatus;
    const NAME: &str = "standard";
    const MADE_BITS: usize = 0;
}

impl Abi for Mpich {
    type Handle = c_int;
    type Status = MpichStatus;
    const NAME: &str = "MPICH";
    const MADE_BITS: usize = 0xc000_0000;
}

/// A handle as C holds it. Inside this library it is a plain word.
pub trait Handle: Copy + 'static {
    fn word(self) -> usize;
    fn from_word(word: usize) -> Self;
}

impl Handle for usize {
    #[inline(always)]
    fn word(self) -> usize {
        self
    }

    #[inline(always)]
    fn from_word(word: usize) -> Self {
        word
    }
}

impl Handle for c_int {
    #[inline(always)]
    fn word(self) -> usize {
        self.cast_unsigned() as usize
    }

    #[inline(always)]
    fn from_word(word: usize) -> Self {
        word as Self
    }
}

/// A row of `table/constants.txt`, in one ABI.
pub struct Constant {
    pub name: &'static str,
    pub c_type: &'static str,
    pub value: i64,
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// The value of the constant `name`. The layers below know their types, operations and error
/// classes by their C names, so no list here repeats theirs.
pub const fn value_of<A: Abi>(name: &str) -> i64 {
    let mut at = 0;
    while !A::ALL[at].name.eq_ignore_ascii_case(name) {
        at += 1;
    }
    A::ALL[at].value
}

/// The name of the constant of this C type and value, if there is one.
pub fn name_of<A: Abi>(c_type: &str, value: usize) -> Option<&'static str> {
    let is_it = |constant: &&Constant| constant.c_type == c_type && constant.value == value as i64;
    A::ALL.iter().find(is_it).map(|constant| constant.name)
}
