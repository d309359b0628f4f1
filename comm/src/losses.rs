//! What a loss means for a rank's communicators.
//!
//! Every loss comes in through [`Runtime::lose`], from the monitor. A connection that only a transport has
//! found broken is first given to the monitor, so that all survivors hear of it too.
//!
//! The collectives of a communicator that is affected fail from then on, on every rank, so that no rank
//! waits for another that has given up. Its waiting receives from any source fail too. A later receive from
//! any source fails only if no sender is left. Under `WEFT_RECOVERY`, both are [interrupted](crate::recovery) instead.

use weft_core::{Engine, Error, PeerId, WorkerId, error};
use weft_monitor::{BrokenConnection, Loss, ProcessName};

use crate::Runtime;
use crate::recovery::Recovery;
use crate::registry::{CommEntry, Lost, RecordedLoss};

impl Runtime {
    /// Fails all that cannot complete after `loss`, now and later. Any thread may call it.
    pub fn lose(&self, loss: &Loss) {
        match loss {
            Loss::Death { peer, cause } => self.note_death(*peer, &error!(ProcAborted, "{cause}")),
            Loss::Departure { peer, cause } => {
                self.note_departure(*peer, &error!(ProcAborted, "{cause}"));
            }
            Loss::Connection(broken) => self.note_broken_connection(broken),
        }
    }

    pub(crate) fn note_death(&self, peer: PeerId, error: &Error) {
        self.apply_loss(Lost::Process(peer), Some(peer), error);
        self.tell_recovery(Lost::Process(peer), error);
    }

    pub(crate) fn tell_recovery(&self, lost: Lost, error: &Error) {
        self.while_connected(lost.peers(), |_| {
            self.worker.visit(|engine| {
                Recovery::with(engine, |service, _| service.note_loss(lost, error))
            });
        });
    }

    fn note_broken_connection(&self, broken: &BrokenConnection) {
        let BrokenConnection { reporter, peer, cause, .. } = broken;
        let [Some(from), Some(to)] = [reporter, peer].map(|name| self.id_of(*name)) else { return };
        let job = if reporter.job == self.identity.job { "the job" } else { "a connected job" };
        let error = match from == self.rank {
            true => error!(ProcAborted, "{cause}"),
            false => error!(ProcAborted, "rank {} of {job} has found that {cause}", reporter.rank),
        };
        let own_end = [(from, to), (to, from)].into_iter().find(|(end, _)| *end == self.rank);
        let lost = Lost::Connection([from, to]);
        if !broken.is_confirmed {
            self.apply_loss(lost, own_end.map(|(_, other)| other), &error);
        }
        // An agreement outlives a death, but not this.
        if broken.is_confirmed {
            self.tell_recovery(lost, &error);
        }
    }

    /// Records a loss, and fails the operations that it affects. `unreachable` is the peer that this rank can
    /// no longer reach, if there is one.
    fn apply_loss(&self, lost: Lost, unreachable: Option<PeerId>, error: &Error) {
        // A peer that is disconnecting is no longer needed, so its loss fails no communicator.
        self.while_connected(lost.peers(), |is_needed| {
            let loss = RecordedLoss { lost, unreachable, error: error.clone() };
            let failed = if is_needed { self.registry.record(loss) } else { Vec::new() };
            self.visit_engines(|engine| {
                let knows = |&peer: &PeerId| {
                    peer < self.job_size() || engine.worker_id() == WorkerId::DEFAULT
                };
                match unreachable.filter(knows) {
                    Some(peer) => engine.lose(peer, error),
                    None => engine.note_loss_elsewhere(),
                }
                for entry in &failed {
                    if !self.awaits_acknowledgement(entry) {
                        engine.fail_wildcards(entry.contexts.point_to_point(), error);
                    }
                    self.revoke(engine, entry);
                }
            });
        });
    }

    /// The connections that this rank's transports have found broken since the last call, for the monitor to
    /// spread. Connections to peers that are known to be lost are left out.
    pub fn take_broken_connections(&self) -> Vec<BrokenConnection> {
        let reporter = ProcessName { job: self.identity.job, rank: self.rank };
        let report = |(peer_id, cause): (PeerId, Error)| {
            let mut is_new = false;
            self.while_connected(&[peer_id], |is_needed| {
                is_new = is_needed && self.registry.loss_of(peer_id).is_none();
            });
            let (job, rank) =
                self.name_of(peer_id).ok().filter(|_| is_new && !self.has_departed(peer_id))?;
            let (peer, cause) = (ProcessName { job, rank }, cause.to_string());
            Some(BrokenConnection { reporter, peer, peer_id, cause, is_confirmed: false })
        };
        let unreachable = self.workers.iter().flat_map(|it| it.visit(Engine::take_unreachable));
        unreachable.filter_map(report).collect()
    }

    /// Revokes the contexts of a communicator on which nothing can succeed after the losses so far.
    #[cold]
    pub(crate) fn revoke(&self, engine: &mut Engine, entry: &CommEntry) {
        let Some(error) = &self.registry.failure_of(entry) else { return };
        entry.faults.divert();
        for (peer, cause) in self.registry.losses().into_iter().filter(|(peer, _)| entry.has(*peer))
        {
            entry.faults.failed.lock().add(peer, || cause);
        }
        self.update_wildcards(engine, entry);
        entry.contexts.of_all_ranks().into_iter().for_each(|context| engine.revoke(context, error));
        let mut senders = entry.remote.as_ref().unwrap_or(&entry.members).iter();
        if senders.all(|peer| peer == self.rank || self.registry.loss_of(peer).is_some()) {
            engine.revoke_wildcards(entry.contexts.point_to_point(), error);
        }
    }
}
