//! What ties processes of different jobs together, from their meeting until they disconnect.
//!
//! Each meeting makes a bond among all who took part, and the communicators that descend from it
//! share that. A bond ends for all its processes at once. So two processes always agree on whether
//! any is left between them, and each forgets the other when none is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weft_core::{Members, PeerId, Request, Result};

use crate::comm::Parts;
use crate::context::Contexts;
use crate::words::Words;
use crate::{Comm, Runtime};

/// Whoever has the last word cannot know that it was heard, so that one is not waited for long.
const LAST_WORD_PATIENCE: Duration = Duration::from_secs(5);

/// A process, the same to all.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name {
    pub job: u64,
    pub rank: u32,
}

pub struct Bond {
    /// For the farewell, if the program makes none.
    contexts: Contexts,
    pub parts: Parts,
}

/// The processes of other jobs. Their ids follow those of this job's ranks, and are never used again.
#[derive(Default)]
pub struct Guests {
    ids_given: u32,
    ids: HashMap<Name, PeerId>,
    /// Each with the number of bonds that it is in.
    known: HashMap<PeerId, (Name, usize)>,
    bonds: Vec<Arc<Bond>>,
}

impl Bond {
    fn processes(&self) -> impl Iterator<Item = PeerId> {
        self.parts.members.iter().chain(self.parts.remote.iter().flat_map(Members::iter))
    }
}

impl Runtime {
    /// Makes the bond between the group of `parts` and `others`. Those that are new get the returned
    /// id plus their index.
    pub(super) fn bind(
        &self,
        contexts: Contexts,
        parts: Parts,
        others: impl ExactSizeIterator<Item = Name>,
    ) -> (Arc<Bond>, PeerId) {
        let guests = &mut *self.relations.guests.lock();
        let (first_id, count, known_before) =
            (self.job_size() + guests.ids_given, others.len(), guests.ids.len());
        let id_of = |(new_id, name): (PeerId, Name)| {
            if name.job == self.identity.job {
                return name.rank;
            }
            let id = *guests.ids.entry(name).or_insert(new_id);
            guests.known.entry(id).or_insert((name, 0));
            id
        };
        let remote = Some((first_id..).zip(others).map(id_of).collect());
        guests.ids_given += if guests.ids.len() > known_before { count as u32 } else { 0 };
        let bond = Arc::new(Bond {
            contexts: contexts.child(u64::MAX / 2),
            parts: Parts { remote, ..parts },
        });
        bond.processes().for_each(|id| {
            guests.known.get_mut(&id).into_iter().for_each(|(_, bonds)| *bonds += 1)
        });
        guests.bonds.push(Arc::clone(&bond));
        (bond, first_id)
    }

    /// Ends `bond` here, and forgets the processes that were in no other.
    pub(super) fn dissolve(&self, bond: &Arc<Bond>) {
        let guests = &mut *self.relations.guests.lock();
        guests.bonds.retain(|other| !Arc::ptr_eq(other, bond));
        for id in bond.processes() {
            let Some((name, bonds)) = guests.known.get_mut(&id) else { continue };
            *bonds -= 1;
            if *bonds == 0 {
                guests.ids.remove(name);
                guests.known.remove(&id);
                self.endpoint.with(|engine| engine.forget(id));
            }
        }
    }

    /// Waits for all connected processes to finalize too, or to be lost.
    pub(super) fn dissolve_all(self: &Arc<Self>) {
        let bonds = self.relations.guests.lock().bonds.clone();
        let comms: Vec<_> =
            bonds.iter().map(|it| Comm::new(self, it.contexts, it.parts.clone())).collect();
        let meet_all = || Vec::from_iter(comms.iter().map(|comm| comm.barrier().start()));
        meet_all().into_iter().for_each(|meeting| _ = self.wait(meeting));
        meet_all().into_iter().for_each(|meeting| self.await_last_word(meeting));
        bonds.iter().for_each(|bond| self.dissolve(bond));
    }

    /// Once all have begun `barrier`, they have had all that matters, and links may close.
    fn await_last_word(&self, mut barrier: Request) {
        let began = Instant::now();
        while self.endpoint.test(|engine| engine.take(&mut barrier)).is_none() {
            match began.elapsed() {
                waited if waited > LAST_WORD_PATIENCE => return self.detach(barrier),
                waited => std::thread::sleep((waited / 8).min(Duration::from_millis(1))),
            }
        }
    }
}

impl Comm {
    /// Waits for all its processes. If it is their last communicator of a meeting, they are then
    /// connected no more. It must not be used afterwards.
    pub fn disconnect(&self) -> Result<()> {
        let (runtime, coll) = (self.runtime(), self.next_coll());
        let processes = self.size() + if self.is_inter() { self.peer_count() } else { 0 };
        // The list of bonds has the one other share.
        let is_last = |bond: &&Arc<Bond>| {
            Arc::strong_count(bond) == 2
                && bond.processes().count() == processes as usize
                && !self.endpoint().with(|engine| {
                    bond.processes().any(|it| it >= runtime.job_size() && engine.is_busy_with(it))
                })
        };
        let bond = self.bond().filter(is_last);
        let mut vote = Words::from_iter([u64::from(bond.is_some())]);
        let mut votes = vec![runtime.block_on(vote.allgather(&coll))?];
        if self.is_inter() {
            votes.push(runtime.block_on(vote.allgather_across(&coll, self.peer_count() as usize))?);
        }
        if let Some(bond) = bond.filter(|_| votes.iter().flat_map(Words::iter).all(|it| it == 1)) {
            runtime.await_last_word(self.barrier().start());
            runtime.dissolve(bond);
        }
        Ok(())
    }
}
