//! The communicators that exist and the processes that are lost, for reports and for losses to find.
//!
//! Its lock may be taken inside the engine, so the engine is never entered under it.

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
    losses: Vec<(PeerId, Error)>,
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
            (_, Contexts::WORLD | Contexts::FAREWELL | Contexts::SURVEY) => "the world".into(),
            _ => format!("a communicator made by {}", self.maker),
        }
    }
}

impl Register {
    /// Returns its key, and whether any process is lost.
    pub fn insert(&self, entry: Entry) -> (usize, bool) {
        let mut state = self.state.lock();
        (state.comms.insert(entry), !state.losses.is_empty())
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

    /// Returns the communicators that have lost `peer`.
    pub fn lose(&self, peer: PeerId, error: &Error) -> Vec<Entry> {
        let mut state = self.state.lock();
        self.has_losses.store(true, Relaxed);
        state.losses.push((peer, error.clone()));
        let comms = state.comms.iter().map(|(_, it)| it);
        comms.filter(|it| it.has(peer) && !it.outlasts_losses).cloned().collect()
    }

    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        self.has_losses.load(Relaxed)
    }

    /// In the order in which they became known.
    pub fn losses(&self) -> Vec<(PeerId, Error)> {
        self.state.lock().losses.clone()
    }
}
