//! Compares the contenders on one row, using only the batches of one placement.

use serde::Serialize;

use crate::contender::Role;
use crate::placement::Placement;
use crate::row::{Row, Unit};
use crate::runner::Rounds;
use crate::statistics::{Estimate, median};

/// A round has a figure for a placement when it has this many batches in the placement.
pub const FEWEST_BATCHES: usize = 3;
/// A median or a ratio needs figures from this many rounds, or from all if there are fewer.
pub const FEWEST_ROUNDS: usize = 3;

/// One contender's cost on one row.
#[derive(Serialize)]
pub struct Figure<'a> {
    pub library: &'a str,
    pub role: Role,
    /// The median of `rounds`, unless too few of them have a figure.
    pub median: Option<f64>,
    /// Each round's median batch, unless the round has too few batches.
    rounds: Vec<Option<f64>>,
    batches: usize,
}

impl<'a> Figure<'a> {
    /// With no `placement`, every batch counts.
    pub fn new(library: &'a str, role: Role, all: &Rounds, placement: Option<Placement>) -> Self {
        let (mut rounds, mut batches) = (Vec::new(), 0);
        for round in all {
            let counted = round.iter().filter(|batch| placement.is_none_or(|it| it.has(batch)));
            let costs: Vec<f64> = counted.map(|batch| batch.cost).collect();
            let is_enough = placement.is_none() || costs.len() >= FEWEST_BATCHES;
            rounds.push(median(&costs).filter(|_| is_enough));
            batches += costs.len();
        }
        let median = if_enough(rounds.iter().copied()).and_then(|it| median(&it));
        Self { library, role, median, rounds, batches }
    }

    /// This cost over `other`'s. Pairing the rounds cancels slow changes in the machine's speed.
    fn over(&self, other: &Self) -> Option<Estimate> {
        let pairs = self.rounds.iter().zip(&other.rounds);
        Estimate::of(&if_enough(pairs.map(|(&own, &other)| Some(own? / other?)))?)
    }
}

/// The values of the rounds that have one, unless they are too few.
fn if_enough(rounds: impl ExactSizeIterator<Item = Option<f64>>) -> Option<Vec<f64>> {
    let fewest = rounds.len().min(FEWEST_ROUNDS);
    Some(rounds.flatten().collect::<Vec<_>>()).filter(|values| values.len() >= fewest)
}

/// Every contender's cost on one row, and weft's ratios to the others.
#[derive(Serialize)]
pub struct Comparison<'a> {
    pub name: &'a str,
    pub unit: Unit,
    pub figures: Vec<Figure<'a>>,
    /// Unknown unless every peer has a median.
    pub best_peer: Option<&'a str>,
    /// weft's cost over the best peer's.
    pub ratio: Option<f64>,
    /// weft's cost over each baseline's.
    pub over_baselines: Vec<Option<Estimate>>,
}

impl<'a> Comparison<'a> {
    pub fn new(row: &'a Row, figures: Vec<Figure<'a>>) -> Self {
        let with_role = |role| figures.iter().filter(move |it| it.role == role);
        let weft = with_role(Role::Weft).next();
        let peers: Option<Vec<_>> =
            with_role(Role::Peer).map(|it| Some((it.library, it.median?))).collect();
        let best = peers.into_iter().flatten().min_by(|a, b| a.1.total_cmp(&b.1));
        Self {
            name: &row.name,
            unit: row.unit(),
            best_peer: best.map(|(name, _)| name),
            ratio: best.and_then(|(_, cost)| Some(weft?.median? / cost)),
            over_baselines: with_role(Role::Baseline).map(|it| weft?.over(it)).collect(),
            figures,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::Batch;

    const NEAR: [f64; 2] = [85.0; 2];
    const FAR: [f64; 2] = [310.0; 2];
    const MOVED: [f64; 2] = [85.0, 310.0];

    /// The best peer, the ratio to it, and the ratios to the baselines, on near cores. Each
    /// contender has a cost and two trips for each round.
    type Ratios = (Option<&'static str>, Option<f64>, Vec<Option<f64>>);
    type Turns = [(f64, [f64; 2]); 4];

    fn compare(contenders: &[(&'static str, Role, Turns)]) -> Ratios {
        let figures = contenders.iter().map(|&(name, role, turns)| {
            let rounds = turns.map(|(cost, trips_ns)| vec![Batch { cost, trips_ns }; 3]);
            Figure::new(name, role, &rounds.into(), Some(Placement { trip_ns: 85.0 }))
        });
        let row = Box::leak(Box::new(Row::parse("barrier 2 0").unwrap()));
        let it = Comparison::new(row, figures.collect());
        (
            it.best_peer,
            it.ratio,
            it.over_baselines.iter().map(|it| Some(it.as_ref()?.ratio)).collect(),
        )
    }

    #[test]
    fn ratio_is_weft_over_the_peer_with_the_best_median_in_the_placement() {
        let ratios = compare(&[
            ("weft", Role::Weft, [(9.0, NEAR), (0.5, NEAR), (0.4, NEAR), (9.0, FAR)]),
            ("a", Role::Peer, [(0.1, NEAR), (7.0, NEAR), (8.0, NEAR), (0.1, MOVED)]),
            ("b", Role::Peer, [(2.0, NEAR), (1.0, NEAR), (3.0, NEAR), (9.0, MOVED)]),
        ]);
        assert_eq!(ratios, (Some("b"), Some(0.25), vec![]));
    }

    #[test]
    fn there_is_no_ratio_while_a_peer_has_too_few_batches() {
        let ratios = compare(&[
            ("weft", Role::Weft, [(1.0, NEAR); 4]),
            ("a", Role::Peer, [(2.0, NEAR); 4]),
            ("b", Role::Peer, [(0.5, NEAR), (0.5, NEAR), (0.5, MOVED), (3.0, FAR)]),
        ]);
        assert_eq!(ratios, (None, None, vec![]));
    }

    #[test]
    fn baseline_is_compared_in_the_rounds_where_both_had_the_placement() {
        let ratios = compare(&[
            ("weft", Role::Weft, [(2.0, NEAR), (4.0, NEAR), (6.0, NEAR), (50.0, FAR)]),
            ("a", Role::Baseline, [(1.0, NEAR), (2.0, NEAR), (3.0, NEAR), (9.0, NEAR)]),
            ("b", Role::Baseline, [(1.0, FAR), (2.0, NEAR), (3.0, NEAR), (9.0, NEAR)]),
        ]);
        assert_eq!(ratios, (None, None, vec![Some(2.0), None]));
    }
}
