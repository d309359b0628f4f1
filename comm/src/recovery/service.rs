//! The service that spreads revocations and runs agreements. It answers in any call of the rank, also for a communicator
//! that the rank has yet to make or has freed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use weft_core::{
    Advance, Completion, Context, Engine, Error, Label, PeerId, Promise, Request, Service, Worker,
    error,
};

use super::agreement::{Agreement, Ballot, Message};
use super::mail::Mail;
use super::tree::{Participants, Tree};
use crate::context::Contexts;
use crate::metadata::{decode, encode};
use crate::registry::{CommRegistry, Lost};

/// No window has this context, and only windows have services too.
const CONTEXT: Context = 0;
/// The service answers for so many communicators that the rank does not have.
const MOST_ABSENT: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Letter {
    contexts: u64,
    from: u32,
    subject: Subject,
}

#[derive(Serialize, Deserialize)]
enum Subject {
    /// The rank that has revoked the communicator, and the receiver's place among the participants.
    Revocation(u32, u32),
    /// Answers a revocation: the sender does not have the communicator, and so cannot pass that on.
    NoSuchComm,
    Agreement(u64, Message),
}

pub struct Recovery {
    own: PeerId,
    registry: Arc<CommRegistry>,
    thread_workers: Vec<Weak<Worker>>,
    comms: BTreeMap<Contexts, CommState>,
    /// Those that have news, and those that the rank does not have, oldest first.
    changed: BTreeSet<Contexts>,
    absent: VecDeque<Contexts>,
    dead: BTreeSet<PeerId>,
    broken: Vec<([PeerId; 2], Error)>,
    mail: Mail,
    /// The calls that return once the mail has left, since the program may then stay outside MPI.
    finished: Vec<(Promise, Completion)>,
}

#[derive(Default)]
struct CommState {
    /// `None` until the rank has made the communicator.
    participants: Option<Participants>,
    dead: RangeSet<u32>,
    revoker: Option<u32>,
    is_revoked_here: bool,
    know_of_revocation: BTreeSet<u32>,
    /// Those that have answered with [`Subject::NoSuchComm`].
    passed_by: RangeSet<u32>,
    agreements: BTreeMap<u64, Agreement>,
    oldest_kept: u64,
    callers: BTreeMap<u64, (Promise, Arc<OnceLock<Ballot>>)>,
}

impl Recovery {
    /// Installs the service in the first of `workers`.
    pub fn start(workers: &[Arc<Worker>], own: PeerId, registry: &Arc<CommRegistry>) {
        let service = Box::new(Self {
            own,
            registry: Arc::clone(registry),
            thread_workers: workers[1..].iter().map(Arc::downgrade).collect(),
            comms: BTreeMap::new(),
            changed: BTreeSet::new(),
            absent: VecDeque::new(),
            dead: BTreeSet::new(),
            broken: Vec::new(),
            mail: Mail::default(),
            finished: Vec::new(),
        });
        workers[0].with(|engine| engine.add_service(CONTEXT, service));
    }

    /// Runs `work` on the service, if `engine` is the default worker's, and then does what follows.
    pub fn with<R>(
        engine: &mut Engine,
        work: impl FnOnce(&mut Self, &mut Engine) -> R,
    ) -> Option<R> {
        engine.with_service(CONTEXT, |service: &mut Self, engine| {
            let result = work(service, engine);
            (result, service.advance(engine))
        })
    }

    pub fn note_loss(&mut self, lost: Lost, error: &Error) {
        match lost {
            Lost::Process(peer) => {
                self.dead.insert(peer);
                self.comms.values_mut().for_each(|state| state.note_death(peer));
            }
            Lost::Connection(ends) => self.broken.push((ends, error.clone())),
        }
        self.changed.extend(self.comms.keys());
    }

    /// Drops the losses of a process that has been disconnected.
    pub fn forget(&mut self, peer: PeerId) {
        self.dead.remove(&peer);
        self.broken.retain(|(ends, _)| !ends.contains(&peer));
    }

    pub fn note_made(&mut self, contexts: Contexts) {
        if let Some(state) = self.comms.get_mut(&contexts) {
            state.is_revoked_here = false;
            self.absent.retain(|&it| it != contexts);
            self.changed.insert(contexts);
        }
    }

    pub fn note_freed(&mut self, contexts: Contexts) {
        if self.comms.contains_key(&contexts) {
            self.note_absent(contexts);
        }
    }

    fn note_absent(&mut self, contexts: Contexts) {
        self.absent.push_back(contexts);
        if self.absent.len() > MOST_ABSENT {
            self.absent.pop_front().and_then(|oldest| self.comms.remove(&oldest));
        }
    }

    pub fn revoke(&mut self, contexts: Contexts, rank: u32) {
        self.state(contexts).revoker.get_or_insert(rank);
    }

    /// Starts the agreement `serial`. Unless its request fails, `decision` is then set.
    pub fn vote(
        &mut self,
        engine: &mut Engine,
        (contexts, serial): (Contexts, u64),
        ballot: Ballot,
        decision: Arc<OnceLock<Ballot>>,
    ) -> Request {
        let (state, (request, promise)) = (self.state(contexts), engine.promise());
        let open = state.agreements.iter().find(|(_, it)| it.decision().is_none());
        let oldest_open = open.map_or(serial, |(&it, _)| it.min(serial));
        state.agreements.entry(serial).or_default().vote(Ballot { oldest_open, ..ballot });
        state.callers.insert(serial, (promise, decision));
        request
    }

