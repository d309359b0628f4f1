//! The sequence of predefined types that a datatype holds, wherever they lie.

use std::ops::{Add, Mul};
use std::sync::Arc;

use crate::Result;
use crate::type_map::overflow;
use crate::{Predefined, Representation, Scalar};

/// A sequence notes its tally after every so many parts, and a search steps over those between.
const PARTS_PER_MARK: usize = 16;
/// A new part is compared with this many of the latest units, to share one.
const UNITS_COMPARED: usize = 8;

/// The types of a datatype's values, in order, kept as some copies of a unit. For questions about a position the unit
/// repeats without end, as it does in a buffer of many elements.
#[derive(Clone, Debug)]
pub struct Signature {
    copies: usize,
    unit: Unit,
}

#[derive(Clone, Debug)]
enum Unit {
    Basic(Predefined),
    Sequence(Arc<Sequence>),
}

/// Parts, one after another. A long struct repeats a few types, so a part only names its unit.
#[derive(Debug, Default)]
pub struct Sequence {
    /// For each part, how many copies it has.
    copies: Vec<usize>,
    /// For each part, its place in `units`.
    places: Vec<u32>,
    units: Vec<(Unit, Tally)>,
    /// The tally before part [`PARTS_PER_MARK`], and before each further multiple of that.
    marks: Vec<Tally>,
    total: Tally,
}

impl Sequence {
    /// Adds a part. Fails if there would be more different ones than can be numbered.
    pub fn push(&mut self, Signature { copies, unit }: Signature) -> Result<()> {
        if copies == 0 {
            return Ok(());
        }
        let mut latest = (0..self.units.len()).rev().take(UNITS_COMPARED);
        let place = latest.find(|&at| self.units[at].0.is(&unit)).unwrap_or_else(|| {
            let tally = unit.tally();
            self.units.push((unit, tally));
            self.units.len() - 1
        });
        let (tally, place) = (self.units[place].1, u32::try_from(place).map_err(|_| overflow())?);
        match self.copies.last_mut() {
            Some(last) if self.places.last() == Some(&place) => *last += copies,
            _ => {
                if !self.places.is_empty() && self.places.len().is_multiple_of(PARTS_PER_MARK) {
                    self.marks.push(self.total);
                }
                self.copies.push(copies);
                self.places.push(place);
            }
        }
        self.total = self.total + tally * copies;
        Ok(())
    }

    pub fn finish(mut self) -> Signature {
        match self.copies[..] {
            [] => Signature::EMPTY,
            [copies] => Signature { copies, unit: self.units.swap_remove(0).0 },
            _ => {
                self.copies.shrink_to_fit();
                self.places.shrink_to_fit();
                self.units.shrink_to_fit();
                self.marks.shrink_to_fit();
                Signature { copies: 1, unit: Unit::Sequence(Arc::new(self)) }
            }
        }
    }

    /// The unit, the number of copies and the tally of each part from `first` on.
    fn parts_from(&self, first: usize) -> impl Iterator<Item = (&Unit, usize, Tally)> {
        self.copies[first..].iter().zip(&self.places[first..]).map(|(&copies, &place)| {
            let (unit, tally) = &self.units[place as usize];
            (unit, copies, *tally * copies)
        })
    }

    /// The unit and the copies of the part in which `position` lies, and the tally before it.
    fn part_at(&self, position: usize, measure: impl Fn(&Tally) -> usize) -> (&Unit, usize, Tally) {
        let groups = self.marks.partition_point(|end| measure(end) <= position);
        let mut before = self.marks[..groups].last().copied().unwrap_or_default();
        for (unit, copies, tally) in self.parts_from(groups * PARTS_PER_MARK) {
            if measure(&(before + tally)) > position {
                return (unit, copies, before);
            }
            before = before + tally;
        }
        unreachable!("the position lies within the sequence")
    }
}

/// How much a stretch of a signature holds: enough to know its size in any representation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// How many values of predefined types there are.
    pub basics: usize,
    fixed_bytes: usize,
    longs: usize,
    long_doubles: usize,
    wide_chars: usize,
}

impl Signature {
    pub(crate) const EMPTY: Self = Self { copies: 0, unit: Unit::Basic(Predefined::Byte) };

    /// One value of a predefined type.
    pub fn of(basic: Predefined) -> Self {
        Self { copies: 1, unit: Unit::Basic(basic) }
    }

    pub(crate) fn repeated(&self, count: usize) -> Self {
        Self { copies: self.copies * count, unit: self.unit.clone() }
    }

