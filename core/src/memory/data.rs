//! Typed memory lent to an operation.

use std::ops::Range;

use crate::datatype::Representation;
use crate::{Buffer, Datatype, Result, TypeHash};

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

    /// The `count` elements of `datatype` at `start`, which is null if the type's displacements are
    /// addresses. Fails if they cannot exist.
    ///
    /// # Safety
    /// As for [`Buffer::from_raw`], over the bytes of those elements.
    #[inline(always)]
    pub unsafe fn from_raw(start: *const u8, count: usize, datatype: Datatype) -> Result<Self> {
        if datatype.bytes_of(count)? > 0 {
            datatype.check_elements(start, count)?;
        }
        Ok(Self { start: start.cast_mut(), count, datatype, element: TypeHash::UNTYPED })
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

    /// A size that is the same on every rank whose data has the same signature.
    #[inline]
    pub fn canonical_bytes(&self) -> usize {
        match self.datatype.representation() {
            Representation::CANONICAL => self.bytes(),
            _ => self.count * self.datatype.size_in(Representation::CANONICAL),
        }
    }

    /// The last place between two values that is not after `offset`. Both are canonical.
    pub fn boundary_before(&self, offset: usize) -> usize {
        let values = self.datatype.signature().within(offset, Representation::CANONICAL);
        values.bytes_in(Representation::CANONICAL)
    }

    /// Where a canonical `offset` falls in [`buffer`](Self::buffer).
    pub fn local_offset(&self, offset: usize) -> usize {
        let values = self.datatype.signature().within(offset, Representation::CANONICAL);
        offset - values.bytes_in(Representation::CANONICAL)
            + values.bytes_in(self.datatype.representation())
    }

    /// Some of the elements.
    #[inline]
    #[must_use]
    pub fn slice(&self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.count);
        let offset = self.datatype.extent().wrapping_mul(elements.start as isize);
        Self { start: self.start.wrapping_offset(offset), count: elements.len(), ..self.clone() }
    }

    /// As many elements of the same type, at `start`.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    #[inline(always)]
    #[must_use]
    pub unsafe fn relocated(&self, start: *mut u8) -> Self {
        Self { start, ..self.clone() }
    }

    /// The bytes of the elements, in order, if they are in host memory. For a program's, see [`located`](Self::located).
    #[inline(always)]
    pub fn buffer(&self) -> Buffer {
        let (start, len) = (self.start, self.bytes());
        // SAFETY: `from_raw` vouches for the same bytes.
        unsafe {
            match self.datatype.shape_or_basic() {
                Err(basic) => Buffer::of_basics(start, len, basic),
                Ok(shape) => Buffer::of_elements(start, len, shape),
            }
        }
    }

    /// Copies `from`, which has as many bytes, and either is this very data or does not overlap it.
    #[inline]
    pub fn copy_from(&self, from: &Self) {
        if !self.is(from) {
            self.buffer().copy_from(&from.buffer());
        }
    }

    /// Whether `other` is the same elements.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        let derived = |data: &Self| data.datatype.shape().map(std::ptr::from_ref);
        self.start == other.start && self.count == other.count && derived(self) == derived(other)
    }
}
