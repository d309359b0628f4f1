//! Data that has a block for each rank.

use std::ops::Range;

use weft_core::{Buffer, Data, Result, TypeHash};

use crate::Scratch;

/// Where a run of elements is cut into blocks.
#[derive(Clone, Debug)]
pub enum BlockBounds {
    /// Into `blocks` of `each`. The first `remainder` have one more.
    Even {
        /// How many blocks there are.
        blocks: usize,
        /// How many elements the shortest has.
        each: usize,
        /// How many elements are left over.
        remainder: usize,
    },
    /// At these elements, from 0 to the total.
    Listed(Vec<usize>),
}

impl BlockBounds {
    /// As evenly as can be.
    #[inline]
    pub fn even(total: usize, blocks: usize) -> Self {
        Self::Even { blocks, each: total / blocks, remainder: total % blocks }
    }

    /// Into blocks of the given lengths, whose sum saturates.
    pub fn of_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0_usize, |end, length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        Self::Listed([0].into_iter().chain(ends).collect())
    }

    /// How many blocks there are.
    #[inline]
    pub fn blocks(&self) -> usize {
        match self {
            Self::Even { blocks, .. } => *blocks,
            Self::Listed(bounds) => bounds.len() - 1,
        }
    }

    /// The elements of some consecutive blocks.
    #[inline]
    pub fn of(&self, blocks: Range<usize>) -> Range<usize> {
        let at = |block: usize| match self {
            Self::Even { each, remainder, .. } => block * each + block.min(*remainder),
            Self::Listed(bounds) => bounds[block],
        };
        at(blocks.start)..at(blocks.end)
    }
}

/// A block of data for each rank, or for each neighbour.
#[derive(Clone, Debug)]
pub enum Blocks {
    /// One after another.
    Adjacent(Data, BlockBounds),
    /// Each anywhere.
    Apart(Vec<Data>),
}

impl Blocks {
    /// What a rank passes where only the root's blocks count.
    pub const NONE: Self = Self::Apart(Vec::new());

    /// `blocks` of `each` elements, which are all that `all` has.
    #[inline]
    pub fn equal(all: Data, blocks: usize, each: usize) -> Self {
        assert_eq!(Some(all.count()), blocks.checked_mul(each));
        Self::Adjacent(all, BlockBounds::Even { blocks, each, remainder: 0 })
    }

    /// How many there are.
    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Self::Adjacent(_, bounds) => bounds.blocks(),
            Self::Apart(blocks) => blocks.len(),
        }
    }

    /// One of them.
    #[inline]
    pub fn get(&self, block: usize) -> Data {
        match self {
            Self::Adjacent(all, bounds) => all.slice(bounds.of(block..block + 1)),
            Self::Apart(blocks) => blocks[block].clone(),
        }
    }

    /// The bytes of one, beside its number.
    #[inline]
    pub(crate) fn with_rank(&self, block: usize) -> (usize, Buffer) {
        (block, self.get(block).buffer())
    }

    /// Some consecutive ones, of blocks that are adjacent.
    #[inline]
    pub(crate) fn span(&self, blocks: Range<usize>) -> Data {
        match self {
            Self::Adjacent(all, bounds) => all.slice(bounds.of(blocks)),
            Self::Apart(_) => unreachable!("blocks that lie apart are staged first"),
        }
    }

    #[inline]
    pub(crate) fn element(&self) -> TypeHash {
        match self {
            Self::Adjacent(all, _) => all.element(),
            Self::Apart(_) => TypeHash::UNTYPED,
        }
    }

    #[inline]
    pub(crate) fn canonical_bytes(&self) -> usize {
        match self {
            Self::Adjacent(all, _) => all.canonical_bytes(),
            Self::Apart(blocks) => blocks.iter().map(Data::canonical_bytes).sum(),
        }
    }

    /// Room for the given blocks, which are of one type, adjacent and in the given order.
    pub(crate) fn stage(&self, order: impl Iterator<Item = usize>) -> Result<(Scratch, Self)> {
        let bounds = BlockBounds::of_lengths(order.map(|block| self.get(block).count()));
        let scratch = Scratch::packed(self.get(0).datatype(), bounds.of(0..bounds.blocks()).end)?;
        let staged = Self::Adjacent(scratch.clone(), bounds);
        Ok((scratch, staged))
    }

    /// Room for blocks like these, which are adjacent, in the same layout.
    pub(crate) fn scratch_like(&self) -> Result<(Scratch, Self)> {
        let Self::Adjacent(all, bounds) = self else { unreachable!("reductions have one buffer") };
        let scratch = Scratch::like(all)?;
        let scratch_like = Self::Adjacent(scratch.clone(), bounds.clone());
        Ok((scratch, scratch_like))
    }

    /// Copies into the given blocks those of `staged`, in turn.
    pub(crate) fn unstage(&self, order: impl Iterator<Item = usize>, staged: &Self) {
        order.enumerate().for_each(|(at, block)| self.get(block).copy_from(&staged.get(at)));
    }
}

/// The `count` blocks from `first` on, round a ring of `blocks`. The second stretch may be empty.
#[inline]
pub(crate) fn ring_ranges(first: usize, count: usize, blocks: usize) -> [Range<usize>; 2] {
    [first..blocks.min(first + count), 0..(first + count).saturating_sub(blocks)]
}
