//! Ranks that have closed their last session, and may end without a word or begin another.
//!
//! A rank tells its neighbours in the tree whether it is paused, so that they take its end for a
//! *departure* and not for a death. The first pause of a job makes every rank tell its own.

use std::time::{Duration, Instant};

use weft_process::{detach, signals};

use crate::Fault;
use crate::line::{Line, Message};
use crate::sentinel::Sentinel;

/// How often a paused rank looks whether its program has any thread left.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pauses {
    /// Whether any rank of the job has ever paused.
    pub have_begun: bool,
    /// Whether some rank is out of the watch's reach, and so would never hear of a departure.
    pub is_partitioned: bool,
    /// While this one is paused.
    next_look: Option<Instant>,
}

impl Pauses {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// Brings a new neighbour up to date.
    pub fn tell(&self, line: &mut Line) {
        if self.have_begun {
            line.send(&self.news());
        }
        if self.is_partitioned {
            line.send(&Message::Partitioned);
        }
    }

    /// What `fault` means for a rank that last said whether it `is_paused`. Of one that has said nothing to
    /// this rank, only its launcher can know whether it was.
    pub fn judge(&self, fault: Fault, is_paused: Option<bool>) -> Fault {
        let may_be_clean = matches!(fault, Fault::Gone | Fault::Unfinalized);
        if may_be_clean && is_paused.unwrap_or(self.have_begun) { Fault::Departed } else { fault }
    }

    fn news(&self) -> Message {
        Message::Paused(self.next_look.is_some())
    }
}

impl Sentinel {
    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        if self.pauses.next_look.is_some() != is_paused {
            self.pauses.next_look = is_paused.then(|| Instant::now() + LOOK_INTERVAL);
            self.tell_of_pauses();
        }
    }

    pub(crate) fn hear_of_pause(&mut self, neighbour: usize, is_paused: bool) {
        self.contacts[neighbour].is_paused = Some(is_paused);
        if !self.pauses.have_begun {
            self.tell_of_pauses();
        }
    }

    /// Each part of the tree has one end of a missing line, so all ranks come to know.
    pub(crate) fn note_partition(&mut self, from: Option<usize>) {
        if !std::mem::replace(&mut self.pauses.is_partitioned, true) {
            self.flood(&Message::Partitioned, from);
        }
    }

    fn tell_of_pauses(&mut self) {
        if !std::mem::replace(&mut self.pauses.have_begun, true) {
            self.ward.expect_pauses();
        }
        self.flood(&self.pauses.news(), None);
    }

    /// A process exits with its last thread, but those of weft and its libraries would keep this one alive.
    pub(crate) fn tend_pause(&mut self) {
        let now = Instant::now();
        let Some(due) = self.pauses.next_look.as_mut().filter(|due| **due <= now) else { return };
        *due = now + LOOK_INTERVAL;
        if self.ward.has_no_threads_left() {
            // The exit handlers wait for this thread. The new one counts as the program's from here on.
            _ = detach("exit", || {
                signals::block_only(&[]);
                std::process::exit(0)
            });
        }
    }
}
