//! A short description of the colours and keys of a split's ranks, where they follow a rule.
//!
//! The rules that programs use, such as `rank / n`, `rank % n == 0` or a coordinate in a grid, have steps from
//! each rank to the next that either seldom change, or repeat. So the ranks first merge their steps into runs.
//! If there are too many, they guess a period from the first runs, and each rank checks the guess against its own
//! arguments. The first rank that it fails for gives an outer period, and so on.

use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};
use weft_collectives::Coll;
use weft_core::{Axis, Members, Rank, Result};

use crate::summary::summarize;

const MOST_RUNS: usize = 32;
const MOST_PERIODS: usize = 4;

/// A rank's colour and key, or the difference between those of two ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub color: i128,
    pub key: i128,
}

/// The points of some consecutive ranks.
#[derive(Serialize, Deserialize)]
struct Runs {
    first: Point,
    last: Point,
    /// The steps from each point to the next, each with how often it comes in a row.
    steps: Vec<(Point, u32)>,
    /// Whether `steps` lacks all but the first [`MOST_RUNS`].
    is_cut: bool,
}

/// The point of each of `size` ranks.
pub struct Pattern {
    size: u32,
    runs: Runs,
    /// Numbers of ranks after which the points repeat, each with how far they have moved by then. Each is a
    /// multiple of the one before, and the runs describe the first.
    periods: Vec<(u32, Point)>,
}

/// Evenly spaced ranks whose keys are evenly spaced.
#[derive(Clone, Copy)]
struct Progression {
    places: u32,
    stride: u32,
    key_step: i128,
}

impl Runs {
    fn new(point: Point) -> Self {
        Self { first: point, last: point, steps: Vec::new(), is_cut: false }
    }

    fn merge(mut self, upper: Self) -> Self {
        if !self.is_cut {
            for (step, count) in [(upper.first - self.last, 1)].into_iter().chain(upper.steps) {
                match self.steps.last_mut() {
                    Some(last) if last.0 == step => last.1 += count,
                    _ => self.steps.push((step, count)),
                }
            }
            self.is_cut = upper.is_cut || self.steps.len() > MOST_RUNS;
            self.steps.truncate(MOST_RUNS);
        }
        Self { last: upper.last, ..self }
    }

    fn at(&self, mut index: u32) -> Point {
        self.steps.iter().fold(self.first, |point, &(step, count)| {
            let taken = count.min(index);
            index -= taken;
            point + step * taken
        })
    }

    /// The shortest period that the steps allow. The first run may be the end of a longer one.
    fn period(&self) -> u32 {
        let (steps, (step, count)) = (&self.steps, self.steps[0]);
        let repeats_after = |&runs: &usize| {
            steps[runs].0 == step
                && steps[runs].1 >= count
                && steps[1..].starts_with(&steps[runs + 1..])
        };
        let period = (1..steps.len()).find(repeats_after).map_or(&steps[..], |it| &steps[1..=it]);
        period.iter().map(|run| run.1).sum()
    }
}

impl Pattern {
    /// The pattern of all ranks' points, if they have one. All ranks get the same.
    ///
    /// Cost: one summary, and one more for each period.
    pub async fn find(coll: &Coll<'_>, own: Point) -> Result<Option<Self>> {
        let (rank, size) = (coll.rank() as Rank, coll.size() as u32);
        let mut pattern = Self::guess(summarize(coll, Runs::new(own), Runs::merge).await?, size);
        while pattern.runs.is_cut {
            let miss = (pattern.at(rank) != own).then_some((rank, own));
            let Some(miss) = summarize(coll, miss, Option::or).await? else { break };
            if !pattern.allow_for(miss) {
                return Ok(None);
            }
        }
        Ok(Some(pattern))
    }

    fn guess(runs: Runs, size: u32) -> Self {
        let period = runs.is_cut.then(|| runs.period());
        let periods = Vec::from_iter(period.map(|it| (it, runs.at(it) - runs.first)));
        Self { size, runs, periods }
    }

    /// Adds a period that ends at the first rank whose point was missed, if that can be one.
    fn allow_for(&mut self, (rank, point): (Rank, Point)) -> bool {
        let nests =
            self.periods.last().is_some_and(|&(it, _)| rank > it && rank.is_multiple_of(it));
        self.periods.push((rank, point - self.runs.first));
        nests && self.periods.len() <= MOST_PERIODS
    }

