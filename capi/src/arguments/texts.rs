//! Strings. They are bytes, in whatever encoding the program has.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;

use weft_comm::datatype::Representation;
use weft_comm::{Class, ProcessSet, Result};

use super::{Arg, Check, Out};
use crate::abi::abi;

/// Room for a string, of a size that a body knows.
pub struct StringBuffer(Arg<*mut c_char>);

/// A string of a fixed capacity, and its length.
pub struct TextOut {
    text: NonNull<c_char>,
    capacity: usize,
    length: Out<c_int>,
}

impl StringBuffer {
    /// Stores as much of `text` as fits in `capacity` bytes, with a closing zero.
    pub fn set(&self, text: &[u8], capacity: usize) -> Result<()> {
        if capacity > 0 {
            // SAFETY: see the module's comment.
            unsafe { store(text, self.0.non_null()?, capacity) };
        }
        Ok(())
    }
}

impl TextOut {
    unsafe fn new(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
        capacity: c_int,
    ) -> Result<Self> {
        // SAFETY: see the module's comment.
        let (text, length) = (text.non_null()?, unsafe { Out::new(length) }?);
        Ok(Self { text, capacity: capacity as usize, length })
    }

    /// Stores as much of `text` as fits.
    pub fn set(&self, text: impl AsRef<[u8]>) {
        // SAFETY: the caller of `new` vouched for the capacity.
        self.length.set(unsafe { store(text.as_ref(), self.text, self.capacity) } as c_int);
    }
}

/// Stores as much of `text` as fits, with a closing zero, and returns its length.
///
/// # Safety
/// `to` has room for `capacity` bytes, and `capacity` is not 0.
unsafe fn store(text: &[u8], to: NonNull<c_char>, capacity: usize) -> usize {
    let length = text.len().min(capacity - 1);
    // SAFETY: the caller vouches for the room.
    unsafe {
        to.as_ptr().copy_from_nonoverlapping(text.as_ptr().cast(), length);
        to.add(length).write(0);
    }
    length
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    pub unsafe fn text<'a>(text: Arg<*const c_char>) -> Result<&'a CStr> {
        Ok(unsafe { CStr::from_ptr(text.map(<*const _>::cast_mut).non_null()?.as_ptr()) })
    }

    pub unsafe fn info_key<'a>(key: Arg<*const c_char>) -> Result<&'a CStr> {
        let (text, most) = (unsafe { Self::text(key) }?, abi().family.longest_info_key);
        match text.count_bytes() {
            bytes if (1..=most).contains(&bytes) => Ok(text),
            bytes => Err(key
                .map(|_| format!("{bytes} bytes long"))
                .refuse(Class::InfoKey, &format!("use 1 to {most}"))),
        }
    }

    pub unsafe fn stringtag<'a>(tag: Arg<*const c_char>) -> Result<&'a [u8]> {
        let (text, most) =
            (unsafe { Self::text(tag) }?.to_bytes(), abi().MAX_STRINGTAG_LEN as usize);
        if text.len() > most {
            let tag = tag.map(|_| format!("{} bytes long", text.len()));
            return Err(tag.refuse(Class::Arg, &format!("use at most {most}")));
        }
        Ok(text)
    }

    pub unsafe fn pset(name: Arg<*const c_char>) -> Result<ProcessSet> {
        let text = unsafe { Self::text(name) }?;
        ProcessSet::from_name(text.to_bytes()).ok_or_else(|| {
            let known = ProcessSet::ALL.map(ProcessSet::name).join(" or ");
            name.map(|_| format!("{text:?}")).refuse(Class::Arg, &format!("use {known}"))
        })
    }

    /// The words of a command line, or `None` if the program gives none.
    pub unsafe fn arguments(
        count: Arg<c_int>,
        words: Arg<*mut *mut c_char>,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let count = count.non_negative(Class::Arg)?;
        let bytes = |word: Arg<*mut c_char>| {
            unsafe { Self::text(word.map(<*mut _>::cast_const)) }.map(|it| it.to_bytes().into())
        };
        (count > 0).then(|| unsafe { Self::writable_array(words) }?.each(count, bytes)).transpose()
    }

    pub unsafe fn datarep(name: Arg<*const c_char>) -> Result<Representation> {
        match unsafe { Self::text(name) }? {
            text if text == c"external32" => Ok(Representation::EXTERNAL32),
            text => Err(name
                .map(|_| format!("{text:?}"))
                .refuse(Class::UnsupportedDatarep, "use \"external32\"")),
        }
    }

    pub unsafe fn text_out(text: Arg<*mut c_char>) -> Result<StringBuffer> {
        Ok(StringBuffer(text))
    }

    pub unsafe fn error_string(text: Arg<*mut c_char>, length: Arg<*mut c_int>) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, abi().MAX_ERROR_STRING) }
    }

    pub unsafe fn library_version(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
    ) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, abi().MAX_LIBRARY_VERSION_STRING) }
    }

    pub unsafe fn processor_name(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
    ) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, abi().MAX_PROCESSOR_NAME) }
    }

    pub unsafe fn object_name(text: Arg<*mut c_char>, length: Arg<*mut c_int>) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, abi().MAX_OBJECT_NAME) }
    }
}
