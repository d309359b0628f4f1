//! Proves a deadlock among connected jobs, none of whose packet counts add up alone.
//!
//! A job *stands still* from a baseline round on, for as long as the later rounds find all its ranks unchanged. Its root then
//! floods a [`Standstill`] to all jobs that are connected to it, however indirectly. That names the standstills of which
//! the root had heard before its latest round began. If each job names the present standstills of all the others, then all stood
//! still at one moment: when the last one began to. If their counts add up too, no packet was in flight then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A standstill is told again after this long, for a job that has connected since.
const REPEAT_AFTER: Duration = Duration::from_secs(10);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// What a job that stands still tells the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standstill {
    pub job: u64,
    /// The number of its baseline round.
    pub since: u64,
    pub sent: u64,
    pub accepted: u64,
    /// The jobs that any of its ranks is connected to.
    pub connected: BTreeSet<u64>,
    /// The `since` of each other job, as known before the latest round.
    pub heard: BTreeMap<u64, u64>,
}

/// The latest standstill of each job, with the number of the round that confirmed it and the time when it came.
#[derive(Default)]
pub struct Standstills {
    latest: BTreeMap<u64, (Standstill, u64, Instant)>,
    /// This job's id, at a root that has told of a standstill.
    own_job: Option<u64>,
}

impl Standstills {
    /// Keeps what the round `number` has confirmed. Returns whether that is news, and so to be passed on.
    pub fn note(&mut self, standstill: &Standstill, number: u64) -> bool {
        self.latest.retain(|_, (.., came)| came.elapsed() < FORGET_AFTER);
        let is_news = self.latest.get(&standstill.job).is_none_or(|known| known.1 < number);
        if is_news {
            self.latest.insert(standstill.job, (standstill.clone(), number, Instant::now()));
        }
        is_news
    }

    /// Whether the others have yet to be told of this job's `standstill`.
    pub fn is_untold(&mut self, standstill: &Standstill) -> bool {
        self.own_job = Some(standstill.job);
        let known = self.latest.get(&standstill.job);
        known.is_none_or(|(known, _, came)| known != standstill || came.elapsed() > REPEAT_AFTER)
    }

    /// What a round that begins now may claim to have heard.
    pub fn heard(&self) -> BTreeMap<u64, u64> {
        self.latest.iter().map(|(&job, (it, ..))| (job, it.since)).collect()
    }

    /// Whether this job, which stands still `since` that round, is in a deadlock with all that are connected to it.
    pub fn prove_deadlock(&self, since: u64) -> bool {
        let Some(all) = self.own_job.and_then(|job| self.connected_to(job)) else { return false };
        let confirms = |it: &Standstill, other: &Standstill| {
            it.connected.contains(&other.job) == other.connected.contains(&it.job)
                && (it.job == other.job || it.heard.get(&other.job) == Some(&other.since))
        };
        all[0].since == since
            && all.iter().all(|it| all.iter().all(|other| confirms(it, other)))
            && all.iter().map(|it| it.sent).sum::<u64>() == all.iter().map(|it| it.accepted).sum()
    }

    /// The standstill of `job`, and then those of all that it can reach. `None` if any is missing.
    fn connected_to(&self, job: u64) -> Option<Vec<&Standstill>> {
        let (mut all, mut open) = (Vec::<&Standstill>::new(), vec![job]);
        while let Some(job) = open.pop() {
            if all.iter().all(|it| it.job != job) {
                let (standstill, ..) = self.latest.get(&job)?;
                open.extend(&standstill.connected);
                all.push(standstill);
            }
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three jobs in a row, of which the first asks. Each has heard of all the others, unless `spoil` changes that.
    fn is_proved(spoil: impl Fn(&mut Vec<Standstill>)) -> bool {
        let job = |job: u64, connected: &[u64], sent, accepted| Standstill {
            job,
            since: 10 * job,
            sent,
            accepted,
            connected: connected.iter().copied().collect(),
            heard: (1..=3).map(|it| (it, 10 * it)).collect(),
        };
        let mut jobs = vec![job(1, &[2], 5, 1), job(2, &[1, 3], 2, 4), job(3, &[2], 0, 2)];
        spoil(&mut jobs);
        let mut known = Standstills::default();
        assert!(known.is_untold(&jobs[0]));
        assert!(jobs.iter().all(|it| known.note(it, 2) && !known.note(it, 2)));
        known.prove_deadlock(10)
    }

    #[test]
    fn deadlock_needs_all_jobs_at_one_moment_and_no_packet_in_flight() {
        assert!(is_proved(|_| {}));
        assert!(!is_proved(|jobs| _ = jobs.pop()));
        assert!(!is_proved(|jobs| jobs[2].accepted = 1));
        assert!(!is_proved(|jobs| jobs[2].since = 31));
        assert!(!is_proved(|jobs| _ = jobs[2].heard.remove(&1)));
        assert!(!is_proved(|jobs| jobs[2].connected.clear()));
    }
}
