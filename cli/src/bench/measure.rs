//! Turns rounds of work into percentiles.
//!
//! The work is sized by time, so a sweep takes as long on a slow network as on shared memory.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use weft::Result;

/// How many batches the time for one size is meant to hold.
const BATCHES: u32 = 25;
const FEWEST_BATCHES: u32 = 3;

/// What one size took, in seconds for one message or call.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub bytes: usize,
    pub samples: u64,
    pub median: f64,
    /// The 99th and 99.9th percentiles and the longest, unless the samples are means of many rounds.
    pub tail: Option<[f64; 3]>,
}

/// Times each round of a batch, with one reading of the clock.
pub struct Stopwatch {
    nanoseconds: Histogram<u64>,
    last: Instant,
    /// The time of the batch before its first lap. Together with the time after its last lap, it makes one
    /// round.
    head: Option<Duration>,
}

impl Stopwatch {
    pub fn new() -> Self {
        let nanoseconds = Histogram::new(3).expect("three digits are allowed");
        Self { nanoseconds, last: Instant::now(), head: None }
    }

    /// Runs `rounds` rounds. Each calls [`lap`](Self::lap) once, at the same point.
    pub fn batch(
        &mut self,
        rounds: u64,
        mut round: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        (self.last, self.head) = (Instant::now(), None);
        (0..rounds).try_for_each(|_| round(self))?;
        self.record(self.head.unwrap_or_default() + self.last.elapsed());
        Ok(())
    }

    /// Records the time since the last lap. Call it where the round is about to wait, so that it delays
    /// nothing.
    #[inline]
    pub fn lap(&mut self) {
        let now = Instant::now();
        let took = now - std::mem::replace(&mut self.last, now);
        match self.head {
            Some(_) => self.record(took),
            None => self.head = Some(took),
        }
    }

    pub fn record(&mut self, took: Duration) {
        self.nanoseconds.record(took.as_nanos().max(1) as u64).expect("it grows to fit");
    }
}

impl Measurement {
    /// Warms up, then measures for about `time`. `batch` runs that many rounds, each of which is
    /// `operations`, and returns how long it took.
    pub fn take(
        bytes: usize,
        operations: usize,
        time: Duration,
        mut batch: impl FnMut(u64, &mut Stopwatch) -> Result<Duration>,
    ) -> Result<Self> {
        let mut stopwatch = Stopwatch::new();
        // The first round connects, and touches the buffers.
        batch(1, &mut stopwatch)?;
        let mut rounds = 1;
        while batch(rounds, &mut stopwatch)? < time / BATCHES {
            rounds *= 2;
        }

        stopwatch.nanoseconds.reset();
        let (mut batches, mut spent) = (0, Duration::ZERO);
        while spent < time || batches < FEWEST_BATCHES {
            spent += batch(rounds, &mut stopwatch)?;
            batches += 1;
        }
        let at = |quantile| stopwatch.nanoseconds.value_at_quantile(quantile) as f64 / 1e9;
        let [median, tail @ ..] = [0.5, 0.99, 0.999, 1.0].map(|it| at(it) / operations as f64);
        Ok(Self { bytes, samples: stopwatch.nanoseconds.len(), median, tail: Some(tail) })
    }
}

/// A vector whose pages are all written, or an error if the host has no room for it.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), len * size_of::<T>());
    (values.try_reserve_exact(len)).map_err(|_| {
        weft_comm::error!(NoMem, "a buffer of {bytes} bytes cannot be had: use smaller --sizes")
    })?;
    values.resize(len, value);
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_single_rounds_after_the_warm_up() {
        let mut warm_ups = 2;
        let measurement = Measurement::take(8, 2, Duration::from_secs(1), |_, stopwatch| {
            let slowness = if warm_ups > 0 { 50 } else { 1 };
            warm_ups -= 1;
            (1..=2000).for_each(|it| stopwatch.record(Duration::from_nanos(slowness * it)));
            Ok(Duration::from_secs(1))
        });
        let Measurement { samples, median, tail, .. } = measurement.unwrap();
        let nanoseconds = |seconds: f64| (seconds * 1e9).round() as u32;
        assert_eq!((samples, nanoseconds(median)), (6000, 500));
        assert_eq!(tail.unwrap().map(nanoseconds), [990, 999, 1000]);
    }

    #[test]
    fn a_batch_has_a_sample_for_each_round() {
        for rounds in [1, 5] {
            let mut stopwatch = Stopwatch::new();
            let round = |stopwatch: &mut Stopwatch| {
                stopwatch.lap();
                Ok(())
            };
            stopwatch.batch(rounds, round).unwrap();
            assert_eq!(stopwatch.nanoseconds.len(), rounds);
        }
    }
}
