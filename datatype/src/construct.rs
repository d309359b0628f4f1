//! MPI's constructors of datatypes, other than those of arrays.

use crate::Result;
use crate::type_map::{TypeMap, overflow};
use crate::{Datatype, Pair, Representation};

impl Datatype {
    /// `count` elements, one after another.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.derive(self.block(count)?)
    }

    /// `count` blocks of `length` elements, whose starts are `stride` bytes apart.
    pub fn strided(&self, count: usize, length: usize, stride: isize) -> Result<Self> {
        self.derive(self.block(length)?.repeated(count, stride)?)
    }

    /// Blocks, each a number of elements at a displacement in bytes.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        let placed = |(length, displacement)| self.block(length)?.shifted(displacement);
        self.derive(TypeMap::joined(blocks.into_iter().map(placed))?)
    }

    /// Fields, each a number of elements at a displacement in bytes, and their type.
    pub fn structure<'a>(
        fields: impl IntoIterator<Item = (usize, isize, &'a Self)>,
    ) -> Result<Self> {
        let mut representation = Representation::NATIVE;
        let map = TypeMap::joined(fields.into_iter().map(|(length, displacement, datatype)| {
            representation = datatype.representation;
            datatype.block(length)?.shifted(displacement)
        }))?;
        Self::from_map(map, representation, None)
    }

    /// The same data, with other bounds.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        self.derive(self.map().resized(lower, extent)?)
    }

    /// MPI-1's `MPI_LB` or `MPI_UB`, which holds no data and sets one bound of what it is part of.
    pub fn marker(is_upper: bool) -> Self {
        Self::BYTE.derive(TypeMap::marker(is_upper)).expect("it is empty")
    }

    /// A value and its index, laid out as a C struct of the two.
    pub fn pair(pair: Pair, representation: Representation) -> Self {
        let [value, index] = pair.members().map(|basic| TypeMap::basic(basic, representation));
        let offset = value.size.next_multiple_of(index.size);
        TypeMap::joined([Ok(value), index.shifted(offset as isize)])
            .and_then(|map| Self::from_map(map, representation, Some(pair)))
            .expect("a pair is small")
    }

    /// A type of the same signature whose elements have no gaps, within them or between.
    pub fn packed(&self) -> Self {
        match &self.derived {
            None => self.clone(),
            Some(derived) => self.derive(derived.map.packed()).expect("its size is an extent"),
        }
    }

    /// The bytes that `count` extents span. Fails if an address cannot.
    pub fn extents(&self, count: impl TryInto<isize>) -> Result<isize> {
        let bytes = count.try_into().ok().and_then(|count| count.checked_mul(self.extent()));
        bytes.ok_or_else(overflow)
    }

    fn block(&self, length: usize) -> Result<TypeMap> {
        self.map().repeated(length, self.extent())
    }

    pub(super) fn derive(&self, map: TypeMap) -> Result<Self> {
        Self::from_map(map, self.representation, None)
    }
}
