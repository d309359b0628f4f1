//! Predicts what the program does after it has started a nonblocking operation.
//!
//! The time from such a start to the program's next poll is an *absence*. A program that waits at once should pay
//! nothing for overlap, and one that computes should lose no time to a guess. So absences are timed, and the next one
//! is taken to be like the last few.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::guard::current_thread;

/// A shorter absence is over before another thread has woken.
const LONG_ABSENCE: Duration = Duration::from_micros(50);
/// Each short absence divides the forecast by this. So a program that waits at once only now and then stays known
/// for its long absences, and one that was preempted is soon forgiven.
const DECAY: u32 = 4;
const LONGEST_FORECAST: Duration = Duration::from_millis(10);

/// Reading the clock would show in a short operation, so while absences are short only a sample of these is timed.
const ALWAYS_TIMED_BYTES: usize = 128 << 10;
const STARTS_PER_SAMPLE: u32 = 17;

/// No CPU copies faster. A message that takes this CPU less than an absence can hide behind it.
const BYTES_PER_NS: usize = 32;

pub(crate) struct Forecast {
    has_spare_cpus: bool,
    absence_ns: AtomicU64,
    /// Whether the program slept through its last long absence, and whether it had started a send.
    has_slept: AtomicBool,
    has_sent: AtomicBool,
    untimed_starts: AtomicU32,
    /// Whether an absence is being timed.
    is_away: AtomicBool,
    absence: Mutex<Option<Absence>>,
}

struct Absence {
    /// The end of the latest start.
    since: Instant,
    has_sent: bool,
    first_start: Option<CpuReading>,
}

/// This thread's CPU time. Reading it takes a system call.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// A thread's CPU time at some moment.
struct CpuReading {
    thread: usize,
    at: Instant,
    used: Duration,
}

impl CpuReading {
    fn now() -> Self {
        Self { thread: current_thread(), used: cpu_time(), at: Instant::now() }
    }

    /// For how long since this reading the thread has not run, if it is the caller.
    fn time_off_cpu(&self) -> Option<Duration> {
        let now = Some(Self::now()).filter(|now| now.thread == self.thread)?;
        Some((now.at - self.at).saturating_sub(now.used.saturating_sub(self.used)))
    }
}

impl Forecast {
    pub fn new(has_spare_cpus: bool) -> Self {
        Self {
            has_spare_cpus,
            absence_ns: AtomicU64::new(0),
            has_slept: AtomicBool::new(false),
            has_sent: AtomicBool::new(false),
            untimed_starts: AtomicU32::new(0),
            is_away: AtomicBool::new(false),
            absence: Mutex::new(None),
        }
    }

    fn absence(&self) -> Duration {
        Duration::from_nanos(self.absence_ns.load(Relaxed))
    }

    pub fn is_long(&self) -> bool {
        self.absence() >= LONG_ABSENCE
    }

    /// Whether the progress thread can run during an absence at no cost to the program.
    pub fn has_free_cpu(&self) -> bool {
        self.has_spare_cpus || self.has_slept.load(Relaxed)
    }

    /// Whether this rank will have no CPU for long enough that a peer had better copy all of `len` bytes.
    pub fn computes_through(&self, len: usize) -> bool {
        self.is_long()
            && !self.has_free_cpu()
            && self.absence_ns.load(Relaxed) >= (len / BYTES_PER_NS) as u64
    }

    pub fn has_sent(&self) -> bool {
        self.has_sent.load(Relaxed)
    }

    pub fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    /// A start of `bytes` begins. Returns whether it is timed, and so must be [ended](Self::end_start).
    pub fn begin_start(&self, bytes: usize) -> bool {
        if self.is_away() {
            // A program whose operations all end without it never polls.
            let mut absence = self.absence.lock();
            let over = absence.take_if(|it| it.since.elapsed() >= LONG_ABSENCE);
            over.into_iter().for_each(|it| self.learn(it));
        } else if bytes < ALWAYS_TIMED_BYTES && !self.is_long() {
            let untimed = (self.untimed_starts.load(Relaxed) + 1) % STARTS_PER_SAMPLE;
            self.untimed_starts.store(untimed, Relaxed);
            if untimed > 0 {
                return false;
            }
        }
        self.is_away.store(true, Relaxed);
        true
    }

    pub fn end_start(&self, is_send: bool) {
        let mut absence = self.absence.lock();
        let (had_sent, first_start) = match absence.take() {
            Some(it) => (it.has_sent, it.first_start),
            None => (false, (self.is_long() && !self.has_spare_cpus).then(CpuReading::now)),
        };
        let (since, has_sent) = (Instant::now(), had_sent || is_send);
        *absence = Some(Absence { since, has_sent, first_start });
        self.is_away.store(true, Relaxed);
    }

    /// The program polls.
    pub fn note_return(&self) {
        if self.is_away() {
            let mut absence = self.absence.lock();
            self.is_away.store(false, Relaxed);
            absence.take().into_iter().for_each(|it| self.learn(it));
        }
    }

    fn learn(&self, Absence { since, has_sent, first_start }: Absence) {
        let length = since.elapsed();
        let forecast = length.min(LONGEST_FORECAST).max(self.absence() / DECAY);
        self.absence_ns.store(forecast.as_nanos() as u64, Relaxed);
        if length >= LONG_ABSENCE {
            self.has_sent.store(has_sent, Relaxed);
            if let Some(off_cpu) = first_start.and_then(|it| it.time_off_cpu()) {
                self.has_slept.store(off_cpu > length * 3 / 4, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_absence(forecast: &Forecast, length: Duration) {
        let since = Instant::now() - length;
        forecast.learn(Absence { since, has_sent: false, first_start: None });
    }

    #[test]
    fn peer_copies_only_what_hides_behind_an_absence_with_no_free_cpu() {
        let [bound, spare] = [false, true].map(Forecast::new);
        assert!(!bound.computes_through(4 << 20));
        [&bound, &spare].into_iter().for_each(|it| after_absence(it, Duration::from_secs(1)));
        assert!(bound.computes_through(4 << 20) && !bound.computes_through(1 << 30));
        assert!(spare.is_long() && !spare.computes_through(4 << 20));
    }

    #[test]
    fn short_operations_are_timed_only_now_and_then() {
        let forecast = Forecast::new(false);
        let is_timed = |bytes| {
            let is_timed = forecast.begin_start(bytes);
            forecast.note_return();
            is_timed
        };
        assert_eq!((0..3 * STARTS_PER_SAMPLE).filter(|_| is_timed(8)).count(), 3);
        assert!(is_timed(ALWAYS_TIMED_BYTES));
    }
}
