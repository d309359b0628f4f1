//! Reductions of weft's own values, such as the ranks' errors or the range of their arguments. A rank gets a
//! summary of all values, and so holds and receives nothing in proportion to the number of ranks.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_collectives::Coll;
use weft_core::{Rank, Result};

use crate::metadata::Metadata;

/// Returns the values of all ranks, merged. `merge` is associative, and gets the lower ranks' value first.
///
/// Cost: a binomial tree up and down, in which the two halves of the ranks swap at the top. That is
/// 2 ceil(log2 p) - 1 rounds, and two messages for each rank on average.
pub async fn summarize<T: Serialize + DeserializeOwned>(
    coll: &Coll<'_>,
    mut value: T,
    merge: impl Fn(T, T) -> T,
) -> Result<T> {
    let (me, p) = (coll.rank(), coll.size());
    let half = p.next_power_of_two() / 2;
    let span = if me == 0 { half } else { 1 << me.trailing_zeros() };
    let children = (0..span.max(1).ilog2()).map(|it| me + (1 << it)).filter(|&it| it < p);
    for child in children.clone() {
        value = merge(value, Metadata::receive_value(coll, child).await?);
    }
    if span < half {
        Metadata::send_value(coll, me - span, &value).await?;
        value = Metadata::receive_value(coll, me - span).await?;
    } else if p > 1 {
        let other = Metadata::swap_values(coll, (half - me, half - me), &value).await?;
        value = if me == 0 { merge(value, other) } else { merge(other, value) };
    }
    for child in children.rev() {
        Metadata::send_value(coll, child, &value).await?;
    }
    Ok(value)
}

/// As [`summarize`], but if any rank has an error instead of a value, all get the first.
pub async fn summarize_results<T: Serialize + DeserializeOwned>(
    coll: &Coll<'_>,
    mine: Result<T>,
    merge: impl Fn(T, T) -> T,
) -> Result<T> {
    summarize(coll, mine, |lower, upper| Ok(merge(lower?, upper?))).await?
}

/// Returns the value of each rank. If any has an error instead, all get the first. This does cost in proportion
/// to the ranks, so it suits those of one host.
pub async fn allgather_results<T: Serialize + DeserializeOwned>(
    coll: &Coll<'_>,
    mine: Result<T>,
) -> Result<Vec<T>> {
    let join = |mut lower: Vec<T>, mut upper| {
        lower.append(&mut upper);
        lower
    };
    summarize_results(coll, mine.map(|it| vec![it]), join).await
}

/// Returns the sum of the `amount`s of the ranks before this one. It wraps.
///
/// Cost: ceil(log2 p) rounds.
pub async fn sum_before(coll: &Coll<'_>, amount: u64) -> Result<u64> {
    let (me, p, mut sum) = (coll.rank(), coll.size(), amount);
    for distance in (0..p.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let neighbors = ((me + distance) % p, (me + p - distance) % p);
        let earlier: u64 = Metadata::swap_values(coll, neighbors, &sum).await?;
        sum = sum.wrapping_add(if me >= distance { earlier } else { 0 });
    }
    Ok(sum.wrapping_sub(amount))
}

/// The summary of a value that ranks may be expected to have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Common<T> {
    /// The value of the first rank.
    pub first: T,
    /// The lowest rank that has another value, with that value.
    pub other: Option<(Rank, T)>,
    first_rank: Rank,
}

impl<T: PartialEq> Common<T> {
    /// The summary of one rank.
    pub fn new(rank: Rank, value: T) -> Self {
        Self { first: value, other: None, first_rank: rank }
    }

    /// The summary of these ranks and of the `upper` ones.
    #[must_use]
    pub fn merge(self, upper: Self) -> Self {
        let other = match upper.first == self.first {
            true => upper.other,
            false => Some((upper.first_rank, upper.first)),
        };
        Self { other: self.other.or(other), ..self }
    }

    /// The value, if all ranks have the same.
    pub fn value(self) -> Option<T> {
        self.other.is_none().then_some(self.first)
    }
}
