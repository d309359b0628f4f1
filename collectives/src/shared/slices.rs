//! How a reduction's data is cut into pieces, and each piece into slices. That decides the order of the operations.

use std::ops::Range;

use super::Levels;

/// A shorter slice is not worth the flags that it takes.
const LEAST_SLICE_BYTES: usize = 4 << 10;
/// A slice stays in the cache while it goes round its group.
const MOST_SLICE_BYTES: usize = 128 << 10;
/// From this length on, a copy of the data costs more than the further steps of accumulating it.
const LEAST_ACCUMULATED_BYTES: usize = 128 << 10;

/// The pieces of a reduction, which go through the levels one after another.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    pub levels: &'a Levels,
    /// Whether each slice of a lowest group goes round that group, from the rank after its owner to the owner.
    /// Otherwise there is one piece, and each group combines its children from first to last.
    pub are_accumulated: bool,
    pub count: usize,
    elements: usize,
    each: usize,
}

impl<'a> Pieces<'a> {
    #[inline(always)]
    pub fn new(levels: &'a Levels, elements: usize, extent: usize) -> Self {
        if elements * extent < LEAST_ACCUMULATED_BYTES {
            return Self { levels, are_accumulated: false, count: 1, elements, each: elements };
        }
        let levels = levels.for_accumulating();
        let count = elements.div_ceil(MOST_SLICE_BYTES / extent * levels.narrowest);
        let each = elements.div_ceil(count).next_multiple_of(16);
        Self { levels, are_accumulated: true, count: elements.div_ceil(each), elements, each }
    }

    /// The elements of a piece.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Range<usize> {
        index * self.each..self.elements.min((index + 1) * self.each)
    }
}

/// How the ranks of a group divide a piece. The *owners* of the slices are spread evenly over the group.
#[derive(Clone)]
pub struct Slices {
    positions: Range<usize>,
    elements: Range<usize>,
    /// How many elements a slice has. The last may have fewer.
    each: usize,
    pub owners: usize,
}

impl Slices {
    #[inline(always)]
    pub fn new(positions: Range<usize>, elements: &Range<usize>, extent: usize) -> Self {
        let (elements, bytes) = (elements.clone(), elements.len() * extent);
        if positions.len() == 1 || bytes < 2 * LEAST_SLICE_BYTES {
            return Self { positions, each: elements.len(), elements, owners: 1 };
        }
        let owners = positions.len().min(bytes / LEAST_SLICE_BYTES);
        let each = elements.len().div_ceil(owners).next_multiple_of(16);
        Self { positions, each, owners: elements.len().div_ceil(each), elements }
    }

    /// The position and the elements of an owner.
    #[inline(always)]
    pub fn owner(&self, index: usize) -> (usize, Range<usize>) {
        let start = self.elements.start + index * self.each;
        let step = if index == 0 { 0 } else { index * self.positions.len() / self.owners };
        (self.positions.start + step, start..self.elements.end.min(start + self.each))
    }

    /// The elements of the rank at `position`, if it is an owner.
    #[inline(always)]
    pub fn owned_by(&self, position: usize) -> Option<Range<usize>> {
        let step = position - self.positions.start;
        let index = match self.owners {
            1 => 0,
            owners => (step * owners).div_ceil(self.positions.len()),
        };
        let (found, elements) = (index < self.owners).then(|| self.owner(index))?;
        (found == position).then_some(elements)
    }

    /// The owners that have some of `wanted`. An empty piece has one owner, whose post shows that it is empty.
    #[inline(always)]
    pub fn owners_of(&self, wanted: &Range<usize>) -> Range<usize> {
        let Range { start, end } = overlap(wanted, &self.elements);
        match self.owners {
            1 => 0..usize::from(start < end || self.elements.is_empty()),
            _ if start == end => 0..0,
            _ => {
                (start - self.elements.start) / self.each
                    ..(end - self.elements.start).div_ceil(self.each)
            }
        }
    }
}

#[inline(always)]
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}