    /// The point of `rank`.
    pub fn at(&self, mut rank: Rank) -> Point {
        let shift = self.periods.iter().rev().fold(Point::default(), |sum, &(period, shift)| {
            let times = rank / period;
            rank %= period;
            sum + shift * times
        });
        shift + self.runs.at(rank)
    }

    /// Those of `members` that have the colour of rank `own`, by key and then by rank. `None` if they are not
    /// seen to form a lattice.
    pub fn select(&self, members: &Members, own: Rank) -> Option<Members> {
        let inner_len = self.periods.first().map_or(self.size, |period| period.0);
        let (mut first, inner, color_span) = self.within_period(inner_len, own % inner_len)?;
        let (mut axes, mut color_steps) = (vec![inner], Vec::new());
        for (at, &(stride, shift)) in self.periods.iter().enumerate() {
            let outer = self.periods.get(at + 1).map_or(self.size, |period| period.0);
            let places = outer.div_ceil(stride);
            if shift.color == 0 {
                axes.push(Progression { places, stride, key_step: shift.key });
            } else {
                color_steps.push((shift.color.abs(), places));
                first += own % outer / stride * stride;
            }
        }
        // Otherwise two periods could undo each other's change of colour.
        are_nested(color_steps, color_span).then_some(())?;

        // The ranks may end in the middle of a period.
        for axis in &mut axes {
            axis.places = axis.places.min((self.size - first).div_ceil(axis.stride));
        }
        axes.retain(|axis| axis.places > 1);
        let reach = axes.iter().map(|it| u64::from(it.places - 1) * u64::from(it.stride));
        (reach.sum::<u64>() < u64::from(self.size - first)).then_some(())?;

        // The sort is stable, so the axes with equal keys come first, in the order of the ranks.
        axes.sort_by_key(|axis| axis.key_step.abs());
        let key_steps = axes.iter().map(|it| (it.key_step.abs(), it.places));
        are_nested(key_steps.filter(|it| it.0 != 0).collect(), 0).then_some(())?;
        let by_key = |&Progression { places, stride, key_step }: &_| {
            first += if key_step < 0 { (places - 1) * stride } else { 0 };
            Axis::new(places, stride.cast_signed() * if key_step < 0 { -1 } else { 1 })
        };
        let axes = Vec::from_iter(axes.iter().map(by_key));
        Some(members.select(first, &axes))
    }

    /// Among the first `len` ranks: the first that has the colour of rank `own`, all that have it, and how far
    /// apart any two colours are. `None` if those ranks are not a progression.
    fn within_period(&self, len: u32, own: Rank) -> Option<(Rank, Progression, i128)> {
        let (color, mut point, mut rank) = (self.runs.at(own).color, self.runs.first, 0);
        let (mut least, mut most) = (point.color, point.color);
        let mut ranges = Vec::from_iter((point.color == color).then_some(0..1));
        for &(step, count) in &self.runs.steps {
            let count = count.min(len - 1 - rank);
            let steps = match step.color {
                0 => (point.color == color).then_some(1..count + 1),
                by => u32::try_from((color - point.color) / by)
                    .ok()
                    .filter(|&it| (1..=count).contains(&it) && (point + step * it).color == color)
                    .map(|it| it..it + 1),
            };
            ranges.extend(steps.filter(|_| count > 0).map(|it| rank + it.start..rank + it.end));
            (point, rank) = (point + step * count, rank + count);
            (least, most) = (least.min(point.color), most.max(point.color));
        }
        // The keys within a range are evenly spaced, so its first two ranks stand for the others.
        let samples = ranges.iter().flat_map(|range| range.clone().take(2));
        let first = ranges[0].start;
        let second = samples.clone().nth(1).unwrap_or(first + 1);
        let (stride, places) = (second - first, ranges.iter().map(|it| it.len() as u32).sum());
        let key_from_first = |rank| (self.runs.at(rank) - self.runs.at(first)).key;
        let key_step = key_from_first(second);
        let is_in_step = |rank: Rank| {
            (rank - first).is_multiple_of(stride)
                && key_from_first(rank) == key_step * i128::from((rank - first) / stride)
        };
        let is_dense = (ranges.last()?.end - 1 - first) / stride + 1 == places;
        let progression = Progression { places, stride, key_step };
        (is_dense && samples.clone().all(is_in_step)).then_some((first, progression, most - least))
    }
}

