//! The processes of a group, by rank.

use std::num::NonZeroU32;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::{PeerId, Rank};

/// An ordered set of processes: a stride or a lattice where it can be, and a table only where it must.
/// Cloning one is cheap.
#[derive(Clone, Debug, Eq)]
pub struct Members {
    first: PeerId,
    /// It wraps, and so may go backwards.
    stride: u32,
    len: u32,
    /// `None` if the stride describes the members.
    shape: Option<Arc<Shape>>,
}

#[derive(Debug, PartialEq, Eq)]
enum Shape {
    Table(Box<[PeerId]>),
    /// Nested strides, from the innermost, as in a plane of a grid. There are at least two.
    Lattice(Box<[Axis]>),
}

/// One of the nested strides of a lattice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    len: NonZeroU32,
    stride: i32,
}

type Axes = SmallVec<[Axis; 4]>;

impl Axis {
    /// `len` places that are `stride` apart. Panics if `len` is 0.
    pub fn new(len: u32, stride: i32) -> Self {
        Self { len: NonZeroU32::new(len).expect("an axis has a place"), stride }
    }

    /// How many places the axis has.
    pub fn places(self) -> u32 {
        self.len.get()
    }

    /// How far apart its places are.
    pub fn stride(self) -> i32 {
        self.stride
    }

    /// How far apart its ends are.
    fn span(self) -> u32 {
        (self.len.get() - 1) * self.stride.unsigned_abs()
    }
}

impl Members {
    /// The processes whose ids are in `peers`.
    pub fn range(peers: std::ops::Range<PeerId>) -> Self {
        let first = if peers.is_empty() { 0 } else { peers.start };
        Self { first, stride: 1, len: peers.len() as u32, shape: None }
    }

