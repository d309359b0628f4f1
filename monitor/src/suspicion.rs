//! Suspects a deadlock that cannot be proved: every rank has long waited or polled, and no message has moved.
//!
//! The root asks now and then, for as long as its own rank has stalled. Each rank keeps its own time.

use std::time::{Duration, Instant};

/// How often the ranks are asked within the time that makes a suspicion.
const SAMPLES: u32 = 12;

/// The root's part.
pub struct Suspicion {
    /// It doubles with each report, so a job that is often idle for good reasons gets few.
    pub period: Option<Duration>,
    interval: Duration,
    next_query: Instant,
    is_reported: bool,
}

impl Suspicion {
    pub fn new(period: Option<Duration>) -> Self {
        let interval = (period.unwrap_or_default() / SAMPLES).max(Duration::from_millis(100));
        Self { period, interval, next_query: Instant::now() + interval, is_reported: false }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.period.map(|_| self.next_query)
    }

    /// The period to ask the ranks for, if it is time.
    pub fn take_due(&mut self, now: Instant) -> Option<Duration> {
        self.period
            .filter(|_| self.next_query <= now)
            .inspect(|_| self.next_query = now + self.interval)
    }

    /// Takes the answer to whether all ranks have stalled for the period. Returns whether to report that.
    pub fn check(&mut self, have_all_stalled: bool) -> bool {
        let was_reported = std::mem::replace(&mut self.is_reported, have_all_stalled);
        if was_reported && !have_all_stalled {
            self.period = self.period.map(|it| it * 2);
        }
        have_all_stalled && !was_reported
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stall_is_reported_once_and_the_next_must_last_twice_as_long() {
        let mut suspicion = Suspicion::new(Some(Duration::from_secs(60)));
        let reports = [false, true, true, false, true].map(|it| suspicion.check(it));
        assert_eq!(
            (reports, suspicion.period),
            ([false, true, false, false, true], Some(Duration::from_secs(120)))
        );
    }
}
