//! Spreads the news of broken connections between living processes, which only a transport can detect.
//!
//! The rank that finds a connection broken tells its whole job, and the jobs connected to it. The two ends
//! then count each other as lost, and nobody waits in a collective that needs them both.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use weft_process::say;

use crate::channel::{MonitorChannel, MonitorMessage};
use crate::lost_ranks::CAUSE_DELAY;
use crate::monitor_thread::MonitorThread;
use crate::{BrokenConnection, Loss};

/// Takes the place of [`CAUSE_DELAY`] once ranks have begun to pause.
const DEPARTURE_DELAY: Duration = Duration::from_secs(5);

/// What a monitor thread knows of its job's broken connections.
pub struct BrokenConnections {
    /// The connections that ranks of this job have found broken.
    known: HashSet<BrokenConnection>,
    /// Turns readable when a transport of this rank has found a connection broken.
    pub alarm: Arc<OwnedFd>,
    /// When to ask the rank for the connections that its transports have found broken.
    due: Option<Instant>,
}

impl BrokenConnections {
    pub fn new() -> io::Result<Self> {
        let alarm = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Self { known: HashSet::new(), alarm, due: None })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Delays the report of a broken connection. Most are the first sign of a death, which the monitor will
    /// explain in a moment. If the cause `may_be_a_departure`, the delay is long, since a departure is no
    /// failure.
    pub fn handle_alarm(&mut self, may_be_a_departure: bool) {
        _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        if may_be_a_departure {
            self.due = Some(Instant::now() + DEPARTURE_DELAY);
        }
        self.due.get_or_insert(Instant::now() + CAUSE_DELAY);
    }

    /// Whether two ranks of this job cannot reach each other.
    pub fn divide_the_job(&self) -> bool {
        self.known.iter().any(|broken| broken.reporter.job == broken.peer.job)
    }

    /// Brings a new neighbour up to date.
    pub fn send_all(&self, channel: &mut MonitorChannel) {
        self.known
            .iter()
            .for_each(|broken| channel.send(&MonitorMessage::BrokenConnection(broken.clone())));
    }
}

impl MonitorThread {
    pub(crate) fn advance_broken_connections(&mut self) {
        if self.broken_connections.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.monitored
                .take_broken_connections()
                .into_iter()
                .for_each(|broken| self.note_broken_connection(broken, None));
        }
    }

    /// Gives the rank a connection that a rank of this job has found broken, and passes it on in the tree.
    pub(crate) fn note_broken_connection(&mut self, broken: BrokenConnection, from: Option<usize>) {
        if self.is_ending || !self.broken_connections.known.insert(broken.clone()) {
            return;
        }
        let message = MonitorMessage::BrokenConnection(broken.clone());
        self.flood(&message, from);
        self.tell_subscribers(&message);
        self.monitored.lose(&Loss::Connection(broken.clone()));
        // With the grace waived, this rank is in the manager's fence, which some ranks will now never reach.
        if self.lost_ranks.is_grace_waived() && broken.reporter.job == broken.peer.job {
            if self.manager.leads_host() {
                say(format_args!(
                    "rank {} cannot finalize: {}",
                    broken.reporter.rank, broken.cause
                ));
            }
            self.end_job(1, None);
        }
        self.confirm_if_own(broken);
    }

    /// The other end of a connection shows by its echo that it has not died.
    pub(crate) fn confirm_if_own(&mut self, broken: BrokenConnection) {
        if broken.peer == self.monitored.name() {
            self.note_broken_connection(BrokenConnection { is_confirmed: true, ..broken }, None);
        }
    }
}
