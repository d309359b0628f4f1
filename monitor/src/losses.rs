//! The ranks that a sentinel knows to be lost, and how the tree closes over them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weft_process::say;
use weft_topology::host_name;

use crate::Fault;
use crate::line::{Line, Message};
use crate::sentinel::{END_DELAY, Sentinel};

/// A rank on the lost one's host may know more than the first to notice.
pub const CAUSE_PATIENCE: Duration = Duration::from_millis(150);
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub(crate) rank: u32,
    pub(crate) fault: Fault,
    /// Whether the user has been told, or need not be.
    is_told: bool,
}

pub struct Losses {
    grace: Option<Duration>,
    is_grace_waived: bool,
    /// Each with when it was first heard of.
    known: BTreeMap<u32, (Loss, Instant)>,
    /// The one that the job ends for.
    first: Option<u32>,
    /// When to see to what a loss has left open.
    due: Option<Instant>,
}

impl Loss {
    pub fn new(rank: u32, fault: Fault) -> Self {
        Self { rank, is_told: fault == Fault::Departed, fault }
    }

    fn knowledge(&self) -> (bool, bool) {
        (self.is_told, self.fault != Fault::Gone)
    }
}

impl Fault {
    /// All that can be told of a rank whose line has ended, or cannot be made, in this way.
    pub(crate) fn of_line(how: ErrorKind) -> Self {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        if matches!(how, TimedOut | HostUnreachable | NetworkUnreachable) {
            Self::Silent
        } else {
            Self::Gone
        }
    }
}

impl Losses {
    pub fn new(grace: Option<Duration>) -> Self {
        Self { grace, is_grace_waived: false, known: BTreeMap::new(), first: None, due: None }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Returns whether it has, which it does only while none is lost.
    pub fn waive_grace(&mut self) -> bool {
        if self.is_empty() {
            (self.grace, self.is_grace_waived) = (Some(Duration::ZERO), true);
        }
        self.is_empty()
    }

    pub fn is_grace_waived(&self) -> bool {
        self.is_grace_waived
    }

    pub fn has(&self, rank: u32) -> bool {
        self.known.contains_key(&rank)
    }

    pub fn ranks(&self) -> Vec<u32> {
        self.known.keys().copied().collect()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Brings a new neighbour up to date.
    pub fn tell(&self, line: &mut Line) {
        self.known.values().for_each(|(loss, _)| line.send(&Message::Lost(loss.clone())));
    }
}

impl Sentinel {
    /// The first living rank of the host of `rank`, or for that one, of the job.
    pub(crate) fn parent_of(&self, rank: u32) -> Option<u32> {
        let hosts = self.manager.hosts();
        let near = hosts.ranks_on(hosts.host_of(rank)).take_while(|&it| it < rank);
        near.chain(0..rank).find(|it| !self.losses.known.contains_key(it))
    }

    pub(crate) fn find_a_parent(&mut self) {
        while let Some(parent) = self.parent_of(self.manager.rank()).filter(|_| !self.is_ending) {
            let Err(cause) = self.attach_to(parent) else { return };
            self.note_absence(parent, cause.kind());
        }
    }

    /// A line to `rank` cannot be made.
    fn note_absence(&mut self, rank: u32, how: ErrorKind) {
        self.note_loss(Loss::new(rank, self.pauses.judge(Fault::of_line(how), None)), None);
    }

    /// Acts on `loss` and passes it on, if it says anything new.
    pub(crate) fn note_loss(&mut self, loss: Loss, from: Option<usize>) {
        let (rank, now) = (loss.rank, Instant::now());
        let before = self.losses.known.get(&rank).map(|(it, since)| (it.knowledge(), *since));
        let is_old = before.is_some_and(|(knowledge, _)| knowledge >= loss.knowledge());
        if is_old || self.is_ending || rank == self.manager.rank() {
            return;
        }
        self.losses.known.insert(rank, (loss.clone(), before.map_or(now, |(_, since)| since)));
        self.losses.due = Some(now);
        let failure = self.failure_of(&loss);
        let has_departed = loss.fault == Fault::Departed;
        if !has_departed
            && *self.losses.first.get_or_insert(rank) == rank
            && let Some(grace) = self.losses.grace
        {
            // weft's launcher ends the job itself, unless it cannot see the loss.
            let delay = if self.manager.is_weft() { grace + END_DELAY } else { grace };
            self.fate.seal(
                delay.max(CAUSE_PATIENCE + END_DELAY / 5),
                loss.fault.status(),
                failure.clone(),
            );
        }
        self.flood(&Message::Lost(loss.clone()), from);
        if before.is_none() {
            self.tell_subscribers(&Message::Lost(loss.clone()));
            match has_departed {
                true => self.ward.note_departure(rank, &failure),
                false => self.ward.lose(rank, &failure),
            }
        }
        if loss.fault == Fault::Silent && from.is_none() {
            let hosts = self.manager.hosts().clone();
            for sibling in hosts.ranks_on(hosts.host_of(rank)).filter(|&it| it > rank) {
                self.note_loss(Loss { rank: sibling, fault: Fault::Gone, is_told: true }, None);
            }
        }
    }

    pub(crate) fn tend_losses(&mut self) {
        let now = Instant::now();
        if self.losses.due.take_if(|due| *due <= now).is_none() || self.is_ending {
            return;
        }
        self.leave_a_lost_parent();
        let is_root = self.is_root();
        let untold = self.losses.known.values().filter(|(loss, _)| is_root && !loss.is_told);
        let (ripe, unripe): (Vec<_>, Vec<_>) = untold
            .cloned()
            .partition(|(loss, since)| loss.fault != Fault::Gone || *since + CAUSE_PATIENCE <= now);
        ripe.into_iter().for_each(|(loss, _)| self.announce(loss));
        let roll_call = self.call_the_roll().then_some(now + ROLL_CALL_INTERVAL);
        let ripening = unripe.iter().map(|(_, since)| *since + CAUSE_PATIENCE);
        self.losses.due = ripening.chain(roll_call).chain(self.losses.due).min();
    }

    /// With a limit to the grace, the deaths after the first may be the job's ending, and so are not told.
    fn announce(&mut self, loss: Loss) {
        let is_news = match self.losses.grace {
            Some(_) => !self.manager.is_weft() && self.losses.first == Some(loss.rank),
            None => !self.manager.is_weft() || loss.fault == Fault::Silent,
        };
        if is_news {
            say(self.failure_of(&loss));
        }
        self.note_loss(Loss { is_told: true, ..loss }, None);
    }

    /// A rank that has died together with its parent is missed by no one, so the one that it would now
    /// call on calls it. Returns whether any is alive and has yet to call.
    fn call_the_roll(&mut self) -> bool {
        let mut is_open = false;
        for rank in self.absentees() {
            match self.call(rank) {
                Ok(_) => is_open = true,
                Err(cause) => self.note_absence(rank, cause.kind()),
            }
        }
        is_open
    }

    fn failure_of(&self, Loss { rank, fault, .. }: &Loss) -> String {
        let host = if self.is_near(*rank) { host_name() } else { self.ward.host_of(*rank) };
        fault.describe(*rank, &host)
    }
}
