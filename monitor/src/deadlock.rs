//! Proves a deadlock from the replies to two queries, or *rounds*.
//!
//! If no rank's packet counts have changed between the rounds, there was a moment at which all ranks had
//! those counts. If the packets sent then add up to the packets accepted, no packet was in flight. If every
//! thread has also polled again since, and found nothing to do, no thread ever will find anything.
//!
//! Each rank compares its own two states, so the replies are only sums.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Quiescence;
use crate::standstill::Standstill;

/// A thread's first sleep may have begun before the first query. Its second follows a whole poll.
const SLEEPS_FOR_A_POLL: u64 = 2;

/// Names a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    pub root: u32,
    pub number: u64,
    /// How many ranks the root knows to be lost.
    pub lost: usize,
}

/// The sum of the quiescent ranks' replies to a round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    ranks: usize,
    sent: u64,
    accepted: u64,
    /// How many of the ranks are as they were in the baseline.
    unchanged: usize,
    /// How many of the unchanged ranks have polled since the baseline, in all their threads.
    polled: usize,
    /// As in [`Quiescence`], of all the ranks.
    connections: Option<(u64, BTreeSet<u64>)>,
}

/// A rank's states in the two rounds that a later round may be compared with.
#[derive(Default)]
pub struct PastStates {
    baseline: Option<(Round, Quiescence)>,
    latest: Option<(Round, Quiescence)>,
}

/// The root's part.
#[derive(Default)]
pub struct DeadlockDetector {
    /// The earliest round that all ranks have answered, and since which nothing has changed.
    pub baseline: Option<Round>,
    pub is_proved: bool,
}

impl Tally {
    pub fn merge(&mut self, other: Self) {
        self.ranks += other.ranks;
        self.sent += other.sent;
        self.accepted += other.accepted;
        self.unchanged += other.unchanged;
        self.polled += other.polled;
        if let Some((job, others)) = other.connections {
            self.connections.get_or_insert((job, BTreeSet::new())).1.extend(others);
        }
    }
}

impl PastStates {
    /// This rank's reply to `round`. A rank that has changed its parent may be asked twice, and then has none.
    pub fn reply(
        &mut self,
        round: Round,
        baseline: Option<Round>,
        now: Quiescence,
    ) -> Option<Tally> {
        match self.latest.replace((round, now.clone())) {
            Some(latest) if latest.0 == round => {
                self.latest = Some(latest);
                return None;
            }
            Some(latest) if Some(latest.0) == baseline => self.baseline = Some(latest),
            _ => {}
        }
        let began = |it: &Quiescence| Vec::from_iter(it.waits.iter().map(|(began, _)| *began));
        let state = |it: &Quiescence| {
            (it.sent, it.accepted, began(it), it.switches, it.connections.clone())
        };
        let then = self.baseline.as_ref().filter(|(past, then)| {
            Some(*past) == baseline && past.lost == round.lost && state(then) == state(&now)
        });
        let has_polled = then.is_some_and(|(_, then)| {
            let mut threads = then.waits.iter().zip(&now.waits);
            threads.all(|((_, then), (_, now))| *now >= then + SLEEPS_FOR_A_POLL)
        });
        let (unchanged, polled) = (then.is_some().into(), has_polled.into());
        let Quiescence { sent, accepted, connections, .. } = now;
        Some(Tally { ranks: 1, sent, accepted, unchanged, polled, connections })
    }
}

impl DeadlockDetector {
    /// Takes the replies to `round` in a job of `size` ranks. Returns whether they show that none of those will go on,
    /// unless a connected job sends it a packet.
    pub fn stands_still(&mut self, round: Round, tally: &Tally, size: u32) -> bool {
        let living = size as usize - round.lost;
        // A connected job may not know of a loss here yet, and then counts other packets.
        let may_add_up = match tally.connections {
            Some(_) => round.lost == 0,
            None => tally.sent == tally.accepted,
        };
        if tally.ranks != living || !may_add_up {
            return false;
        }
        if tally.unchanged != living {
            *self = Self { baseline: Some(round), is_proved: false };
            return false;
        }
        tally.polled == living
    }

    /// What a job that stands still tells the jobs that are connected to it. `None` if there are none.
    pub fn standstill(&self, tally: Tally, mut heard: BTreeMap<u64, u64>) -> Option<Standstill> {
        let (Tally { sent, accepted, connections, .. }, since) = (tally, self.baseline?.number);
        let (job, connected) = connections?;
        heard.remove(&job);
        Some(Standstill { job, since, sent, accepted, connected, heard })
    }

    /// Notes a deadlock. Returns true once for each.
    pub fn prove(&mut self) -> bool {
        !std::mem::replace(&mut self.is_proved, true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn quiescent(&[sent, accepted, began, sleeps]: &[u64; 4]) -> Quiescence {
        Quiescence {
            sent,
            accepted,
            waits: vec![(Duration::from_secs(began), sleeps)],
            switches: 0,
            connections: None,
        }
    }

    /// A rank is given as its packets sent and accepted, the start of its wait, and its number of sleeps.
    fn verdicts<const N: usize>(queries: [&[[u64; 4]]; N]) -> [bool; N] {
        let (mut detector, mut pasts) = <(DeadlockDetector, [PastStates; 2])>::default();
        let mut round = Round { root: 0, number: 0, lost: 0 };
        queries.map(|ranks| {
            round.number += 1;
            let mut tally = Tally::default();
            for (past, rank) in pasts.iter_mut().zip(ranks) {
                tally.merge(past.reply(round, detector.baseline, quiescent(rank)).unwrap());
            }
            detector.stands_still(round, &tally, 2) && detector.prove()
        })
    }

    #[test]
    fn rank_counts_once_in_a_round_and_as_changed_after_a_loss() {
        let (mut past, state) = (PastStates::default(), || quiescent(&[0; 4]));
        let round = |number, lost| Round { root: 0, number, lost };
        let mut unchanged =
            |now| past.reply(now, Some(round(1, 0)), state()).map(|it| it.unchanged);
        let rounds = [round(1, 0), round(1, 0), round(2, 0), round(3, 1)];
        assert_eq!(rounds.map(&mut unchanged), [Some(0), None, Some(1), Some(0)]);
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
