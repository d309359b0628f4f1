//! What ties processes of different jobs together, from their meeting until they disconnect.
//!
//! Each meeting makes a bond among all who took part, and the communicators that descend from it
//! share that. A bond ends for all its processes at once. So two processes always agree on whether
//! any is left between them, and each forgets the other when none is.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weft_core::{Members, PeerAddress, PeerId, Rank, Request, Result, error};
use weft_monitor::ProcessName;

use crate::comm::Parts;
use crate::context::Contexts;
use crate::metadata::Metadata;
use crate::{Comm, Runtime};

/// Whoever has the last word cannot know that it was heard, so that one is not waited for long.
const LAST_WORD_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_NAP: Duration = Duration::from_millis(5);

pub struct Bond {
    /// For the farewell.
    contexts: Contexts,
    pub parts: Parts,
    /// Whether this process has passed the farewell's first barrier.
    is_ending: AtomicBool,
}

/// The processes of other jobs. Their ids follow those of this job's ranks, and are never used again.
#[derive(Default)]
pub struct Guests {
    ids_given: u32,
    ids: HashMap<ProcessName, PeerId>,
    known: HashMap<PeerId, Guest>,
    bonds: Vec<Arc<Bond>>,
}

struct Guest {
    name: ProcessName,
    /// How many it is in.
    bonds: usize,
    /// Its id for this process, once they have been introduced.
    knows_us_as: Option<PeerId>,
}

