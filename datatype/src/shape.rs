//! What copying and converting need to know of any number of elements of a derived type.

use std::ops::Range;

use crate::layout::Layout;
use crate::{Predefined, Signature, Stripe};

/// The layout and the signature of a derived type, repeated without end. Offsets count from the first element's
/// address, and the *packed* bytes are the elements' bytes in the order in which they travel.
#[derive(Debug)]
pub struct Shape {
    pub(crate) layout: Layout,
    pub(crate) signature: Signature,
}

impl Shape {
    /// What the bytes mean.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The same bytes with no meaning.
    #[must_use]
    pub fn untyped(&self) -> Self {
        Self { layout: self.layout.clone(), signature: Signature::of(Predefined::Byte) }
    }

    /// Where the first `len` bytes begin, and their type, if they have only one type and no gaps.
    #[inline(never)]
    pub fn as_plain(&self, len: usize) -> Option<(isize, Predefined)> {
        match len {
            0 => Some((0, Predefined::Byte)),
            _ => self.layout.gapless(0..len).zip(self.signature.uniform()),
        }
    }

    /// Where the `packed` bytes begin, if they are seen to have no gap. The range is not empty.
    pub fn gapless(&self, packed: Range<usize>) -> Option<isize> {
        self.layout.gapless(packed)
    }

    /// Visits in order the stripes that hold the `packed` bytes.
    #[inline]
    pub fn walk(&self, packed: Range<usize>, visit: &mut impl FnMut(Stripe)) {
        self.layout.walk(0, packed, visit);
    }
}
