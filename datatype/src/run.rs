//! The forms in which a layout's bytes are copied fastest.

use std::ops::RangeInclusive;

use crate::Stripe;

/// Some packed bytes, as one loop copies them.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each variant's sentence says it all")]
pub enum Run<'a> {
    /// Blocks of one length, evenly spaced.
    Stripe(Stripe),
    /// `count` records of `bytes`, `stride` apart from `offset` on. Each is the same few `fields`.
    Records { offset: isize, stride: isize, count: usize, bytes: usize, fields: &'a [Field] },
    /// Words of `width` bytes, at `offsets` from `offset`.
    Words { offset: isize, width: usize, offsets: &'a [i32] },
}

/// A block of a record.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Where it begins, from the record's own offset.
    pub offset: isize,
    /// Its length in bytes.
    pub len: usize,
}

/// A record has no more fields than this.
const MOST_FIELDS: usize = 16;
/// Blocks that average more words than this are copied faster one by one. It also bounds a table's memory.
const MOST_WORDS_PER_PART: usize = 8;
/// A word is as wide as the blocks allow, within these lengths.
const WORD_BYTES: RangeInclusive<usize> = 4..=64;

/// The blocks of one unit of a layout, listed so that copying them needs no decision for each.
#[derive(Debug)]
pub(crate) enum Table {
    Fields(Box<[Field]>),
    /// The offsets count from the first block's.
    Words {
        first: isize,
        width: usize,
        offsets: Box<[i32]>,
    },
}

impl Table {
    /// The table of a unit of `bytes`, if its `parts` are a few blocks, or many short ones.
    pub fn of(parts: impl ExactSizeIterator<Item = Stripe> + Clone, bytes: usize) -> Option<Self> {
        let blocks = parts
            .clone()
            .flat_map(|it| it.offsets().map(move |offset| Field { offset, len: it.len }));
        if blocks.clone().nth(MOST_FIELDS).is_none() {
            return Some(Self::Fields(blocks.collect()));
        }
        let width =
            WORD_BYTES.rev().find(|&width| parts.clone().all(|it| it.len.is_multiple_of(width)))?;
        if bytes / width > MOST_WORDS_PER_PART * parts.len() {
            return None;
        }
        let first = parts.clone().next()?.offset;
        let words = blocks.flat_map(|it| {
            (0..it.len).step_by(width).map(move |at| it.offset.wrapping_add_unsigned(at))
        });
        let offsets =
            words.map(|it| it.wrapping_sub(first).try_into().ok()).collect::<Option<_>>()?;
        Some(Self::Words { first, width, offsets })
    }
}