    /// The given processes, which all differ.
    pub fn new(peers: &[PeerId]) -> Self {
        let (first, stride) = match *peers {
            [] => (0, 1),
            [only] => (only, 1),
            [first, second, ..] => (first, second.wrapping_sub(first)),
        };
        let is_regular = peers.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);
        let shape = (!is_regular).then(|| Arc::new(Shape::Table(peers.into())));
        Self { first, stride, len: peers.len() as u32, shape }
    }

    /// The processes of the lattice that starts at `first`, with `axes` from the innermost. They all differ.
    pub fn lattice(first: PeerId, axes: &[Axis]) -> Self {
        let mut merged = Axes::new();
        for &axis in axes.iter().filter(|axis| axis.places() > 1) {
            match merged.last_mut() {
                Some(last)
                    if i64::from(last.stride) * i64::from(last.places()) == axis.stride.into() =>
                {
                    *last = Axis::new(last.places() * axis.places(), last.stride);
                }
                _ => merged.push(axis),
            }
        }
        let len = merged.iter().map(|axis| axis.places()).product();
        let stride = merged.first().map_or(1, |axis| axis.stride.cast_unsigned());
        let shape = (merged.len() > 1).then(|| Arc::new(Shape::Lattice(merged[..].into())));
        let lattice = Self { first, stride, len, shape };
        // `rank_of` finds a process by division, which axes that interleave would defeat.
        merged.sort_by_key(|axis| axis.stride.unsigned_abs());
        if are_nested(&merged) { lattice } else { lattice.iter().collect() }
    }

    /// The members whose ranks form the [`lattice`](Self::lattice) of `first` and `axes`. Unless the result
    /// needs a table, its cost does not depend on its length.
    #[must_use]
    pub fn select(&self, first: Rank, axes: &[Axis]) -> Self {
        let peer = |rank| self.get(rank).expect("the ranks are those of members");
        let listed = || Self::lattice(first, axes).iter().map(peer).collect();
        self.select_lattice(first, axes).unwrap_or_else(listed)
    }

    /// As [`select`](Self::select), but `None` if the result needs a table of its own.
    pub fn select_lattice(&self, first: Rank, axes: &[Axis]) -> Option<Self> {
        let ranks = Self::lattice(first, axes);
        if ranks.len == self.len && ranks.stride() == Some(1) {
            return Some(self.clone());
        }
        Some(Self::lattice(self.get(first)?, &self.axes_of(first, axes)?))
    }

    /// Translates a lattice of ranks into one of processes. That is possible if no step along it carries
    /// from one of this set's own axes into the next.
    fn axes_of(&self, first: Rank, of_ranks: &[Axis]) -> Option<Axes> {
        let (own, mut result) = (self.axes()?, Axes::new());
        let of_ranks = of_ranks.iter().filter(|axis| axis.places() > 1);
        if let [only] = own[..] {
            return Some(
                of_ranks.map(|it| Axis { stride: it.stride * only.stride, ..*it }).collect(),
            );
        }
        let mut reached: SmallVec<[u32; 4]> = digits(&own, first).map(|it| it.0).collect();
        for axis in of_ranks {
            let (mut left, mut step) = (axis.places(), u32::try_from(axis.stride).ok()?);
            for (own, reached) in own.iter().zip(&mut reached) {
                if step.is_multiple_of(own.places()) {
                    step /= own.places();
                } else if left > 1 {
                    let places = own.places().div_ceil(step).min(left);
                    *reached += (places - 1) * step;
                    let wraps = places * step == own.places() && left.is_multiple_of(places);
                    if *reached >= own.places() || (places < left && !wraps) {
                        return None;
                    }
                    result.push(Axis::new(places, own.stride * step.cast_signed()));
                    (left, step) = (left / places, 1);
                }
            }
        }
        Some(result)
    }

    /// How many there are.
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The process that has `rank`, if any does.
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<PeerId> {
        match self.shape.as_deref() {
            None => {
                (rank < self.len).then(|| self.first.wrapping_add(rank.wrapping_mul(self.stride)))
            }
            Some(Shape::Table(table)) => table.get(rank as usize).copied(),
            Some(Shape::Lattice(axes)) => (rank < self.len).then(|| {
                digits(axes, rank).fold(self.first, |peer, (digit, axis)| {
                    peer.wrapping_add(digit.wrapping_mul(axis.stride.cast_unsigned()))
                })
            }),
        }
    }

    /// The processes, in the order of their ranks.
    pub fn iter(&self) -> impl Iterator<Item = PeerId> {
        (0..self.len).filter_map(|rank| self.get(rank))
    }

    /// The distance from each member's id to the next one's, if it is always the same.
    pub fn stride(&self) -> Option<i32> {
        self.shape.is_none().then_some(self.stride.cast_signed())
    }

    /// The members as a lattice, from the innermost axis. `None` for a table, or if there are no members.
    pub fn axes(&self) -> Option<Axes> {
        match self.shape.as_deref() {
            None => {
                Some([Axis { len: self.len.try_into().ok()?, stride: self.stride()? }][..].into())
            }
            Some(Shape::Table(_)) => None,
            Some(Shape::Lattice(axes)) => Some(axes[..].into()),
        }
    }

    /// The highest id of a member.
    pub fn highest(&self) -> Option<PeerId> {
        let rise =
            |axes: Axes| axes.iter().filter(|it| it.stride > 0).map(|it| it.span()).sum::<u32>();
        self.axes().map(|axes| self.first + rise(axes)).or_else(|| self.iter().max())
    }

    /// Whether the ids only rise with the rank, or only fall.
    pub fn is_monotone(&self) -> bool {
        let Some(axes) = self.axes() else {
            return self.iter().is_sorted() || self.iter().is_sorted_by(|a, b| a > b);
        };
        are_nested(&axes) && axes.iter().all(|axis| (axis.stride > 0) == (axes[0].stride > 0))
    }

    /// As [`rank_of`](Self::rank_of), for many questions.
    pub fn index(&self) -> impl Fn(PeerId) -> Option<Rank> {
        let ranks = self.table().map(|it| it.iter().copied().zip(0..).collect::<HashMap<_, _>>());
        move |peer| ranks.as_ref().map_or_else(|| self.rank_of(peer), |it| it.get(&peer).copied())
    }

    /// The rank of `peer`, if it is one of them. A table is searched from end to end.
    pub fn rank_of(&self, peer: PeerId) -> Option<Rank> {
        let rank = match self.shape.as_deref() {
            None => peer.abs_diff(self.first) / self.stride.cast_signed().unsigned_abs(),
            Some(Shape::Table(table)) => table.iter().position(|&it| it == peer)? as Rank,
            Some(Shape::Lattice(axes)) => rank_in(axes, self.highest()?.checked_sub(peer)?)?,
        };
        (self.get(rank) == Some(peer)).then_some(rank)
    }

    fn table(&self) -> Option<&[PeerId]> {
        match self.shape.as_deref()? {
            Shape::Table(table) => Some(table),
            Shape::Lattice(_) => None,
        }
    }
}