/// Whether each of `steps`, which come with how many places they join, is longer than all the shorter ones and
/// `span` together. Each sum of them is then made in only one way.
fn are_nested(mut steps: Vec<(i128, u32)>, span: i128) -> bool {
    steps.sort_unstable();
    let widen = |span, (step, places)| (step > span).then(|| span + step * i128::from(places - 1));
    steps.into_iter().try_fold(span, widen).is_some()
}

impl Add for Point {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { color: self.color + other.color, key: self.key + other.key }
    }
}

impl Sub for Point {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { color: self.color - other.color, key: self.key - other.key }
    }
}

impl Mul<u32> for Point {
    type Output = Self;

    fn mul(self, times: u32) -> Self {
        Self { color: self.color * i128::from(times), key: self.key * i128::from(times) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Rule = fn(i128, i128) -> i128;

    /// Finds the pattern as the ranks would, and compares each selection with a sorted list. Returns whether
    /// every rank's selection was a lattice.
    fn check(size: u32, point: impl Fn(i128) -> (i128, i128)) -> bool {
        let points = (0..size).map(|it| point(it.into())).map(|(color, key)| Point { color, key });
        let points = Vec::from_iter(points);
        let of_chunk =
            |it: &[Point]| it.iter().copied().map(Runs::new).reduce(Runs::merge).unwrap();
        let runs = points.chunks(64).map(of_chunk).reduce(Runs::merge).unwrap();
        let mut pattern = Pattern::guess(runs, size);
        while let Some(miss) = (0..).zip(points.clone()).find(|&(rank, it)| pattern.at(rank) != it)
        {
            assert!(pattern.runs.is_cut);
            if !pattern.allow_for(miss) {
                return false;
            }
        }
        let selects = |&own: &Rank| {
            let Some(selected) = pattern.select(&Members::range(0..size), own) else {
                return false;
            };
            let is_alike = |&it: &Rank| points[it as usize].color == points[own as usize].color;
            let mut expected = Vec::from_iter((0..size).filter(is_alike));
            expected.sort_by_key(|&it| points[it as usize].key);
            assert_eq!(Vec::from_iter(selected.iter()), expected, "rank {own} of {size}");
            true
        };
        let sampled = [0, 1, size / 3, size / 2, size - 2, size - 1];
        sampled.into_iter().filter(selects).count() == sampled.len()
    }

    #[test]
    fn selections_are_those_of_a_sort() {
        let rules: [Rule; 12] = [
            |_, _| 7,
            |rank, _| rank,
            |rank, _| -rank,
            |rank, n| rank / n,
            |rank, n| rank % n,
            |rank, n| rank / n % 3,
            |rank, n| rank / 2 % n,
            |rank, n| (rank % n == 0).into(),
            |rank, n| (rank < n).into(),
            |rank, n| rank % 4 + rank / (4 * n) * 4,
            |rank, n| rank % n - rank / n,
            |rank, n| rank * rank % n,
        ];
        for (color, key) in rules.iter().flat_map(|color| rules.map(|key| (color, key))) {
            for (size, n, m) in [(240, 2, 4), (240, 5, 20), (251, 20, 5), (200, 3, 7), (30, 4, 2)] {
                check(size, |rank| (color(rank, n), key(rank, m)));
            }
        }
    }

    #[test]
    fn usual_splits_give_lattices() {
        for key in [|_, _| 0, |rank, _| rank, |rank, _| -rank] as [Rule; 3] {
            for (size, n) in [(2400, 2), (2400, 48), (2399, 7), (2400, 800)] {
                assert!(check(size, |rank| (rank / n, key(rank, n))));
                assert!(check(size, |rank| (rank % n, key(rank, n))));
                assert!(check(size, |rank| ((rank < n).into(), key(rank, n))));
            }
            assert!(check(2400, |rank| (rank / 4 % 30, key(rank, 0))));
            assert!(check(2400, |rank| ((rank % 48 == 0).into(), key(rank, 0))));
        }
        assert!(check(2400, |rank| (rank % 48, rank / 48)));
        assert!(check(2400, |rank| (0, rank % 48)));
    }
}
