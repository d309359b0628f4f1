//! What copying and converting need to know of any number of elements of a derived type.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::layout::Layout;
use crate::{Predefined, Run, Signature, Stripe};

/// The layout and the signature of a derived type, repeated without end. Offsets count from the first element's
/// address, and the *packed* bytes are the elements' bytes in the order in which they travel.
#[derive(Debug)]
pub struct Shape {
    layout: Layout,
    signature: Signature,
    cached: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// A clone caches nothing yet.
impl Clone for Shape {
    fn clone(&self) -> Self {
        Self::new(self.layout.clone(), self.signature.clone())
    }
}

impl Shape {
    pub(crate) fn new(layout: Layout, signature: Signature) -> Self {
        Self { layout, signature, cached: OnceLock::new() }
    }

    /// The shape of values of a predefined type.
    pub fn of(basic: Predefined) -> Self {
        Self::new(Layout::block(isize::MAX as usize), Signature::of(basic))
    }

    /// What `make` derives from this shape, which is made only once. A shape caches one type of value.
    #[inline]
    pub fn cached<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let cached = Arc::clone(self.cached.get_or_init(|| Arc::new(make())));
        cached.downcast().expect("every caller caches the same type")
    }

    /// What the bytes mean.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The same bytes with no meaning.
    #[must_use]
    pub fn untyped(&self) -> Self {
        Self::new(self.layout.clone(), Signature::of(Predefined::Byte))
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
        self.layout.walk::<false>(0, packed, &mut |run| match run {
            Run::Stripe(stripe) => visit(stripe),
            _ => unreachable!("no table was asked for"),
        });
    }

    /// As [`walk`](Self::walk), in the forms that are copied fastest.
    #[inline]
    pub fn walk_runs(&self, packed: Range<usize>, visit: &mut impl FnMut(Run<'_>)) {
        self.layout.walk::<true>(0, packed, visit);
    }
}