    /// The one type that it is made of, if there is only one.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        match self.unit {
            Unit::Basic(basic) => Some(basic),
            Unit::Sequence(_) => None,
        }
    }

    /// How much all its copies hold.
    pub fn tally(&self) -> Tally {
        self.unit.tally() * self.copies
    }

    /// The whole values within the first `bytes`.
    pub fn within(&self, bytes: usize, representation: Representation) -> Tally {
        self.seek(bytes, |tally| tally.bytes_in(representation)).before
    }

    /// The first `basics` values.
    pub fn first(&self, basics: usize) -> Tally {
        self.seek(basics, |tally| tally.basics).before
    }

    /// The type of value number `index`, and how many from there on are known to share it.
    pub fn run_at(&self, index: usize) -> (Predefined, usize) {
        let Found { basic, run, .. } = self.seek(index, |tally| tally.basics);
        (basic, run)
    }

    /// A hash of the first `basics` values, however the type was built.
    pub fn digest(&self, basics: usize) -> u64 {
        self.unit.digest(basics).hash
    }

    /// Finds the value in which `position` lies, by the given measure.
    fn seek(&self, position: usize, measure: impl Fn(&Tally) -> usize) -> Found {
        let (mut unit, mut copies, mut before) = (&self.unit, usize::MAX, Tally::default());
        loop {
            let passed = (position - measure(&before)) / measure(&unit.tally());
            before = before + unit.tally() * passed;
            let sequence = match unit {
                &Unit::Basic(basic) => return Found { before, basic, run: copies - passed },
                Unit::Sequence(sequence) => sequence,
            };
            let earlier_parts;
            (unit, copies, earlier_parts) = sequence.part_at(position - measure(&before), &measure);
            before = before + earlier_parts;
        }
    }
}

struct Found {
    before: Tally,
    basic: Predefined,
    run: usize,
}

/// A stretch of values read as the digits of a number, so that the digests of its parts give its own.
#[derive(Clone, Copy)]
struct Digest {
    hash: u64,
    /// The base, to the power of the number of digits.
    scale: u64,
}

impl Digest {
    const EMPTY: Self = Self { hash: 0, scale: 1 };
    const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

    fn then(self, next: Self) -> Self {
        let hash = self.hash.wrapping_mul(next.scale).wrapping_add(next.hash);
        Self { hash, scale: self.scale.wrapping_mul(next.scale) }
    }

    fn repeated(self, count: usize) -> Self {
        let half = if count > 1 { self.repeated(count / 2) } else { Self::EMPTY };
        half.then(half).then(if count % 2 == 1 { self } else { Self::EMPTY })
    }
}

impl Unit {
    /// The digest of the first `basics` values of endless copies.
    fn digest(&self, basics: usize) -> Digest {
        let sequence = match self {
            &Self::Basic(basic) => {
                return Digest { hash: basic as u64 + 1, scale: Digest::BASE }.repeated(basics);
            }
            Self::Sequence(sequence) => sequence,
        };
        let of_first = |mut left: usize| {
            sequence.parts_from(0).fold(Digest::EMPTY, |digest, (unit, _, tally)| {
                let taken = left.min(tally.basics);
                left -= taken;
                if taken == 0 { digest } else { digest.then(unit.digest(taken)) }
            })
        };
        let each = self.tally().basics;
        let whole = if basics < each { Digest::EMPTY } else { of_first(each) };
        whole.repeated(basics / each).then(of_first(basics % each))
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Basic(ours), Self::Basic(theirs)) => ours == theirs,
            (Self::Sequence(ours), Self::Sequence(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    fn tally(&self) -> Tally {
        match self {
            Self::Basic(basic) => Tally::of(*basic),
            Self::Sequence(sequence) => sequence.total,
        }
    }
}

impl Tally {
    fn of(basic: Predefined) -> Self {
        let (one, scalars) = (Self { basics: 1, ..Self::default() }, basic.scalars());
        match basic.scalar() {
            Scalar::Long | Scalar::ULong => Self { longs: scalars, ..one },
            Scalar::LongDouble => Self { long_doubles: scalars, ..one },
            Scalar::WideChar => Self { wide_chars: scalars, ..one },
            _ => Self { fixed_bytes: basic.size(), ..one },
        }
    }

    /// How many bytes the values take in `representation`.
    pub fn bytes_in(&self, representation: Representation) -> usize {
        self.fixed_bytes
            + self.longs * representation.size_of(Scalar::Long)
            + self.long_doubles * representation.size_of(Scalar::LongDouble)
            + self.wide_chars * representation.size_of(Scalar::WideChar)
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            basics: self.basics + other.basics,
            fixed_bytes: self.fixed_bytes + other.fixed_bytes,
            longs: self.longs + other.longs,
            long_doubles: self.long_doubles + other.long_doubles,
            wide_chars: self.wide_chars + other.wide_chars,
        }
    }
}

impl Mul<usize> for Tally {
    type Output = Self;

    fn mul(self, count: usize) -> Self {
        Self {
            basics: self.basics * count,
            fixed_bytes: self.fixed_bytes * count,
            longs: self.longs * count,
            long_doubles: self.long_doubles * count,
            wide_chars: self.wide_chars * count,
        }
    }
}
