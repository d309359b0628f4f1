//! What the loss of a process means for the communicators that it was in.
//!
//! Their collectives fail from then on, on every rank, so that none waits for one that has given up.
//! So do the receives from any source that are waiting. A later one fails only if no sender is left.

use weft_core::{Engine, Error, PeerId};

use crate::Runtime;
use crate::register::Entry;

impl Runtime {
    /// Fails with `error` all that needs `peer`, now and later. Any thread may call it.
    pub fn lose(&self, peer: PeerId, error: &Error) {
        self.while_connected(peer, || {
            let bereft = self.register.lose(peer, error);
            self.endpoint.visit(|engine| {
                engine.lose(peer, error);
                for entry in &bereft {
                    engine.fail_wildcards(entry.contexts.point_to_point(), error);
                    self.doom(engine, entry);
                }
            });
        });
    }

    /// Dooms what cannot succeed on a communicator, for the losses so far.
    #[cold]
    pub(crate) fn doom(&self, engine: &mut Engine, entry: &Entry) {
        let losses = self.register.losses();
        let Some((_, error)) = losses.iter().find(|(peer, _)| entry.has(*peer)) else { return };
        entry.contexts.of_all_ranks().into_iter().for_each(|context| engine.doom(context, error));
        let mut senders = entry.remote.as_ref().unwrap_or(&entry.members).iter();
        if senders.all(|peer| peer == self.rank || losses.iter().any(|(lost, _)| *lost == peer)) {
            engine.doom_wildcards(entry.contexts.point_to_point(), error);
        }
    }

    /// Those of this job, in order.
    pub(crate) fn lost_ranks(&self) -> Vec<PeerId> {
        let lost = self.register.losses().into_iter().map(|(peer, _)| peer);
        let mut ranks = Vec::from_iter(lost.filter(|&peer| peer < self.job_size()));
        ranks.sort_unstable();
        ranks
    }
}
