//! The communicators that exist and the processes that are lost, for reports and for losses to find.
//!
//! Its lock may be taken inside the engine, so the engine is never entered under it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use slab::Slab;
use weft_core::{Context, Error, Members, PeerId};

use crate::context::Contexts;

#[derive(Default)]
pub struct Register {
    state: Mutex<State>,
    has_losses: AtomicBool,
}

#[derive(Default)]
struct State {
    comms: Slab<Entry>,
    /// Those that this process cannot reach, whether they have died or not.
    losses: Vec<(PeerId, Error)>,
    deaths: Vec<PeerId>,
    /// Pairs of processes that cannot reach each other.
    cuts: Vec<([PeerId; 2], Error)>,
}

#[derive(Clone)]
pub struct Entry {
    pub contexts: Contexts,
    pub members: Members,
    pub remote: Option<Members>,
    /// The call that made it.
    pub maker: &'static str,
    /// Once the program holds it. It may be empty.
    pub name: Option<String>,
    pub outlasts_losses: bool,
}

impl Entry {
    pub fn has(&self, peer: PeerId) -> bool {
        [&self.members].into_iter().chain(&self.remote).any(|it| it.rank_of(peer).is_some())
    }

    fn label(&self) -> String {
        match (self.name.as_deref().map(str::trim), self.contexts) {
            (Some(name), _) if name.starts_with("MPI_COMM_") => name.escape_debug().to_string(),
            (Some(name), _) if !name.is_empty() => format!("{name:?}"),
            (_, Contexts::WORLD | Contexts::FINALIZE | Contexts::SURVEY) => "the world".into(),
            _ => format!("a communicator made by {}", self.maker),
        }
    }
}

impl State {
    /// Those that fail without any one of `peers`, and have them all.
    fn comms_with(&self, peers: &[PeerId]) -> Vec<Entry> {
        let comms = self.comms.iter().map(|(_, it)| it).filter(|it| !it.outlasts_losses);
        comms.filter(|it| peers.iter().all(|&peer| it.has(peer))).cloned().collect()
    }
}

impl Register {
    /// Returns its key, and whether any process is lost.
    pub fn insert(&self, entry: Entry) -> (usize, bool) {
        let mut state = self.state.lock();
        (state.comms.insert(entry), !(state.losses.is_empty() && state.cuts.is_empty()))
    }

    pub fn remove(&self, key: usize) {
        self.state.lock().comms.remove(key);
    }

    pub fn with_entry<T>(&self, key: usize, work: impl FnOnce(&mut Entry) -> T) -> T {
        work(&mut self.state.lock().comms[key])
    }

    /// What to call the communicator that has `context`.
    pub fn label_of(&self, context: Context) -> String {
        let (state, contexts) = (self.state.lock(), Contexts::from_word(context));
        let entry = state.comms.iter().find(|(_, it)| it.contexts == contexts);
        entry
            .map_or("a communicator that was freed or is not yet made".into(), |(_, it)| it.label())
    }

    /// Returns the communicators that have lost `peer`, unless that was known.
    pub fn lose(&self, peer: PeerId, error: &Error) -> Vec<Entry> {
        let mut state = self.state.lock();
        self.has_losses.store(true, Relaxed);
        if state.losses.iter().any(|(lost, _)| *lost == peer) {
            return Vec::new();
        }
        state.losses.push((peer, error.clone()));
        state.comms_with(&[peer])
    }

    pub fn note_death(&self, peer: PeerId) {
        self.state.lock().deaths.push(peer);
    }

    /// Returns the communicators that have both `ends`.
    pub fn cut(&self, ends: [PeerId; 2], error: &Error) -> Vec<Entry> {
        let mut state = self.state.lock();
        self.has_losses.store(true, Relaxed);
        state.cuts.push((ends, error.clone()));
        state.comms_with(&ends)
    }

    /// Drops what is known of a process that has been disconnected.
    pub fn forget(&self, peer: PeerId) {
        let state = &mut *self.state.lock();
        state.losses.retain(|(lost, _)| *lost != peer);
        state.deaths.retain(|dead| *dead != peer);
        state.cuts.retain(|(ends, _)| !ends.contains(&peer));
    }

    /// Why the processes of a communicator cannot all work together, if they cannot.
    pub fn failure_of(&self, entry: &Entry) -> Option<Error> {
        let state = self.state.lock();
        let loss = state.losses.iter().find(|(peer, _)| entry.has(*peer)).map(|(_, error)| error);
        let cut = || state.cuts.iter().find(|(ends, _)| ends.iter().all(|&end| entry.has(end)));
        loss.or_else(|| Some(&cut()?.1)).cloned()
    }

    /// Of the processes below `limit`: the dead, in order, and whether two of the others cannot reach each other.
    pub fn damage(&self, limit: PeerId) -> (Vec<PeerId>, bool) {
        let state = self.state.lock();
        let dead = BTreeSet::from_iter(state.deaths.iter().copied().filter(|&it| it < limit));
        let is_living = |end: &PeerId| *end < limit && !dead.contains(end);
        let is_divided = state.cuts.iter().any(|(ends, _)| ends.iter().all(is_living));
        (Vec::from_iter(dead), is_divided)
    }

    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        self.has_losses.load(Relaxed)
    }

    /// Why `peer` is lost, if it is.
    pub fn loss_of(&self, peer: PeerId) -> Option<Error> {
        let state = self.has_losses().then(|| self.state.lock())?;
        state.losses.iter().find(|(lost, _)| *lost == peer).map(|(_, error)| error.clone())
    }

    /// In the order in which they became known.
    pub fn losses(&self) -> Vec<(PeerId, Error)> {
        self.state.lock().losses.clone()
    }
}