/// The place of `rank` along each of `axes`.
#[inline(always)]
fn digits(axes: &[Axis], mut rank: Rank) -> impl Iterator<Item = (u32, Axis)> {
    axes.iter().map(move |&axis| {
        let digit = rank % axis.len;
        rank /= axis.len;
        (digit, axis)
    })
}

/// Whether each axis steps over all that the axes before it span.
fn are_nested(axes: &[Axis]) -> bool {
    let span = |span, axis: &Axis| (axis.stride.unsigned_abs() > span).then(|| span + axis.span());
    axes.iter().try_fold(0, span).is_some()
}

/// The only rank of a lattice whose id can be `below` the highest.
fn rank_in(axes: &[Axis], mut below: u32) -> Option<Rank> {
    let weigh = |weight: &mut u32, &axis: &Axis| {
        Some((std::mem::replace(weight, *weight * axis.places()), axis))
    };
    let mut weighted: SmallVec<[_; 4]> = axes.iter().scan(1, weigh).collect();
    weighted.sort_by_key(|(_, axis)| axis.stride.unsigned_abs());
    weighted.iter().rev().try_fold(0, |rank, (weight, axis)| {
        let steps = below / axis.stride.unsigned_abs();
        below %= axis.stride.unsigned_abs();
        let from_start = (axis.places() - 1).checked_sub(steps)?;
        Some(rank + weight * if axis.stride > 0 { from_start } else { steps })
    })
}

impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        // Only a table and a lattice can describe the same members differently.
        match self.table().is_some() == other.table().is_some() {
            true => {
                (self.first, self.stride, self.len, &self.shape)
                    == (other.first, other.stride, other.len, &other.shape)
            }
            false => self.len == other.len && self.iter().eq(other.iter()),
        }
    }
}

impl FromIterator<PeerId> for Members {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        Self::new(&peers.into_iter().collect::<SmallVec<[_; 16]>>())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A lattice within `0..len`: some digits of a mixed radix, in any order and direction.
    fn random_lattice(random: &mut Rng, len: u32) -> (u32, Vec<Axis>) {
        let (mut first, mut axes, mut weight) = (0, Vec::new(), 1);
        while weight * 2 <= len {
            let radix = random.u32(2..=(len / weight).min(6));
            match random.u8(..6) {
                0 => first += weight * random.u32(..radix),
                1 => {
                    first += weight * (radix - 1);
                    axes.push(Axis::new(radix, -weight.cast_signed()));
                }
                _ => axes.push(Axis::new(radix, weight.cast_signed())),
            }
            weight *= radix;
        }
        if random.bool() {
            random.shuffle(&mut axes);
        }
        (first, axes)
    }

    fn listed(first: u32, axes: &[Axis]) -> Vec<u32> {
        axes.iter().fold(vec![first], |inner, axis| {
            let shifts = (0..axis.places().cast_signed()).map(|place| place * axis.stride);
            shifts.flat_map(|by| inner.iter().map(move |it| it.wrapping_add_signed(by))).collect()
        })
    }

    #[test]
    fn lattices_and_their_selections_answer_as_their_lists_do() {
        for seed in 0..2000 {
            let random = &mut Rng::with_seed(seed);
            let (mut members, mut list) = (Members::range(3..203), Vec::from_iter(3..203));
            for _ in 0..3 {
                let (first, axes) = random_lattice(random, members.len());
                members = members.select(first, &axes);
                list = listed(first, &axes).into_iter().map(|it| list[it as usize]).collect();
                assert_eq!(Vec::from_iter(members.iter()), list, "seed {seed}");
                assert_eq!(members, Members::new(&list));
                assert_eq!(members.highest(), list.iter().copied().max());
                assert_eq!(
                    members.is_monotone(),
                    list.is_sorted() || list.iter().rev().is_sorted()
                );
                let mut ranks = [None; 210];
                (0..).zip(&list).for_each(|(rank, &peer)| ranks[peer as usize] = Some(rank));
                assert!((0..210).map(|peer| members.rank_of(peer)).eq(ranks), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_plane_of_a_subgrid_needs_no_table() {
        let axes = [Axis::new(100, 1), Axis::new(100, 10_000), Axis::new(100, 1_000_000)];
        let cube = Members::range(0..100_000_000).select(300, &axes);
        let plane = cube.select(700, &[Axis::new(100, 1), Axis::new(100, 10_000)]);
        assert_eq!(plane.axes().unwrap()[..], [axes[0], axes[2]]);
        assert_eq!(plane.get(205), Some(2_070_305));
    }
}
