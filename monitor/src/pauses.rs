//! Tracks *paused* ranks, which have closed their last session and may either exit or begin another.
//!
//! A rank tells its neighbours in the tree whether it is paused, so that they take its exit for a
//! *departure* and not for a death. After the first pause in a job, every rank reports its state.

use std::time::{Duration, Instant};

use weft_process::{detach, signals};

use crate::Fault;
use crate::channel::{MonitorChannel, MonitorMessage};
use crate::monitor_thread::MonitorThread;

/// How often a paused rank checks whether its program has any thread left.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pauses {
    /// Whether any rank of the job has ever paused.
    pub have_begun: bool,
    /// Whether some rank is cut off from the tree, and so would never hear of a departure.
    pub is_partitioned: bool,
    /// When to count the program's threads next. It is set only while this rank is paused.
    next_check: Option<Instant>,
}

impl Pauses {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_check
    }

    /// Brings a new neighbour up to date.
    pub fn send_all(&self, channel: &mut MonitorChannel) {
        if self.have_begun {
            channel.send(&self.message());
        }
        if self.is_partitioned {
            channel.send(&MonitorMessage::Partitioned);
        }
    }

    /// Turns `fault` into a departure if the rank may have exited cleanly while it was paused. `is_paused`
    /// is what the rank last said. A rank that has said nothing counts as paused once any rank has paused,
    /// since only its launcher can know.
    pub fn judge(&self, fault: Fault, is_paused: Option<bool>) -> Fault {
        let may_be_clean = matches!(fault, Fault::Gone | Fault::Unfinalized);
        if may_be_clean && is_paused.unwrap_or(self.have_begun) { Fault::Departed } else { fault }
    }

    fn message(&self) -> MonitorMessage {
        MonitorMessage::Paused(self.next_check.is_some())
    }
}

impl MonitorThread {
    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        if self.pauses.next_check.is_some() != is_paused {
            self.pauses.next_check = is_paused.then(|| Instant::now() + CHECK_INTERVAL);
            self.tell_of_pauses();
        }
    }

    pub(crate) fn note_pause(&mut self, neighbour: usize, is_paused: bool) {
        self.contacts[neighbour].is_paused = Some(is_paused);
        if !self.pauses.have_begun {
            self.tell_of_pauses();
        }
    }

    /// Spreads the news that the tree lacks a channel. Each part of the tree has one end of that channel, so
    /// all ranks learn of it.
    pub(crate) fn note_partition(&mut self, from: Option<usize>) {
        if !std::mem::replace(&mut self.pauses.is_partitioned, true) {
            self.flood(&MonitorMessage::Partitioned, from);
        }
    }

    fn tell_of_pauses(&mut self) {
        if !std::mem::replace(&mut self.pauses.have_begun, true) {
            self.monitored.expect_pauses();
        }
        self.flood(&self.pauses.message(), None);
    }

    /// Exits a paused rank whose program has no thread left. The threads of weft and its libraries would
    /// otherwise keep the process alive.
    pub(crate) fn advance_pause(&mut self) {
        let now = Instant::now();
        let Some(due) = self.pauses.next_check.as_mut().filter(|due| **due <= now) else { return };
        *due = now + CHECK_INTERVAL;
        if self.monitored.has_no_threads_left() {
            // The exit handlers wait for the monitor thread, so a new thread runs them. It counts as the
            // program's.
            _ = detach("exit", || {
                signals::block_only(&[]);
                std::process::exit(0)
            });
        }
    }
}
