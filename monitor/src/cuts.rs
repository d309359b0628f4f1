//! Broken connections between living processes, which only a transport can see.
//!
//! The rank that finds one tells its whole job, and the jobs connected to it. Both ends then count each
//! other as lost, and nobody waits in a collective that needs them both.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};
use weft_process::say;

use crate::line::{Line, Message};
use crate::losses::CAUSE_PATIENCE;
use crate::sentinel::Sentinel;

const DEPARTURE_PATIENCE: Duration = Duration::from_secs(5);

/// A process, as all jobs know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessName {
    /// The random number of its job.
    pub job: u64,
    /// Its rank there.
    pub rank: u32,
}

/// A connection that has failed, or could not be made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cut {
    /// The process that has found it.
    pub finder: ProcessName,
    /// The process at the other end.
    pub peer: ProcessName,
    /// The finder's id of that peer. It is another each time that two jobs connect.
    pub peer_id: u32,
    /// The finder's error.
    pub cause: String,
}

pub struct Cuts {
    /// Those that ranks of this job have found.
    known: HashSet<Cut>,
    /// Turns readable when the ward has found one.
    pub alarm: Arc<OwnedFd>,
    due: Option<Instant>,
    /// The ranks that wait for the others to finalize too.
    finalizing: HashSet<u32>,
}

impl Cuts {
    pub fn new() -> io::Result<Self> {
        let alarm = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Self { known: HashSet::new(), alarm, due: None, finalizing: HashSet::new() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Most are the first sign of a death, of which the watch will know more in a moment.
    /// Where it `may_be_a_departure`, which is no failure, the watch gets ample time to say so.
    pub fn hear_alarm(&mut self, may_be_a_departure: bool) {
        _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        if may_be_a_departure {
            self.due = Some(Instant::now() + DEPARTURE_PATIENCE);
        }
        self.due.get_or_insert(Instant::now() + CAUSE_PATIENCE);
    }

    /// Whether any lies between two ranks of this job.
    pub fn divide_the_job(&self) -> bool {
        self.known.iter().any(|cut| cut.finder.job == cut.peer.job)
    }

    /// Brings a new neighbour up to date.
    pub fn tell(&self, line: &mut Line) {
        self.known.iter().for_each(|cut| line.send(&Message::Cut(cut.clone())));
        self.finalizing.iter().for_each(|&rank| line.send(&Message::Finalizing(rank)));
    }
}

impl Sentinel {
    pub(crate) fn tend_cuts(&mut self) {
        if self.cuts.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.ward.take_cuts().into_iter().for_each(|cut| self.note_cut(cut, None));
        }
        self.release_if_all_finalize();
    }

    pub(crate) fn note_finalizing(&mut self, rank: u32, from: Option<usize>) {
        if self.cuts.finalizing.insert(rank) {
            self.flood(&Message::Finalizing(rank), from);
        }
    }

    pub(crate) fn release_if_all_finalize(&mut self) {
        let is_done = |rank| self.cuts.finalizing.contains(&rank) || self.losses.has(rank);
        if !self.cuts.finalizing.is_empty() && (0..self.manager.size()).all(is_done) {
            self.stand_down(None);
            self.ward.release();
        }
    }

    /// Acts on a cut that a rank of this job has found, and passes it on.
    pub(crate) fn note_cut(&mut self, cut: Cut, from: Option<usize>) {
        if self.is_ending || !self.cuts.known.insert(cut.clone()) {
            return;
        }
        let news = Message::Cut(cut.clone());
        self.flood(&news, from);
        self.tell_subscribers(&news);
        self.ward.cut(&cut);
        // This rank waits for all others in the manager's fence, to which some will now never come.
        if self.losses.is_grace_waived() && cut.finder.job == cut.peer.job {
            if self.manager.leads_host() {
                say(format_args!("rank {} cannot finalize: {}", cut.finder.rank, cut.cause));
            }
            self.end_job(1, None);
        }
    }
}