impl Bond {
    fn has(&self, peer: PeerId) -> bool {
        [&self.parts.members]
            .into_iter()
            .chain(&self.parts.remote)
            .any(|it| it.rank_of(peer).is_some())
    }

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
        others: impl ExactSizeIterator<Item = ProcessName>,
    ) -> (Arc<Bond>, PeerId) {
        let guests = &mut *self.relations.guests.lock();
        let (first_id, count, known_before) =
            (self.job_size() + guests.ids_given, others.len(), guests.ids.len());
        let id_of = |(new_id, name): (PeerId, ProcessName)| {
            if name.job == self.identity.job {
                return name.rank;
            }
            let id = *guests.ids.entry(name).or_insert(new_id);
            guests.known.entry(id).or_insert(Guest { name, bonds: 0, knows_us_as: None });
            id
        };
        let remote = Some((first_id..).zip(others).map(id_of).collect());
        guests.ids_given += if guests.ids.len() > known_before { count as u32 } else { 0 };
        let bond = Arc::new(Bond {
            contexts: contexts.child(u64::MAX / 2),
            parts: Parts { remote, ..parts },
            is_ending: AtomicBool::new(false),
        });
        bond.processes().for_each(|id| {
            guests.known.get_mut(&id).into_iter().for_each(|guest| guest.bonds += 1)
        });
        guests.bonds.push(Arc::clone(&bond));
        weft_process::make_room_for_peers(self.job_size() as usize + guests.known.len());
        (bond, first_id)
    }

    /// Has the engine reach `peer` as `met` says, unless another meeting has done so. Returns whether it did.
    pub(super) fn welcome(&self, peer: PeerId, met: PeerAddress) -> Result<bool> {
        let guests = &mut *self.relations.guests.lock();
        let Some(guest) = guests.known.get_mut(&peer) else { return Ok(false) };
        match guest.knows_us_as {
            None => {
                let known_as = met.known_as;
                self.worker.with(|engine| engine.welcome(peer, guest.name.rank, met))?;
                guest.knows_us_as = Some(known_as);
                Ok(true)
            }
            Some(id) if id == met.known_as => Ok(false),
            Some(_) => Err(error!(
                Other,
                "another thread is disconnecting the same processes: connect once it has finished"
            )),
        }
    }

    /// Ends `bond` here, and forgets the processes that were in no other.
    pub(super) fn dissolve(&self, bond: &Arc<Bond>) {
        let (mut guests, mut forgotten) = (self.relations.guests.lock(), Vec::new());
        let Some(at) = guests.bonds.iter().position(|it| Arc::ptr_eq(it, bond)) else { return };
        guests.bonds.remove(at);
        for id in bond.processes() {
            let Some(guest) = guests.known.get_mut(&id) else { continue };
            guest.bonds -= 1;
            if let Guest { bonds: 0, name, .. } = *guest {
                guests.ids.remove(&name);
                guests.known.remove(&id);
                self.worker.with(|engine| engine.forget(id));
                self.register.forget(id);
                forgotten.push(id);
            }
        }
        // The sentinel takes the lock of the guests under its own.
        drop(guests);
        self.watch.get().inspect(|watch| watch.unfollow(&forgotten));
    }

    /// Ends the bonds that no communicator has, and whose guests are all lost. No disconnect could.
    pub(super) fn dissolve_the_lost(&self) {
        let is_over = |bond: &&Arc<Bond>| {
            let mut guests = bond.processes().filter(|&id| id >= self.job_size()).peekable();
            Arc::strong_count(bond) == 1
                && guests.peek().is_some()
                && guests.all(|id| self.register.loss_of(id).is_some())
        };
        let over =
            Vec::from_iter(self.relations.guests.lock().bonds.iter().filter(is_over).cloned());
        over.iter().for_each(|bond| self.dissolve(bond));
    }

    /// Whether any process of `job` is still connected.
    pub(super) fn is_connected_to(&self, job: u64) -> bool {
        self.relations.guests.lock().ids.keys().any(|name| name.job == job)
    }

    /// The job and the rank of a process. Fails if it has been disconnected.
    pub(crate) fn name_of(&self, peer: PeerId) -> Result<(u64, Rank)> {
        if peer < self.job_size() {
            return Ok((self.identity.job, peer));
        }
        let name =
            self.relations.guests.lock().known.get(&peer).map(|it| (it.name.job, it.name.rank));
        name.ok_or_else(|| {
            error!(Group, "the group has a process that was disconnected: leave it out")
        })
    }

    /// The latest bond that all of `members` are in.
    pub(crate) fn bond_among(&self, members: &Members) -> Option<Arc<Bond>> {
        let rank_of = members.index();
        let has_all = |bond: &&Arc<Bond>| {
            bond.processes().filter_map(&rank_of).count() == members.len() as usize
        };
        self.relations.guests.lock().bonds.iter().rfind(has_all).cloned()
    }

    /// Whether a process of another job is connected.
    pub(crate) fn has_guests(&self) -> bool {
        !self.relations.guests.lock().known.is_empty()
    }

    /// Runs `work` unless one of `peers` has been disconnected, which none can be meanwhile. It is told
    /// whether all are still needed: one that has said its farewell may close its links, and exit.
    pub(crate) fn while_connected<const N: usize>(
        &self,
        peers: [PeerId; N],
        work: impl FnOnce(bool),
    ) {
        let guests = self.relations.guests.lock();
        let mut others = peers.into_iter().filter(|&peer| peer >= self.job_size());
        let needs = |bond: &Bond, peer| !bond.is_ending.load(Relaxed) && bond.has(peer);
        if others.clone().all(|peer| guests.known.contains_key(&peer)) {
            work(others.all(|peer| guests.bonds.iter().any(|bond| needs(bond, peer))));
        }
    }

    /// The id of a process, if it is of this job or connected.
    pub(crate) fn id_of(&self, name: ProcessName) -> Option<PeerId> {
        let guest = || self.relations.guests.lock().ids.get(&name).copied();
        (name.job == self.identity.job).then_some(name.rank).or_else(guest)
    }

    pub(super) fn job_of(&self, guest: PeerId) -> Option<u64> {
        Some(self.relations.guests.lock().known.get(&guest)?.name.job)
    }

    /// Waits for all connected processes to finalize too, or to be lost.
    pub(super) fn dissolve_all(self: &Arc<Self>) {
        let bonds = self.relations.guests.lock().bonds.clone();
        self.part(&bonds);
    }

    /// Ends each of `bonds`, once all its processes have come to do so.
    ///
    /// After one barrier all have had what matters. A process that has passed a second knows that of the
    /// others, and may close its links.
    fn part(self: &Arc<Self>, bonds: &[Arc<Bond>]) {
        let begin = |bond: &Arc<Bond>| {
            let comm = Comm::new(self, bond.contexts, bond.parts.clone());
            let (bond, barrier) = (Arc::clone(bond), comm.barrier().start());
            Farewell { bond, barrier, comm, second_began: None }
        };
        let mut farewells: Vec<_> = bonds.iter().map(begin).collect();
        let (began, _waiting) = (Instant::now(), self.worker.note_wait());
        loop {
            let is_busy = self.worker.progress();
            farewells.retain_mut(|farewell| !farewell.has_ended(self));
            if farewells.is_empty() {
                break;
            } else if !is_busy {
                std::thread::sleep((began.elapsed() / 8).min(LONGEST_NAP));
            }
        }
        for bond in bonds {
            self.dissolve(bond);
            self.forget_contexts(bond.contexts);
        }
    }

    /// Drops the messages on `contexts`, and keeps no record of them, since nobody will send another.
    fn forget_contexts(&self, contexts: Contexts) {
        self.worker.with(|engine| {
            engine.free_contexts(contexts.range());
            engine.open_contexts(contexts.range());
        });
    }
}

