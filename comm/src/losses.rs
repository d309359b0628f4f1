//! What the loss of a process means for the communicators that it was in.
//!
//! Their collectives fail from then on, on every rank, so that none waits for one that has given up.
//! So do the receives from any source that are waiting. A later one fails only if no sender is left.
//!
//! All of that starts at the watch. What only a transport sees is given to the watch as a *cut* between
//! two processes: they lose each other, and the communicators that have both fail everywhere.

use weft_core::{Engine, Error, PeerId, error};
use weft_monitor::{Cut, ProcessName};

use crate::Runtime;
use crate::register::Entry;

impl Runtime {
    /// Fails with `error` all that needs `peer`, which has died, now and later. Any thread may call it.
    pub fn lose(&self, peer: PeerId, error: &Error) {
        self.while_connected([peer], |is_needed| {
            if is_needed {
                self.register.note_death(peer);
            }
            self.stop_waiting_for(peer, is_needed, error);
        });
    }

    fn stop_waiting_for(&self, peer: PeerId, is_needed: bool, error: &Error) {
        let failed = if is_needed { self.register.lose(peer, error) } else { Vec::new() };
        self.worker.visit(|engine| {
            engine.lose(peer, error);
            self.fail_all(engine, &failed, error);
        });
    }

    /// What this rank's transports have found since the last call, and the watch does not know.
    pub fn take_cuts(&self) -> Vec<Cut> {
        let finder = ProcessName { job: self.identity.job, rank: self.rank };
        let cut_to = |(peer_id, cause): (PeerId, Error)| {
            let mut is_news = false;
            self.while_connected([peer_id], |is_needed| {
                is_news = is_needed && self.register.loss_of(peer_id).is_none();
            });
            let (job, rank) =
                self.name_of(peer_id).ok().filter(|_| is_news && !self.has_departed(peer_id))?;
            Some(Cut { finder, peer: ProcessName { job, rank }, peer_id, cause: cause.to_string() })
        };
        self.worker.visit(Engine::take_unreachable).into_iter().filter_map(cut_to).collect()
    }

    /// Fails all that needs both ends of `cut`, now and later.
    pub fn cut(&self, Cut { finder, peer, cause, .. }: &Cut) {
        let [Some(from), Some(to)] = [finder, peer].map(|name| self.id_of(*name)) else { return };
        let job = if finder.job == self.identity.job { "the job" } else { "a connected job" };
        let error = match from == self.rank {
            true => error!(ProcAborted, "{cause}"),
            false => error!(ProcAborted, "rank {} of {job} has found that {cause}", finder.rank),
        };
        self.while_connected([from, to], |is_needed| {
            let failed = if is_needed { self.register.cut([from, to], &error) } else { Vec::new() };
            match [(from, to), (to, from)].into_iter().find(|(end, _)| *end == self.rank) {
                Some((_, other)) => self.stop_waiting_for(other, is_needed, &error),
                None => self.worker.visit(|engine| {
                    engine.note_loss_elsewhere();
                    self.fail_all(engine, &failed, &error);
                }),
            }
        });
    }

    fn fail_all(&self, engine: &mut Engine, comms: &[Entry], error: &Error) {
        for entry in comms {
            engine.fail_wildcards(entry.contexts.point_to_point(), error);
            self.revoke(engine, entry);
        }
    }

    /// Dooms what cannot succeed on a communicator, for the losses so far.
    #[cold]
    pub(crate) fn revoke(&self, engine: &mut Engine, entry: &Entry) {
        let Some(error) = &self.register.failure_of(entry) else { return };
        entry.contexts.of_all_ranks().into_iter().for_each(|context| engine.revoke(context, error));
        let mut senders = entry.remote.as_ref().unwrap_or(&entry.members).iter();
        if senders.all(|peer| peer == self.rank || self.register.loss_of(peer).is_some()) {
            engine.revoke_wildcards(entry.contexts.point_to_point(), error);
        }
    }
}
