//! The ranks that a monitor thread knows to have died or departed, and the repair of the tree around them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use weft_process::say;

use crate::channel::{MonitorChannel, MonitorMessage};
use crate::monitor_thread::{END_DELAY, MonitorThread, Role};
use crate::{Fault, Loss};

/// How long to wait for a loss's cause. A rank on the lost rank's host may know more than the first to
/// notice.
pub const CAUSE_DELAY: Duration = Duration::from_millis(150);
/// How often to probe the ranks that have lost their parent and have not connected again.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A rank of this job that has died or departed, as the tree passes it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LostRank {
    pub(crate) rank: u32,
    pub(crate) fault: Fault,
    /// The name of the rank's host. It travels along, so that not every rank has to look it up.
    host: String,
    /// Whether the user has been told, or need not be.
    is_told: bool,
}

pub struct LostRanks {
    grace: Option<Duration>,
    is_grace_waived: bool,
    /// By rank, each with the time at which this monitor first heard of it.
    known: BTreeMap<u32, (LostRank, Instant)>,
    /// The keys of `known`.
    ranks: RangeSet<u32>,
    /// The first rank that died. Its fault gives the job's exit code.
    first: Option<u32>,
    /// When to repair the tree, and to tell the user of new losses.
    due: Option<Instant>,
}

impl LostRank {
    /// The sentence that tells the user of this loss.
    fn describe(&self) -> String {
        self.fault.describe(self.rank, &self.host)
    }

    /// Orders two reports of one rank. The greater says more, and replaces the other.
    fn knowledge(&self) -> (bool, bool) {
        (self.is_told, self.fault != Fault::Gone)
    }
}

impl Fault {
    /// The fault of a rank whose channel has closed, or cannot be opened, with this kind of error.
    pub(crate) fn of_closed_channel(how: ErrorKind) -> Self {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        if matches!(how, TimedOut | HostUnreachable | NetworkUnreachable) {
            Self::Silent
        } else {
            Self::Gone
        }
    }
}

