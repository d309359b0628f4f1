//! Typed memory lent to an operation.

use std::ops::Range;

use super::Datatype;
use crate::{Buffer, Error, Result, TypeHash, error};

/// Some elements of one type. Like a [`Buffer`], it borrows nothing that the compiler can see.
#[derive(Clone, Debug)]
pub struct Data {
    start: *mut u8,
    count: usize,
    datatype: Datatype,
    element: TypeHash,
}

// SAFETY: whoever made it vouched for its memory, on whichever thread makes progress.
unsafe impl Send for Data {}
// SAFETY: as above.
unsafe impl Sync for Data {}

impl Data {
    /// No elements.
    pub const EMPTY: Self = Self {
        start: std::ptr::dangling_mut(),
        count: 0,
        datatype: Datatype::BYTE,
        element: TypeHash::UNTYPED,
    };

    /// The `count` elements of `datatype` at `start`. Fails if they cannot exist.
    ///
    /// # Safety
    /// As for [`Buffer::from_raw`], over the bytes of those elements.
    #[inline(always)]
    pub unsafe fn from_raw(start: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        match count.checked_mul(datatype.size()).filter(|&bytes| bytes <= isize::MAX as usize) {
            None => Err(too_many(count, datatype.size())),
            Some(1..) if start.is_null() => Err(no_address(count)),
            Some(_) => {
                let (start, datatype) = (start.cast_mut(), datatype.clone());
                Ok(Self { start, count, datatype, element: TypeHash::UNTYPED })
            }
        }
    }

    /// Makes point-to-point messages of it match only those with the same `element`, or none.
    #[inline]
    #[must_use]
    pub fn typed(self, element: TypeHash) -> Self {
        Self { element, ..self }
    }

    /// What [`typed`](Self::typed) set.
    #[inline]
    pub fn element(&self) -> TypeHash {
        self.element
    }

    /// The address of the first element.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// How many elements there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their type.
    #[inline]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// How many bytes of data they hold.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// Some of the elements.
    #[inline]
    #[must_use]
    pub fn slice(&self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.count);
        let start = self.start.wrapping_add(elements.start * self.datatype.size());
        Self { start, count: elements.len(), ..self.clone() }
    }

    /// The bytes of the elements, in order.
    #[inline(always)]
    pub fn buffer(&self) -> Buffer {
        // SAFETY: `from_raw` vouches for the same bytes.
        unsafe { Buffer::from_raw(self.start, self.bytes()) }
    }
}

#[cold]
fn too_many(count: usize, size: usize) -> Error {
    error!(Count, "{count} elements of {size} bytes are more than memory can hold: check the count")
}

#[cold]
fn no_address(count: usize) -> Error {
    error!(Buffer, "the buffer is null but the count is {count}: pass the address of the data")
}
