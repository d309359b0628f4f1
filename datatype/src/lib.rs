//! MPI's datatypes: what a message's elements are. Nothing here touches a buffer.
//!
//! A type map is kept as two trees, each the size of its description: a *layout* says where the
//! bytes lie, and a *signature* what they mean. Copying needs only the first, and converting
//! between representations only the second.

mod array;
mod construct;
mod layout;
mod length;
mod outline;
mod predefined;
mod representation;
mod run;
mod shape;
mod signature;
mod type_map;

use std::ops::Range;
use std::sync::Arc;

pub use array::{Axis, Distribution, Order};
pub use layout::Stripe;
pub use length::Length;
pub use outline::Outline;
pub use predefined::{Family, Pair, Predefined, Scalar};
pub use representation::{ByteOrder, LongDouble, Representation};
pub use run::{Field, Run};
pub use shape::Shape;
pub use signature::{Signature, Tally};
use weft_error::{Error, Result, error};

use self::type_map::{Span, TypeMap};

/// The type of an element. Cloning one is cheap, and for a predefined one, free.
#[derive(Clone, Debug)]
pub struct Datatype {
    derived: Option<Arc<Derived>>,
    size: usize,
    /// Which predefined type it is, unless it is derived.
    basic: Predefined,
    /// How the memory that it describes stores numbers. Only in the simulator is that not native.
    representation: Representation,
}

#[derive(Debug)]
struct Derived {
    map: TypeMap,
    bounds: Span,
    shape: Shape,
    pair: Option<Pair>,
}

impl Datatype {
    /// `MPI_BYTE`.
    pub const BYTE: Self = Self::new(Predefined::Byte);

    /// A predefined type.
    #[inline(always)]
    pub const fn new(basic: Predefined) -> Self {
        Self::stored_as(basic, Representation::NATIVE)
    }

    /// A predefined type, as a host of the given kind has it.
    #[inline(always)]
    pub const fn stored_as(basic: Predefined, representation: Representation) -> Self {
        Self { derived: None, size: basic.size_in(representation), basic, representation }
    }

    fn from_map(map: TypeMap, representation: Representation, pair: Option<Pair>) -> Result<Self> {
        let (size, (bounds, map)) = (map.size, map.bounded()?);
        let layout = map.layout.repeated(isize::MAX as usize / size.max(1), bounds.extent);
        let shape = Shape::new(layout, map.signature.clone());
        let derived = Some(Arc::new(Derived { map, bounds, shape, pair }));
        Ok(Self { derived, size, basic: Predefined::Byte, representation })
    }

    /// A clone of a type that is not derived. The compiler then knows that it holds no reference.
    #[inline(always)]
    pub fn clone_basic(&self) -> Self {
        debug_assert!(self.derived.is_none());
        Self { derived: None, ..*self }
    }

    /// How many bytes of data one element holds.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many bytes of data one element would hold in `representation`.
    pub fn size_in(&self, representation: Representation) -> usize {
        match &self.derived {
            None => self.basic.size_in(representation),
            Some(derived) => derived.map.signature.tally().bytes_in(representation),
        }
    }

    /// How far apart elements lie.
    #[inline]
    pub fn extent(&self) -> isize {
        self.derived.as_ref().map_or(self.size as isize, |derived| derived.bounds.extent)
    }

    /// Where an element's extent begins.
    pub fn lower_bound(&self) -> isize {
        self.derived.as_ref().map_or(0, |derived| derived.bounds.lower)
    }

    /// Where an element's extent ends.
    pub fn upper_bound(&self) -> isize {
        self.lower_bound() + self.extent()
    }

    /// Where an element's data begins, and how far it reaches from there.
    pub fn true_bounds(&self) -> (isize, isize) {
        let bounds = self.derived.as_ref().map(|derived| derived.map.true_bounds());
        bounds.map_or((0, self.size as isize), |Span { lower, extent }| (lower, extent))
    }

    /// Whether each byte of an element lies after the one before.
    pub fn ascends(&self) -> bool {
        self.derived.as_ref().is_none_or(|derived| derived.map.layout.ascent().is_some())
    }

    /// The type of value number `index` in a run of elements, and how many from there on are known
    /// to share it.
    pub fn run_at(&self, index: usize) -> (Predefined, usize) {
        self.signature().run_at(index)
    }

    /// Which predefined type it is, if it is one other than a pair.
    #[inline]
    pub fn predefined(&self) -> Option<Predefined> {
        self.derived.is_none().then_some(self.basic)
    }

