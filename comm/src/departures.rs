//! Ranks that end between two sessions, without finalizing. Such an end is a *departure*.
//!
//! A departure fails what is addressed to the rank. Unlike a loss it fails no collective, since the rank
//! has done its part in all that it was in.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_core::{Error, PeerId, ProgressThread};

use crate::Runtime;
use crate::registry::Lost;

/// What a rank knows of the departures in its job.
#[derive(Default)]
pub struct Departures {
    /// They run from the job's first pause on, so that this rank answers a pausing one while it computes.
    progress_threads: Mutex<Vec<Arc<ProgressThread>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    peers: Vec<(PeerId, Error)>,
    /// Whether departures count as losses, as they must once this rank waits for all others.
    are_losses: bool,
}

impl Runtime {
    /// Starts the progress thread, since a rank of the job has paused between sessions.
    pub fn expect_pauses(&self) {
        // If no thread can be had, a rank that pauses waits for this one's next call.
        let threads = self.workers.iter().filter_map(|it| it.progress_thread().ok()?).collect();
        *self.departures.progress_threads.lock() = threads;
    }

    /// Fails with `error` what is addressed to `peer`, which has departed.
    pub(crate) fn note_departure(&self, peer: PeerId, error: &Error) {
        let mut departures = self.departures.state.lock();
        departures.peers.push((peer, error.clone()));
        if departures.are_losses {
            self.note_death(peer, error);
        } else {
            self.visit_engines(|engine| engine.lose(peer, error));
            self.tell_recovery(Lost::Process(peer), error);
        }
    }

    pub(crate) fn has_departed(&self, peer: PeerId) -> bool {
        self.departures.state.lock().peers.iter().any(|(departed, _)| *departed == peer)
    }

    /// Treats past and future departures as losses, so that a collective of all ranks cannot hang.
    pub fn count_departures_as_losses(&self) {
        let mut departures = self.departures.state.lock();
        departures.are_losses = true;
        departures.peers.iter().for_each(|(peer, error)| self.note_death(*peer, error));
    }
}
