//! Proves a deadlock from the replies to two queries in a row.
//!
//! If no rank's packet counts have changed between the queries, there was a moment at which all ranks had
//! those counts. If the packets sent then add up to the packets accepted, no packet was in flight. If every
//! thread has also polled again since, and found nothing to do, no thread ever will find anything.

use crate::Quiescence;

/// A thread's first sleep may have begun before the first query. Its second follows a whole poll.
const SLEEPS_FOR_A_POLL: u64 = 2;

/// Compares each round of replies with those before.
#[derive(Default)]
pub struct DeadlockDetector {
    /// The earliest replies since which nothing has changed, in rank order.
    first: Vec<(u32, Quiescence)>,
    is_proved: bool,
}

impl DeadlockDetector {
    /// Takes the replies of the quiescent ranks, out of so many `living` ranks. Returns true once for each
    /// deadlock.
    pub fn check(&mut self, mut replies: Vec<(u32, Quiescence)>, living: usize) -> bool {
        replies.sort_unstable_by_key(|(rank, _)| *rank);
        replies.dedup_by_key(|(rank, _)| *rank);
        let total =
            |count: fn(&Quiescence) -> u64| replies.iter().map(|(_, it)| count(it)).sum::<u64>();
        if replies.len() != living || total(|it| it.sent) != total(|it| it.accepted) {
            return false;
        }
        let pairs = || self.first.iter().zip(&replies);
        let began = |it: &Quiescence| Vec::from_iter(it.waits.iter().map(|(began, _)| *began));
        let state = |(rank, it): &(u32, Quiescence)| (*rank, it.sent, it.accepted, began(it));
        if self.first.len() != living || pairs().any(|(then, now)| state(then) != state(now)) {
            *self = Self { first: replies, is_proved: false };
            return false;
        }
        let mut threads =
            pairs().flat_map(|((_, then), (_, now))| then.waits.iter().zip(&now.waits));
        threads.all(|((_, then), (_, now))| *now >= then + SLEEPS_FOR_A_POLL)
            && !std::mem::replace(&mut self.is_proved, true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A rank is given as its packets sent and accepted, the start of its wait, and its number of sleeps.
    fn verdicts<const N: usize>(queries: [&[[u64; 4]]; N]) -> [bool; N] {
        let quiescent = |&[sent, accepted, began, sleeps]: &[u64; 4]| Quiescence {
            sent,
            accepted,
            waits: vec![(Duration::from_secs(began), sleeps)],
        };
        let mut detector = DeadlockDetector::default();
        queries.map(|ranks| detector.check((0..).zip(ranks.iter().map(quiescent)).collect(), 2))
    }

    #[test]
    fn deadlock_is_proved_once_when_all_have_looked_again() {
        let after = |sleeps: u64| [[3, 1, 0, 9 + sleeps], [1, 3, 0, 2 * sleeps]];
        assert_eq!(
            verdicts([&after(0), &after(1), &after(2), &after(3)]),
            [false, false, true, false]
        );
    }

    #[test]
    fn nothing_is_proved_of_a_job_that_may_go_on() {
        let on_its_way = |sleeps| [[1, 0, 0, sleeps], [0, 0, 0, sleeps]];
        let moving = |sleeps| [[sleeps, sleeps, 0, sleeps], [sleeps, sleeps, 0, sleeps]];
        let new_waits = |sleeps| [[0, 0, sleeps, sleeps], [0, 0, 0, sleeps]];
        let suspended = |sleeps| [[0, 0, 0, 1], [0, 0, 0, sleeps]];
        for job in [on_its_way, moving, new_waits, suspended] {
            assert_eq!(verdicts([&job(1), &job(5), &job(9)]), [false; 3]);
        }
        assert_eq!(verdicts([&[[0, 0, 0, 1]], &[[0, 0, 0, 5]]]), [false; 2]);
    }
}
