//! A rank between sessions, which may begin another or end at any moment, even by `_exit` or `exec`.
//!
//! It cannot wait for the other ranks to get as far, since they may be waiting for its next session. So it
//! keeps its transports, and only sees to it that nobody needs it any more.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weft_core::{
    Buffer, Caller, Envelope, Error, PeerId, ProgressThread, Result, SendDescriptor, TypeHash,
};

use super::{Job, other};
use crate::Runtime;
use crate::context::Contexts;

/// A peer that is suspended answers nothing, and must not hold this rank up for good.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(10);

/// What a rank keeps for the pauses of its job's ranks.
#[derive(Default)]
pub struct Pauses {
    /// From the job's first pause on, it answers while the program computes.
    progress_thread: Mutex<Option<Arc<ProgressThread>>>,
    departures: Mutex<Departures>,
}

#[derive(Default)]
struct Departures {
    peers: Vec<(PeerId, Error)>,
    /// Whether they count as lost, as they must once this rank waits for all others.
    are_losses: bool,
}

impl Job {
    /// Follows the end of this process's last use of MPI, when another may follow.
    pub fn pause(&self) {
        let runtime = self.runtime();
        runtime.watch.get().inspect(|watch| watch.set_paused(true));
        if self.may_depart() {
            runtime.await_delivery();
        }
        let manager = runtime.manager.as_ref().filter(|_| self.may_depart());
        manager.inspect(|manager| manager.keep_values());
        if let Some(Err(cause)) = manager.map(|manager| manager.release()) {
            weft_log::info!("this process must end by `exit`: {cause}");
        }
    }

    /// A rank that did not hear of a departure would wait for good, so the manager must then end the job.
    pub(super) fn may_depart(&self) -> bool {
        self.runtime().watch.get().is_some_and(|watch| watch.reaches_all())
    }

    /// Leaves the job without waiting for the other ranks. The process must exit next.
    pub(super) fn depart(&self) {
        let runtime = self.runtime();
        runtime.end_relations();
        weft_launcher::release_children();
        self.pause();
        // The libraries' own exit handlers must not find them in use. The progress thread goes first, since
        // it would never find a halted engine idle.
        runtime.worker.stop_progress_thread();
        runtime.worker.with(|engine| engine.halt());
    }

    /// Takes a [`pause`](Self::pause) back, if there is one.
    pub fn resume(&self) -> Result<()> {
        let runtime = self.runtime();
        runtime.manager.as_ref().map_or(Ok(()), |manager| manager.resume().map_err(other))?;
        runtime.watch.get().inspect(|watch| watch.set_paused(false));
        Ok(())
    }
}

impl Runtime {
    /// Waits until every rank has taken in what this one has sent it. Each gets a message that nobody
    /// receives, which is then cancelled: the answer to that needs no call of the peer's program.
    fn await_delivery(&self) {
        let context = Contexts::FAREWELL.child(u64::MAX).point_to_point();
        let envelope = Envelope { context, source: self.rank, tag: 0 };
        let send = |peer| {
            let (element, data) = (TypeHash::UNTYPED, Buffer::EMPTY);
            let send = SendDescriptor { peer, envelope, element, synchronous: true, data };
            (self.worker.send(send, Caller::GoesOn), false)
        };
        let peers = self.worker.with(|engine| Vec::from_iter(engine.connected_peers()));
        let peers = peers.into_iter().filter(|&peer| peer < self.job_size() && peer != self.rank);
        let (mut sends, deadline) =
            (Vec::from_iter(peers.map(send)), Instant::now() + DELIVERY_PATIENCE);
        self.worker.wait_until(|engine| {
            sends.retain_mut(|(send, is_cancelled)| {
                if !engine.is_queued(send) && !std::mem::replace(is_cancelled, true) {
                    engine.cancel(send);
                }
                // One that has failed was to a peer that needs nothing more.
                engine.take(send).is_none()
            });
            (sends.is_empty() || Instant::now() > deadline).then_some(())
        });
        for (send, is_cancelled) in sends {
            if !is_cancelled {
                self.cancel(&send);
            }
            self.detach(send);
        }
    }

    pub(super) fn expect_pauses(&self) {
        // Without it, a rank that pauses waits for this one's next call.
        *self.pauses.progress_thread.lock() = self.worker.progress_thread().unwrap_or_default();
    }

    /// Unlike a loss, it fails no collective: the peer has done its part in all that it was in.
    pub(super) fn note_departure(&self, peer: PeerId, error: &Error) {
        let mut departures = self.pauses.departures.lock();
        departures.peers.push((peer, error.clone()));
        if departures.are_losses {
            self.lose(peer, error);
        } else {
            self.worker.visit(|engine| engine.lose(peer, error));
        }
    }

    pub(crate) fn has_departed(&self, peer: PeerId) -> bool {
        self.pauses.departures.lock().peers.iter().any(|(departed, _)| *departed == peer)
    }

    pub(super) fn count_departures_as_losses(&self) {
        let mut departures = self.pauses.departures.lock();
        departures.are_losses = true;
        departures.peers.iter().for_each(|(peer, error)| self.lose(*peer, error));
    }
}
