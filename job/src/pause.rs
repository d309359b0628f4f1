//! A rank between sessions, which may begin another or end at any moment, even by `_exit` or
//! `exec`.
//!
//! Such a rank cannot wait for the others to end their sessions, since they may be waiting for its
//! next. So it *pauses*: it keeps its transports, and only makes sure that no other rank needs it
//! any more.

use std::time::{Duration, Instant};

use weft_core::{Buffer, Caller, Envelope, Result, SendDescriptor, TypeHash, Worker};

use crate::{Job, other};
use weft_comm::Contexts;
use weft_comm::Runtime;

/// How long a pause waits for its peers. A suspended peer answers nothing, and must not block this
/// rank for good.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

impl Job {
    /// Pauses this rank. It is called when the last session ends and another may follow.
    pub fn pause(&self) {
        let runtime = self.runtime();
        runtime.monitor().inspect(|monitor| monitor.set_paused(true));
        if self.may_depart() {
            let deadline = Instant::now() + DELIVERY_TIMEOUT;
            runtime.workers().iter().for_each(|it| await_delivery(runtime, it, deadline));
        }
        let manager = runtime.manager().filter(|_| self.may_depart());
        manager.inspect(|manager| manager.keep_values());
        if let Some(Err(cause)) = manager.map(|manager| manager.release()) {
            weft_log::info!("this process must end by `exit`: {cause}");
        }
    }

    /// Whether the monitor can tell all ranks of a departure. If not, a rank could wait for good,
    /// so the process manager must end the job instead.
    pub(crate) fn may_depart(&self) -> bool {
        self.runtime().monitor().is_some_and(|monitor| monitor.reaches_all())
    }

    /// Leaves the job without waiting for the other ranks. The process must exit next.
    pub(crate) fn depart(&self) {
        let runtime = self.runtime();
        weft_dynamic::disconnect_all(runtime);
        weft_launcher::release_children();
        self.pause();
        // Stop using the network libraries before their own exit handlers run.
        for worker in runtime.workers() {
            worker.stop_progress_thread();
            worker.with(|engine| engine.halt());
        }
    }

    /// Takes a [`pause`](Self::pause) back, if there is one.
    pub fn resume(&self) -> Result<()> {
        let runtime = self.runtime();
        runtime.manager().map_or(Ok(()), |manager| manager.resume().map_err(other))?;
        runtime.monitor().inspect(|monitor| monitor.set_paused(false));
        Ok(())
    }
}

/// Waits until every peer has taken in what this rank has sent it.
///
/// Each peer gets a message that nobody receives, which is then cancelled. The answer to a
/// cancellation shows that all earlier messages have arrived, and needs no call of the peer's
/// program.
fn await_delivery(runtime: &Runtime, worker: &Worker, deadline: Instant) {
    let context = Contexts::FINALIZE.child(u64::MAX).point_to_point();
    let envelope = Envelope { context, source: runtime.rank(), tag: 0 };
    let send = |peer| {
        let (element, data) = (TypeHash::UNTYPED, Buffer::EMPTY);
        let send = SendDescriptor { peer, envelope, element, synchronous: true, data };
        (worker.send(send, Caller::GoesOn), false)
    };
    let peers = worker.with(|engine| Vec::from_iter(engine.connected_peers()));
    let peers =
        peers.into_iter().filter(|&peer| peer < runtime.job_size() && peer != runtime.rank());
    let mut sends = Vec::from_iter(peers.map(send));
    worker.wait_until(|engine| {
        sends.retain_mut(|(send, is_cancelled)| {
            if !engine.is_queued(send) && !std::mem::replace(is_cancelled, true) {
                engine.cancel(send);
            }
            // A send that has failed counts as ended, since its peer needs nothing more.
            engine.take(send).is_none()
        });
        (sends.is_empty() || Instant::now() > deadline).then_some(())
    });
    for (send, is_cancelled) in sends {
        if !is_cancelled {
            runtime.cancel(&send);
        }
        runtime.detach(send);
    }
}
