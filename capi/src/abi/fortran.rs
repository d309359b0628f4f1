//! What differs when the caller, or a callback, is written in Fortran.

/// The language of a callback. A Fortran callback takes its arguments by address, sees handles as integers, and
/// returns its code through its last argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Fortran,
}

/// A string of Fortran's, which is padded with blanks and has no closing zero, or the first of an array of them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Characters {
    pub start: *mut u8,
    pub len: usize,
}

impl Characters {
    pub fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The string at `index` of the array that starts with this string.
    pub fn at(self, index: usize) -> Self {
        Self { start: self.start.wrapping_add(index * self.len), ..self }
    }

    /// The string with a closing zero and no trailing blanks. If `is_stripped`, leading blanks go too.
    ///
    /// # Safety
    /// `self` describes a string of the program's.
    pub unsafe fn to_c(self, is_stripped: bool) -> Vec<u8> {
        // An empty string may have any address.
        let first = if self.len == 0 { std::ptr::dangling() } else { self.start.cast_const() };
        // SAFETY: the caller vouches for it.
        let text = unsafe { std::slice::from_raw_parts(first, self.len) };
        let end = text.iter().rposition(|&it| it != b' ').map_or(0, |last| last + 1);
        let start = text[..end].iter().take_while(|&&it| is_stripped && it == b' ').count();
        [&text[start..end], &[0]].concat()
    }
}
