//! The records of which a stream's packet consists. Each is a piece of one access.
//!
//! A record is a head of one word, the expected value if it is a compare and swap, its stripes, and its operand, padded
//! to whole words. The ranks of a window store numbers alike, so the words are native ones.

use weft_core::datatype::Stripe;

use crate::Races;
use crate::update::{Change, Element, MAX_SWAP_BYTES, TargetUpdate};

pub const WORD: usize = 8;
/// The most bytes of the window that one record covers, so that a length and a count each fit in 16 bits.
pub const MOST_BYTES: usize = 32 << 10;

/// A stripe's first word is its offset, this bit and its length. With the bit, its stride and its count follow.
const IS_STRIDED: u64 = 1 << 16;

const FETCHES: u8 = 1 << 2;
const TOLERATES_RACES: u8 = 1 << 3;
const OF_BASICS: u8 = 1 << 4;
const OF_PAIRS: u8 = 1 << 5;

pub struct Record<'a> {
    pub update: TargetUpdate,
    pub races: Races,
    pub bytes: usize,
    stripes: &'a [[u8; WORD]],
    pub operand: &'a [u8],
}

/// Appends a record's head, whose lengths [`end_head`] fills in. Returns where the head is.
pub fn begin_head(to: &mut Vec<u8>, update: &TargetUpdate, races: Races) -> usize {
    let (change, op) = match update.change {
        Change::Keep => (0, 0),
        Change::Replace => (1, 0),
        Change::ReplaceIfEqual(_) => (2, 0),
        Change::Combine(op) => (3, op),
    };
    let (kind, element) = match update.element {
        None => (0, 0),
        Some(Element::Basic(index)) => (OF_BASICS, index),
        Some(Element::Pair(index)) => (OF_PAIRS, index),
    };
    let flags = change
        | kind
        | if update.fetches { FETCHES } else { 0 }
        | if races == Races::Tolerated { TOLERATES_RACES } else { 0 };
    let head = to.len();
    to.extend_from_slice(&[flags, op, element, 0, 0, 0, 0, 0]);
    if let Change::ReplaceIfEqual(expected) = &update.change {
        to.extend_from_slice(expected);
    }
    head
}

/// Appends a stripe of at most [`MOST_BYTES`], whose offset is from the window's start.
#[inline(always)]
pub fn push_stripe(to: &mut Vec<u8>, Stripe { offset, len, stride, count }: Stripe) {
    let first = (offset as u64) << 17 | len as u64;
    if count == 1 {
        to.extend_from_slice(&first.to_ne_bytes());
    } else {
        to.extend_from_slice(&(first | IS_STRIDED).to_ne_bytes());
        to.extend_from_slice(&((stride as u64) << 16 | count as u64).to_ne_bytes());
    }
}

pub fn end_head(to: &mut [u8], head: usize, stripe_bytes: usize, bytes: usize) {
    to[head + 4..head + 6].copy_from_slice(&((stripe_bytes / WORD) as u16).to_ne_bytes());
    to[head + 6..head + 8].copy_from_slice(&(bytes as u16).to_ne_bytes());
}

impl<'a> Record<'a> {
    /// Takes the first record off `packet`. `None` if there is no whole one.
    #[inline(always)]
    pub fn take(packet: &mut &'a [u8]) -> Option<Self> {
        let (&[flags, op, element, _, w0, w1, b0, b1], mut rest) = packet.split_first_chunk()?;
        let change = match flags & 3 {
            0 => Change::Keep,
            1 => Change::Replace,
            2 => Change::ReplaceIfEqual(rest.split_off(..MAX_SWAP_BYTES)?.try_into().ok()?),
            _ => Change::Combine(op),
        };
        let element = match flags & (OF_BASICS | OF_PAIRS) {
            0 => None,
            OF_BASICS => Some(Element::Basic(element)),
            _ => Some(Element::Pair(element)),
        };
        let [words, bytes] = [[w0, w1], [b0, b1]].map(|it| usize::from(u16::from_ne_bytes(it)));
        let stripes = rest.split_off(..words * WORD)?.as_chunks().0;
        let operand_bytes = if change == Change::Keep { 0 } else { bytes };
        let operand = &rest.split_off(..operand_bytes.next_multiple_of(WORD))?[..operand_bytes];
        *packet = rest;
        Some(Self {
            update: TargetUpdate { change, fetches: flags & FETCHES != 0, element },
            races: if flags & TOLERATES_RACES == 0 { Races::Excluded } else { Races::Tolerated },
            bytes,
            stripes,
            operand,
        })
    }

    #[inline(always)]
    pub fn stripes(&self) -> impl Iterator<Item = Stripe> + Clone {
        let mut words = self.stripes.iter().map(|it| u64::from_ne_bytes(*it));
        std::iter::from_fn(move || {
            let first = words.next()?;
            let second = if first & IS_STRIDED == 0 { 1 } else { words.next()? };
            let (offset, stride) = ((first >> 17) as isize, second as isize >> 16);
            Some(Stripe {
                offset,
                len: first as u16 as usize,
                stride,
                count: second as u16 as usize,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_keeps_its_longest_lengths_its_highest_offset_and_a_negative_stride() {
        let stripes = [
            Stripe { offset: (1 << 47) - 1, len: MOST_BYTES, stride: 0, count: 1 },
            Stripe { offset: 1 << 46, len: 1, stride: -(1 << 31), count: MOST_BYTES },
        ];
        let mut packet = Vec::new();
        let head = begin_head(&mut packet, &TargetUpdate::GET, Races::Tolerated);
        stripes.iter().for_each(|&it| push_stripe(&mut packet, it));
        end_head(&mut packet, head, 3 * WORD, MOST_BYTES);

        assert!(Record::take(&mut &packet[..packet.len() - 1]).is_none());
        let record = Record::take(&mut &packet[..]).unwrap();
        assert!(record.update.fetches && record.races == Races::Tolerated);
        assert_eq!(record.bytes, MOST_BYTES);
        assert_eq!(format!("{:?}", Vec::from_iter(record.stripes())), format!("{stripes:?}"));
    }
}
