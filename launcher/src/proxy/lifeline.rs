//! How a proxy learns that the launcher's host has vanished, which closes no link.

use std::time::{Duration, Instant};

use crate::link::Order;

pub(crate) const BEAT_INTERVAL: Duration = Duration::from_secs(5);
/// They are counted as the proxy wakes, so a time for which it was itself suspended is only one.
const MOST_MISSED_BEATS: u32 = 12;

#[derive(Default)]
pub(super) struct Lifeline {
    /// Absent before the first beat, and while the launcher is suspended.
    next_beat: Option<Instant>,
    missed: u32,
}

impl Lifeline {
    pub fn hear(&mut self, order: &Order) {
        match order {
            Order::Beat => {
                *self = Self { next_beat: Some(Instant::now() + BEAT_INTERVAL), missed: 0 }
            }
            Order::Signal(libc::SIGSTOP) => *self = Self::default(),
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_beat
    }

    /// True once.
    pub fn breaks(&mut self) -> bool {
        let now = Instant::now();
        if self.next_beat.is_some_and(|due| due <= now) {
            (self.next_beat, self.missed) = (Some(now + BEAT_INTERVAL), self.missed + 1);
        }
        self.next_beat.take_if(|_| self.missed >= MOST_MISSED_BEATS).is_some()
    }
}