    fn state(&mut self, contexts: Contexts) -> &mut CommState {
        if !self.comms.contains_key(&contexts) && !self.registry.has(contexts) {
            self.note_absent(contexts);
        }
        self.changed.insert(contexts);
        self.comms.entry(contexts).or_default()
    }

    fn advance_comm(&mut self, engine: &mut Engine, contexts: Contexts) {
        let Some(state) = self.comms.get_mut(&contexts) else { return };
        if state.participants.is_none()
            && let Some(entry) = self.registry.find(contexts)
        {
            state.participants = Some(Participants::of(&entry, self.own));
            self.dead.iter().for_each(|&peer| state.note_death(peer));
        }
        if let Some(rank) = state.revoker
            && !std::mem::replace(&mut state.is_revoked_here, true)
        {
            let error =
                error!(Revoked, "rank {rank} has revoked the communicator: shrink it, or free it");
            self.registry.find(contexts).inspect(|entry| entry.faults.revoke(&error));
            engine.revoke_all(contexts.range(), &error);
            for worker in self.thread_workers.iter().filter_map(Weak::upgrade) {
                worker.visit(|engine| engine.revoke_all(contexts.range(), &error));
            }
        }
        // Two living processes that cannot reach each other could never be sure of one decision.
        let lives = |&peer: &PeerId| !self.dead.contains(&peer) && state.index_of(peer).is_some();
        let division = self.broken.iter().find(|(ends, _)| ends.iter().all(lives));
        let failure = engine.isolation().or(division.map(|(_, error)| error.clone()));
        state.send_news(contexts, &mut self.mail, division.is_some());
        state.release_callers(failure, &mut self.finished);
    }
}

impl CommState {
    fn index_of(&self, peer: PeerId) -> Option<u32> {
        self.participants.as_ref()?.index_of(peer)
    }

    fn note_death(&mut self, peer: PeerId) {
        self.dead.extend(self.index_of(peer).map(|index| index..index + 1));
    }

    fn send_news(&mut self, contexts: Contexts, mail: &mut Mail, is_divided: bool) {
        let Some(all) = &self.participants else { return };
        let tree = Tree { len: all.len(), own: all.own, dead: &self.dead };
        let mut send = |to, subject| {
            if let Some(peer) = all.peer(to).filter(|_| !tree.dead.contains(&to)) {
                mail.push(
                    peer,
                    encode(&Letter { contexts: contexts.to_word(), from: all.own, subject }),
                );
            }
        };
        if let Some(rank) = self.revoker {
            let relays = Tree { dead: &(&self.dead | &self.passed_by), ..tree };
            let unaware = relays.followers().filter(|&it| self.know_of_revocation.insert(it));
            unaware.for_each(|to| send(to, Subject::Revocation(rank, to)));
        }
        // The vote of a call that fails here must not let it succeed elsewhere.
        for (&serial, agreement) in self.agreements.iter_mut().filter(|_| !is_divided) {
            agreement.advance(&tree, |to, message| send(to, Subject::Agreement(serial, message)));
        }
    }

    fn release_callers(
        &mut self,
        failure: Option<Error>,
        finished: &mut Vec<(Promise, Completion)>,
    ) {
        let decision_of = |serial: &u64| self.agreements.get(serial)?.decision();
        let is_over = |serial: &u64, _: &mut _| failure.is_some() || decision_of(serial).is_some();
        for (serial, (promise, slot)) in self.callers.extract_if(.., is_over) {
            let decided = decision_of(&serial).map(|ballot| _ = slot.set(ballot.clone()));
            finished.push((
                promise,
                decided.ok_or_else(|| failure.clone().expect("it is over")).into(),
            ));
        }
        let decisions = self.agreements.values().filter_map(Agreement::decision);
        self.oldest_kept = decisions.map(|it| it.oldest_open).fold(self.oldest_kept, u64::max);
        self.agreements = self.agreements.split_off(&self.oldest_kept);
    }
}

impl Service for Recovery {
    fn on_packet(&mut self, _: &mut Engine, sender: PeerId, label: Label, bytes: &[u8]) -> bool {
        let Some(letter) = self.mail.accept(sender, label, bytes) else { return true };
        let Ok(Letter { contexts, from, subject }) = decode(&letter) else { return false };
        let is_dead = self.dead.contains(&sender);
        let is_made = self.registry.has(Contexts::from_word(contexts));
        let state = self.state(Contexts::from_word(contexts));
        match subject {
            Subject::Revocation(rank, own) => {
                state.revoker.get_or_insert(rank);
                state.know_of_revocation.insert(from);
                if !is_made && state.participants.is_none() {
                    let answer = Letter { contexts, from: own, subject: Subject::NoSuchComm };
                    self.mail.push(sender, encode(&answer));
                }
            }
            Subject::NoSuchComm => state.passed_by.insert(from..from + 1),
            Subject::Agreement(serial, _) if is_dead || serial < state.oldest_kept => {}
            Subject::Agreement(serial, message) => {
                state.agreements.entry(serial).or_default().accept(from, message);
            }
        }
        true
    }

    fn advance(&mut self, engine: &mut Engine) -> Advance {
        if engine.is_isolated() {
            self.changed.extend(self.comms.keys());
        }
        let mut has_moved = !self.changed.is_empty();
        while let Some(contexts) = self.changed.pop_first() {
            self.advance_comm(engine, contexts);
        }
        has_moved |= self.mail.flush(engine, CONTEXT);
        if self.mail.is_all_sent() {
            has_moved |= !self.finished.is_empty();
            self.finished.drain(..).for_each(|(promise, it)| engine.end_promise(promise, it));
        }
        Advance { has_moved, is_pending: !self.mail.is_all_sent() }
    }
}