impl LostRanks {
    pub fn new(grace: Option<Duration>) -> Self {
        let (known, ranks) = (BTreeMap::new(), RangeSet::new());
        Self { grace, is_grace_waived: false, known, ranks, first: None, due: None }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Sets the grace period to zero and returns true, unless a rank is lost already.
    pub fn waive_grace(&mut self) -> bool {
        if self.is_empty() {
            (self.grace, self.is_grace_waived) = (Some(Duration::ZERO), true);
        }
        self.is_empty()
    }

    /// A probe has closed, most likely because its rank has died too.
    pub fn probe_soon(&mut self) {
        self.due = self.due.into_iter().chain([Instant::now() + CAUSE_DELAY / 10]).min();
    }

    pub fn is_grace_waived(&self) -> bool {
        self.is_grace_waived
    }

    pub fn has(&self, rank: u32) -> bool {
        self.known.contains_key(&rank)
    }

    pub fn ranks(&self) -> &RangeSet<u32> {
        &self.ranks
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Brings a new neighbour up to date.
    pub fn send_all(&self, channel: &mut MonitorChannel) {
        self.known.values().for_each(|(loss, _)| channel.send(&MonitorMessage::Lost(loss.clone())));
    }
}

impl MonitorThread {
    pub(crate) fn find_a_parent(&mut self) {
        while let Some(parent) =
            self.tree().parent_of(self.manager.rank()).filter(|_| !self.is_ending)
        {
            let Err(cause) = self.connect_to_parent(parent) else { return };
            self.note_unreachable(parent, cause.kind());
        }
    }

    /// Counts `rank` as lost, since no channel to it can be opened.
    fn note_unreachable(&mut self, rank: u32, how: ErrorKind) {
        self.detect_loss(rank, self.pauses.judge(Fault::of_closed_channel(how), None));
    }

    /// Takes note of a loss that this monitor has seen itself.
    pub(crate) fn detect_loss(&mut self, rank: u32, fault: Fault) {
        let (host, is_told) = (self.host_name_of(rank), fault == Fault::Departed);
        self.note_lost_rank(LostRank { rank, fault, host, is_told }, None);
    }

    /// Gives `loss` to the monitored rank and passes it on in the tree, if it says anything new. `from` is
    /// the contact that sent it, or `None` if this monitor detected it.
    pub(crate) fn note_lost_rank(&mut self, loss: LostRank, from: Option<usize>) {
        let (rank, now) = (loss.rank, Instant::now());
        let before = self.lost_ranks.known.get(&rank).map(|(it, since)| (it.knowledge(), *since));
        let is_old = before.is_some_and(|(knowledge, _)| knowledge >= loss.knowledge());
        if is_old || self.is_ending || rank == self.manager.rank() {
            return;
        }
        self.lost_ranks.known.insert(rank, (loss.clone(), before.map_or(now, |(_, since)| since)));
        self.lost_ranks.ranks.insert(rank..rank + 1);
        self.lost_ranks.due = Some(now);
        let failure = loss.describe();
        let has_departed = loss.fault == Fault::Departed;
        if !has_departed
            && *self.lost_ranks.first.get_or_insert(rank) == rank
            && let Some(grace) = self.lost_ranks.grace
        {
            // weft's launcher ends the job itself, unless it cannot see the loss.
            let delay = if self.manager.is_weft() { grace + END_DELAY } else { grace };
            self.exit_timer.schedule(
                delay.max(CAUSE_DELAY + END_DELAY / 5),
                loss.fault.status(),
                failure.clone(),
            );
        }
        self.flood(&MonitorMessage::Lost(loss.clone()), from);
        if before.is_none() {
            self.tell_subscribers(&MonitorMessage::Lost(loss.clone()));
            let (peer, cause) = (rank, failure);
            self.monitored.lose(&match has_departed {
                true => Loss::Departure { peer, cause },
                false => Loss::Death { peer, cause },
            });
        }
        if loss.fault == Fault::Silent && from.is_none() {
            let hosts = self.manager.hosts().clone();
            for sibling in hosts.ranks_on(hosts.host_of(rank)).filter(|&it| it > rank) {
                self.note_lost_rank(
                    LostRank { rank: sibling, fault: Fault::Gone, is_told: true, ..loss.clone() },
                    None,
                );
            }
        }
    }

    pub(crate) fn advance_lost_ranks(&mut self) {
        let now = Instant::now();
        if self.lost_ranks.due.take_if(|due| *due <= now).is_none() || self.is_ending {
            return;
        }
        self.leave_a_lost_parent();
        let is_root = self.is_root();
        let untold = self.lost_ranks.known.values().filter(|(loss, _)| is_root && !loss.is_told);
        let (ready, waiting): (Vec<_>, Vec<_>) = untold
            .cloned()
            .partition(|(loss, since)| loss.fault != Fault::Gone || *since + CAUSE_DELAY <= now);
        ready.into_iter().for_each(|(loss, _)| self.announce(loss));
        let next_probe = self.probe_orphans().then_some(now + PROBE_INTERVAL);
        let ready_at = waiting.iter().map(|(_, since)| *since + CAUSE_DELAY);
        self.lost_ranks.due = ready_at.chain(next_probe).chain(self.lost_ranks.due).min();
    }

    /// Tells the user of `loss`, unless weft's launcher does. With a limited grace period only the first
    /// death is told, since the later ones may be part of the job's ending.
    fn announce(&mut self, loss: LostRank) {
        let is_news = match self.lost_ranks.grace {
            Some(_) => !self.manager.is_weft() && self.lost_ranks.first == Some(loss.rank),
            None => !self.manager.is_weft() || loss.fault == Fault::Silent,
        };
        if is_news {
            say(loss.describe());
        }
        self.note_lost_rank(LostRank { is_told: true, ..loss }, None);
    }

    /// Probes the ranks that should now connect to this rank as their parent. Otherwise nobody would notice
    /// a rank that has died together with its parent. Returns whether any is alive and has yet to connect.
    ///
    /// A probe stays open, since new ones would in time fill the backlog of a suspended rank, which would then
    /// look lost. A probe that has closed is repeated.
    fn probe_orphans(&mut self) -> bool {
        let mut is_open = false;
        for rank in self.missing_children() {
            if self.probe_of(rank).is_some() {
                is_open = true;
                continue;
            }
            match self.connect_to(rank) {
                Ok((channel, process)) => {
                    _ = self.add(channel, Role::Probe(rank), process);
                    is_open = true;
                }
                Err(cause) => self.note_unreachable(rank, cause.kind()),
            }
        }
        is_open
    }

    pub(crate) fn probe_of(&self, rank: u32) -> Option<usize> {
        self.contacts.iter().find(|(_, it)| it.role == Role::Probe(rank)).map(|(key, _)| key)
    }
}
