//! Proves a deadlock from two surveys in a row.
//!
//! If no rank's counts have changed between them, there was a moment at which all had those counts. If
//! the packets sent then add up to the packets taken, none was on its way. If every thread has also looked
//! again since, and found nothing to do, none ever will.

use crate::Quiescence;

/// The first nap may have been under way at the first survey. The second follows a whole look.
const NAPS_FOR_A_LOOK: u64 = 2;

/// Compares each survey of a job with those before.
#[derive(Default)]
pub struct Prover {
    /// The earliest survey since which nothing has moved, in rank order.
    first: Vec<(u32, Quiescence)>,
    is_proved: bool,
}

impl Prover {
    /// Takes what those of the `living` ranks that are still have said. Returns true once for each deadlock.
    pub fn weigh(&mut self, mut survey: Vec<(u32, Quiescence)>, living: usize) -> bool {
        survey.sort_unstable_by_key(|(rank, _)| *rank);
        survey.dedup_by_key(|(rank, _)| *rank);
        let total =
            |count: fn(&Quiescence) -> u64| survey.iter().map(|(_, it)| count(it)).sum::<u64>();
        if survey.len() != living || total(|it| it.sent) != total(|it| it.accepted) {
            return false;
        }
        let pairs = || self.first.iter().zip(&survey);
        let began = |it: &Quiescence| Vec::from_iter(it.waits.iter().map(|(began, _)| *began));
        let state = |(rank, it): &(u32, Quiescence)| (*rank, it.sent, it.accepted, began(it));
        if self.first.len() != living || pairs().any(|(then, now)| state(then) != state(now)) {
            *self = Self { first: survey, is_proved: false };
            return false;
        }
        let mut threads =
            pairs().flat_map(|((_, then), (_, now))| then.waits.iter().zip(&now.waits));
        threads.all(|((_, then), (_, now))| *now >= then + NAPS_FOR_A_LOOK)
            && !std::mem::replace(&mut self.is_proved, true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each rank is its packets sent and taken, the start of its wait, and its naps.
    fn verdicts<const N: usize>(surveys: [&[[u64; 4]]; N]) -> [bool; N] {
        let still = |&[sent, accepted, began, naps]: &[u64; 4]| Quiescence {
            sent,
            accepted,
            waits: vec![(Duration::from_secs(began), naps)],
        };
        let mut prover = Prover::default();
        surveys.map(|ranks| prover.weigh((0..).zip(ranks.iter().map(still)).collect(), 2))
    }

    #[test]
    fn deadlock_is_proved_once_when_all_have_looked_again() {
        let after = |naps: u64| [[3, 1, 0, 9 + naps], [1, 3, 0, 2 * naps]];
        assert_eq!(
            verdicts([&after(0), &after(1), &after(2), &after(3)]),
            [false, false, true, false]
        );
    }

    #[test]
    fn nothing_is_proved_of_a_job_that_may_go_on() {
        let on_its_way = |naps| [[1, 0, 0, naps], [0, 0, 0, naps]];
        let moving = |naps| [[naps, naps, 0, naps], [naps, naps, 0, naps]];
        let new_waits = |naps| [[0, 0, naps, naps], [0, 0, 0, naps]];
        let suspended = |naps| [[0, 0, 0, 1], [0, 0, 0, naps]];
        for job in [on_its_way, moving, new_waits, suspended] {
            assert_eq!(verdicts([&job(1), &job(5), &job(9)]), [false; 3]);
        }
        assert_eq!(verdicts([&[[0, 0, 0, 1]], &[[0, 0, 0, 5]]]), [false; 2]);
    }
}
