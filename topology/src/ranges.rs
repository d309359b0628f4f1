//! Lists of numbers, such as of ranks or cores.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Numbers in the order in which they were written: `4,0-2`, or `*` for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<RangeInclusive<u32>>);

impl Ranges {
    const EVERY: RangeInclusive<u32> = 0..=u32::MAX;

    /// Every number.
    pub fn all() -> Self {
        Self(vec![Self::EVERY])
    }

    /// One number.
    pub fn only(number: u32) -> Self {
        Self(vec![number..=number])
    }

    /// Whether the list has `number`.
    pub fn contains(&self, number: u32) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    /// The numbers, with `*` standing for all below `count`. An error has a number that is not below
    /// `count`.
    pub fn below(&self, count: usize) -> Result<Vec<usize>, u32> {
        let mut numbers = Vec::new();
        for range in &self.0 {
            match *range.end() as usize {
                _ if *range == Self::EVERY => numbers.extend(0..count),
                last if last < count => numbers.extend(*range.start() as usize..=last),
                _ => return Err(*range.end()),
            }
        }
        Ok(numbers)
    }

    /// Whether the list has a `*`.
    pub fn is_all(&self) -> bool {
        self.0.contains(&Self::EVERY)
    }
}

impl FromStr for Ranges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            if item.trim() == "*" {
                return Some(Self::EVERY);
            }
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < u32::MAX).then_some(first..=last)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges
            .map(Self)
            .ok_or_else(|| format!("{text:.40?} is not a list of numbers such as 0,2-5"))
    }
}
