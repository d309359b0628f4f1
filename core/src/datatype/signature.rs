//! The sequence of predefined types that a datatype holds, wherever they lie.

use std::ops::{Add, Mul};
use std::sync::Arc;

use super::{Predefined, Representation, Scalar};

/// Some copies of a unit. Questions about a position take it to repeat without end, as it does in
/// a buffer of many elements.
#[derive(Clone, Debug)]
pub struct Signature {
    copies: usize,
    unit: Unit,
}

#[derive(Clone, Debug)]
enum Unit {
    Basic(Predefined),
    /// Each part, with the tally up to its end.
    Sequence(Arc<[(Signature, Tally)]>),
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
    pub const EMPTY: Self = Self { copies: 0, unit: Unit::Basic(Predefined::Byte) };

    pub fn of(basic: Predefined) -> Self {
        Self { copies: 1, unit: Unit::Basic(basic) }
    }

    pub fn repeated(&self, count: usize) -> Self {
        Self { copies: self.copies * count, unit: self.unit.clone() }
    }

    /// One part after another.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut merged = Vec::<Self>::new();
        for part in parts.into_iter().filter(|part| part.copies > 0) {
            match merged.last_mut() {
                Some(last) if last.unit.is(&part.unit) => last.copies += part.copies,
                _ => merged.push(part),
            }
        }
        if merged.len() <= 1 {
            return merged.pop().unwrap_or(Self::EMPTY);
        }
        let mut end = Tally::default();
        let with_end = |part: Self| {
            end = end + part.tally();
            (part, end)
        };
        Self { copies: 1, unit: Unit::Sequence(merged.into_iter().map(with_end).collect()) }
    }

    /// The one type that it is made of, if there is only one.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        match self.unit {
            Unit::Basic(basic) => Some(basic),
            Unit::Sequence(_) => None,
        }
    }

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
            let parts = match unit {
                &Unit::Basic(basic) => return Found { before, basic, run: copies - passed },
                Unit::Sequence(parts) => parts,
            };
            let rest = position - measure(&before);
            let index = parts.partition_point(|(_, end)| measure(end) <= rest);
            before = parts[..index].last().map_or(before, |&(_, end)| before + end);
            (unit, copies) = (&parts[index].0.unit, parts[index].0.copies);
        }
    }
}

struct Found {
    before: Tally,
    basic: Predefined,
    run: usize,
}

/// A stretch of values as the digits of a number, so that those of its parts give it.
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
    /// That of the first `basics` values of endless copies.
    fn digest(&self, basics: usize) -> Digest {
        let parts = match self {
            &Self::Basic(basic) => {
                return Digest { hash: basic as u64 + 1, scale: Digest::BASE }.repeated(basics);
            }
            Self::Sequence(parts) => parts,
        };
        let of_first = |mut left: usize| {
            parts.iter().fold(Digest::EMPTY, |digest, (part, _)| {
                let taken = left.min(part.tally().basics);
                left -= taken;
                if taken == 0 { digest } else { digest.then(part.unit.digest(taken)) }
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
            Self::Sequence(parts) => parts[parts.len() - 1].1,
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
