//! Strings, which in Fortran are padded with blanks.

use std::ffi::{c_char, c_int};

use crate::abi::{Characters, abi};

/// C's copy of a string that the program gives.
pub struct FortranTextIn(Vec<u8>);

impl FortranTextIn {
    pub unsafe fn new(text: Characters, is_stripped: bool) -> Self {
        Self(unsafe { text.to_c(is_stripped) })
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// Room for a string that C's entry returns. It holds no zero byte until the entry has written one.
pub struct FortranTextOut(Characters, Vec<u8>);

impl FortranTextOut {
    /// The program's variable may be shorter than the standard asks, so the room is enough for any limit.
    pub fn new(variable: Characters) -> Self {
        let longest = abi().MAX_LIBRARY_VERSION_STRING.max(abi().MAX_PORT_NAME) as usize;
        Self(variable, vec![b' '; variable.len.max(longest) + 1])
    }

    pub fn as_ptr(&mut self) -> *mut c_char {
        self.1.as_mut_ptr().cast()
    }

    pub unsafe fn write_back(self) {
        let Self(variable, mut room) = self;
        if let Some(end) = room.iter().position(|&it| it == 0) {
            room[end..].fill(b' ');
            unsafe { variable.start.copy_from_nonoverlapping(room.as_ptr(), variable.len) };
        }
    }
}

/// An argument that gives a variable's length and gets a string's length. C counts the closing zero in both, and
/// Fortran does not. A length of 0 only asks for the string's length.
pub struct FortranTextLength(*mut c_int, c_int);

impl FortranTextLength {
    pub unsafe fn new(variable: *mut c_int) -> Self {
        let length = unsafe { *variable };
        Self(variable, length.saturating_add((length > 0).into()))
    }

    pub fn as_ptr(&mut self) -> *mut c_int {
        &raw mut self.1
    }

    pub unsafe fn write_back(self) {
        unsafe { *self.0 = self.1 - c_int::from(self.1 > 0) };
    }
}