struct Farewell {
    bond: Arc<Bond>,
    comm: Comm,
    barrier: Request,
    second_began: Option<Instant>,
}

impl Farewell {
    /// A barrier that fails has ended too: a process is lost.
    fn has_ended(&mut self, runtime: &Runtime) -> bool {
        match (runtime.worker.with(|engine| engine.take(&mut self.barrier)), self.second_began) {
            (Some(_), None) => {
                // The first to pass the second may exit while the others still have to.
                self.bond.is_ending.store(true, Relaxed);
                self.comm.outlast_losses();
                (self.barrier, self.second_began) =
                    (self.comm.barrier().start(), Some(Instant::now()));
                false
            }
            (None, Some(began)) if began.elapsed() > LAST_WORD_PATIENCE => {
                runtime.detach(std::mem::replace(&mut self.barrier, Request::DONE));
                true
            }
            (ended, _) => ended.is_some(),
        }
    }
}

impl Comm {
    /// Waits for all its processes. If it is their last communicator of a meeting, it also waits for
    /// their messages, and they are then connected no more. It must not be used afterwards.
    pub fn disconnect(&self) -> Result<()> {
        let (runtime, coll) = (self.runtime(), self.next_coll());
        let processes = self.size() + if self.is_inter() { self.peer_count() } else { 0 };
        // The list of bonds has the one other share.
        let is_last = |bond: &Arc<Bond>| {
            Arc::strong_count(bond) == 2 && bond.processes().count() == processes as usize
        };
        let bond = self.bond().lock().take().filter(is_last);
        let mut vote = Metadata::from_iter([u64::from(bond.is_some())]);
        let mut votes = vec![runtime.block_on(vote.allgather(&coll))?];
        if self.is_inter() {
            votes.push(runtime.block_on(vote.allgather_across(&coll, self.peer_count() as usize))?);
        }
        if let Some(bond) = bond.filter(|_| votes.iter().flat_map(Metadata::iter).all(|it| it == 1))
        {
            let leaving: Vec<_> = {
                let known = &runtime.relations.guests.lock().known;
                bond.processes()
                    .filter(|id| known.get(id).is_some_and(|guest| guest.bonds == 1))
                    .collect()
            };
            self.worker().wait_until(|engine| {
                (!leaving.iter().any(|&it| engine.is_busy_with(it))).then_some(())
            });
            runtime.part(&[bond]);
            self.keep_contexts_open();
            runtime.forget_contexts(self.contexts());
        }
        Ok(())
    }
}