    /// Which predefined pair it is, if it is one.
    pub fn as_pair(&self) -> Option<Pair> {
        self.derived.as_ref()?.pair
    }

    /// The one predefined type that all its values have, if there is one.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        self.derived.as_ref().map_or(Some(self.basic), |it| it.map.signature.uniform())
    }

    /// The pair that its values begin with, if it is as long as a whole number of those.
    pub fn leading_pair(&self) -> Option<Pair> {
        let members = [0, 1].map(|index| self.signature().run_at(index).0);
        let pair = Pair::ALL.iter().copied().find(|pair| pair.members() == members);
        pair.filter(|_| self.size.is_multiple_of(members[0].size() + members[1].size()))
    }

    /// How the memory that it describes stores numbers.
    #[inline]
    pub fn representation(&self) -> Representation {
        self.representation
    }

    /// How many elements a message of `length` holds, if they are whole.
    pub fn count_in(&self, length: Length) -> Option<usize> {
        let size = length.representation().map_or(self.size, |theirs| self.size_in(theirs));
        let Some(count) = length.bytes().checked_div(size) else { return Some(0) };
        (count * size == length.bytes()).then_some(count)
    }

    /// How many values of predefined types a message of `length` holds, if they are whole.
    pub fn basics_in(&self, length: Length) -> Option<usize> {
        let representation = length.representation().unwrap_or(self.representation);
        let tally = self.signature().within(length.bytes(), representation);
        (tally.bytes_in(representation) == length.bytes()).then_some(tally.basics)
    }

    /// The reverse of [`basics_in`](Self::basics_in), if a status can count so many.
    pub fn length_of(&self, basics: usize) -> Option<Length> {
        let bytes = match basics <= Length::MAX_BYTES {
            true => self.signature().first(basics).bytes_in(self.representation),
            // A tally might overflow.
            false => basics.checked_mul(self.signature().uniform()?.size())?,
        };
        (bytes <= Length::MAX_COUNTED_BYTES).then_some(Length::new(bytes))
    }

    /// Visits in order the stripes that hold the `packed` bytes of a run of elements, with offsets from
    /// the first element's address.
    pub fn walk(&self, packed: Range<usize>, mut visit: impl FnMut(Stripe)) {
        match self.shape() {
            Some(shape) => shape.walk(packed, &mut visit),
            None => Shape::of(self.basic).walk(packed, &mut visit),
        }
    }

    /// Where the `packed` bytes begin, if they are seen to have no gap. The range is not empty.
    pub fn gapless(&self, packed: Range<usize>) -> Option<isize> {
        match self.shape() {
            Some(shape) => shape.gapless(packed),
            None => Some(packed.start.cast_signed()),
        }
    }

    /// The shape of a derived type.
    #[inline(always)]
    pub fn shape(&self) -> Option<&Shape> {
        self.derived.as_ref().map(|derived| &derived.shape)
    }

    /// The shape of a derived type, or else the predefined type that this is.
    #[inline(always)]
    pub fn shape_or_basic(&self) -> Result<&Shape, Predefined> {
        self.shape().ok_or(self.basic)
    }

    /// Fails if `count` elements, which hold some data, cannot lie at `start`.
    #[inline(always)]
    pub fn check_elements(&self, start: *const u8, count: usize) -> Result<()> {
        match &self.derived {
            None if start.is_null() => Err(no_address(count)),
            None => Ok(()),
            Some(derived) => derived.check_elements(start, count),
        }
    }

    /// How many bytes of data `count` elements hold. Fails if no message can have so many.
    #[inline(always)]
    pub fn bytes_of(&self, count: usize) -> Result<usize> {
        let bytes = count.checked_mul(self.size).filter(|&bytes| bytes <= Length::MAX_BYTES);
        bytes.ok_or_else(|| too_many(count, self.size))
    }

    /// What the bytes of one element mean.
    pub fn signature(&self) -> Signature {
        (self.derived.as_ref()).map_or(Signature::of(self.basic), |it| it.map.signature.clone())
    }

    fn map(&self) -> TypeMap {
        match &self.derived {
            None => TypeMap::basic(self.basic, self.representation),
            Some(derived) => derived.map.clone(),
        }
    }
}

impl Derived {
    #[inline(never)]
    fn check_elements(&self, start: *const u8, count: usize) -> Result<()> {
        if start.is_null() && self.map.true_bounds().lower == 0 {
            return Err(no_address(count));
        }
        match self.bounds.extent.checked_mul(count as isize - 1) {
            Some(_) => Ok(()),
            None => Err(too_many(count, self.bounds.extent.unsigned_abs())),
        }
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
