//! Going on after a failure, by the calls of User-Level Failure Mitigation: revoke, agree, shrink and acknowledge.

mod agreement;
mod faults;
mod mail;
mod service;
mod tree;

use std::sync::{Arc, OnceLock};

use rangemap::RangeSet;
use weft_core::{Engine, Error, Members, PeerId, Result, error};

use self::agreement::Ballot;
pub(crate) use self::faults::Faults;
pub(crate) use self::service::Recovery;
use self::tree::Participants;
use crate::registry::CommEntry;
use crate::{Comm, Group, Runtime};

/// What an agreement gives every survivor alike.
pub struct Agreed {
    /// The bits that were set by all that took part: on an intercommunicator, by those of the other group.
    pub flags: u32,
    /// Present if a member has failed, and not all the others had acknowledged that.
    pub failure: Option<Error>,
}

impl Comm {
    /// Makes every send, receive and collective on the communicator fail, on all ranks, now and later. Only one rank
    /// need call it. Agreeing, shrinking and freeing still work.
    pub fn revoke(&self) {
        let revoke =
            |service: &mut Recovery, _: &mut _| service.revoke(self.contexts(), self.rank());
        self.worker().with(|engine| Recovery::with(engine, revoke));
    }

    /// Whether this rank has heard of a revocation. It advances all work.
    pub fn is_revoked(&self) -> bool {
        self.worker().progress_in_passing();
        self.faults().revocation().is_some()
    }

    /// The members of both groups that this rank knows to have failed, in the order in which it learnt of them.
    pub fn failed_group(&self) -> Group {
        self.look_for_failures();
        self.first_failed(usize::MAX)
    }

    /// The start of [`failed_group`](Self::failed_group) that has been acknowledged.
    pub fn acknowledged_group(&self) -> Group {
        let count = self.faults().failed.lock().acknowledged;
        self.first_failed(count)
    }

    /// Acknowledges the first `count` of the failed members, and returns how many are acknowledged by now.
    pub fn acknowledge_failures(&self, count: usize) -> usize {
        self.look_for_failures();
        let mut failed = self.faults().failed.lock();
        failed.acknowledged = failed.acknowledged.max(count.min(failed.members.len()));
        let acknowledged = failed.acknowledged;
        drop(failed);
        self.update_wildcards();
        acknowledged
    }

    fn first_failed(&self, count: usize) -> Group {
        let peers = self.faults().failed.lock().members.iter().take(count).map(|it| it.0).collect();
        Group::new(peers, None, self.session().cloned())
    }

    /// A transport may find a peer lost, and fail a call, before the monitor says so.
    fn look_for_failures(&self) {
        let (entry, runtime) = (self.entry(), self.runtime());
        runtime.with_engines(|engine| {
            let lost = engine.lost_peers().into_iter().filter(|(peer, _)| entry.has(*peer));
            lost.for_each(|(peer, error)| entry.faults.failed.lock().add(peer, || error));
        });
    }

    pub(crate) fn update_wildcards(&self) {
        let entry = self.entry();
        self.message_worker().with(|engine| self.runtime().update_wildcards(engine, &entry));
    }

    /// Starts to agree on `flags`. It ends alike on all survivors, whoever fails meanwhile.
    pub fn agree(&self, flags: u32) -> impl Future<Output = Result<Agreed>> + Send + use<> {
        let (deciding, other_group) =
            (self.decide(flags), usize::from(self.is_inter() && self.goes_first()));
        async move {
            let (_, Ballot { flags, mut dead, acknowledged, .. }, _) = deciding.await?;
            acknowledged.into_iter().for_each(|run| dead.remove(run));
            let count: usize = dead.iter().map(ExactSizeIterator::len).sum();
            let remedy = "acknowledge the failures on every rank, or shrink it";
            let failure = || {
                error!(ProcAborted, "{count} of the communicator's processes have failed: {remedy}")
            };
            Ok(Agreed { flags: flags[other_group], failure: (count > 0).then(failure) })
        }
    }

    /// Starts to make a communicator of the survivors, in their old order. They all leave out the same members, though
    /// one that fails meanwhile may be kept.
    pub fn shrink(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        let (deciding, comm) = (self.decide(0), self.clone());
        async move {
            let (serial, ballot, all) = deciding.await?;
            let survivors = |group: &Members| {
                let first = group.get(0).and_then(|peer| all.index_of(peer)).unwrap_or_default();
                let living =
                    (first..).zip(group.iter()).filter(|(index, _)| !ballot.dead.contains(index));
                Members::from_iter(living.map(|(_, peer)| peer))
            };
            let (members, remote) =
                (survivors(comm.team().members()), comm.team().remote().map(survivors));
            comm.successor(comm.contexts().shrunk(serial, &ballot.dead), members, remote)
                .ok_or_else(|| {
                    error!(
                        ProcAborted,
                        "every process of the other group has failed: free the intercommunicator"
                    )
                })
        }
    }

    fn decide(
        &self,
        own_flags: u32,
    ) -> impl Future<Output = Result<(u64, Ballot, Participants)>> + Send + use<> {
        let all = Participants::of(&self.entry(), self.runtime().rank());
        let (serial, decision) = (self.faults().next_agreement(), Arc::new(OnceLock::new()));
        let mut flags = [u32::MAX; 2];
        flags[usize::from(self.is_inter() && !self.goes_first())] = own_flags;
        let index = |peer: PeerId| all.index_of(peer).map(|it| it..it + 1);
        let acknowledged = self.acknowledged_group().members().iter().filter_map(index).collect();
        let ballot = Ballot { flags, dead: RangeSet::new(), acknowledged, oldest_open: serial };
        let vote = |service: &mut Recovery, engine: &mut _| {
            service.vote(engine, (self.contexts(), serial), ballot, Arc::clone(&decision))
        };
        let request = self.worker().with(|engine| Recovery::with(engine, vote));
        let comm = self.clone();
        async move {
            comm.worker()
                .completion(request.expect("the default worker has the service"))
                .await
                .result()?;
            let ballot = decision.get().expect("it has succeeded").clone();
            // The program may ask for the failed group before the monitor has told this rank.
            for peer in ballot.dead.iter().cloned().flatten().filter_map(|index| all.peer(index)) {
                let cause = || error!(ProcAborted, "a process of the communicator has failed");
                comm.faults().failed.lock().add(peer, cause);
            }
            if !ballot.dead.is_empty() {
                comm.update_wildcards();
            }
            Ok((serial, ballot, all))
        }
    }
}

impl Runtime {
    /// Whether a failure interrupts the communicator's receives from any source until it is acknowledged. If not, it
    /// fails those that are waiting.
    pub(crate) fn awaits_acknowledgement(&self, entry: &CommEntry) -> bool {
        self.settings().recovery && entry.name.is_some()
    }

    pub(crate) fn update_wildcards(&self, engine: &mut Engine, entry: &CommEntry) {
        if self.awaits_acknowledgement(entry) {
            let failed = entry.faults.failed.lock();
            let cause = failed.members.get(failed.acknowledged).map(|(_, cause)| cause.clone());
            drop(failed);
            engine.interrupt_wildcards(entry.contexts.point_to_point(), cause);
        }
    }
}
