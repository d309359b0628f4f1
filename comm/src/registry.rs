//! The registry of a rank's communicators and losses. Reports look communicators up here, and a loss finds
//! those that it affects.
//!
//! The registry's lock may be taken inside the engine, so the engine is never entered while the lock is
//! held.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use slab::Slab;
use weft_core::{Context, Error, Members, PeerId};

use crate::context::Contexts;
use crate::hooks::Explainer;
use crate::recovery::Faults;

/// In a job that may recover, a rank still passes on the revocation of so many communicators that it has freed.
const MOST_FREED: usize = 64;

#[derive(Default)]
pub struct CommRegistry {
    state: Mutex<State>,
    has_losses: AtomicBool,
}

#[derive(Default)]
struct State {
    comms: Slab<CommEntry>,
    freed: VecDeque<CommEntry>,
    /// In the order in which they became known.
    losses: Vec<RecordedLoss>,
}

/// What a loss has taken away.
#[derive(Clone, Copy)]
pub enum Lost {
    /// A process, which has died.
    Process(PeerId),
    /// The connection between two processes.
    Connection([PeerId; 2]),
}

pub struct RecordedLoss {
    pub lost: Lost,
    /// The peer that this rank can no longer reach. It is `None` for a connection between two other
    /// processes, and in a second record of the same peer.
    pub unreachable: Option<PeerId>,
    pub error: Error,
}

impl Lost {
    /// A communicator fails if it has all of these processes.
    pub fn peers(&self) -> &[PeerId] {
        match self {
            Self::Process(peer) => std::slice::from_ref(peer),
            Self::Connection(ends) => ends,
        }
    }

    fn affects(&self, entry: &CommEntry) -> bool {
        self.peers().iter().all(|&peer| entry.has(peer))
    }
}

/// What the registry knows of a communicator.
#[derive(Clone)]
pub struct CommEntry {
    pub contexts: Contexts,
    pub members: Members,
    pub remote: Option<Members>,
    pub goes_first: bool,
    pub faults: Arc<Faults>,
    /// Present if the communicator is a window's own.
    pub window: Option<Weak<dyn Explainer>>,
    pub collectives_started: Arc<AtomicU64>,
    /// The MPI call that made the communicator.
    pub maker: &'static str,
    /// `None` until the program holds the communicator. The name may be empty.
    pub name: Option<String>,
    /// Whether the communicator stays usable after a loss.
    pub outlasts_losses: bool,
}

impl CommEntry {
    pub fn has(&self, peer: PeerId) -> bool {
        [&self.members].into_iter().chain(&self.remote).any(|it| it.rank_of(peer).is_some())
    }

    pub fn label(&self) -> String {
        match (self.name.as_deref().map(str::trim), self.contexts) {
            (Some(name), _) if name.starts_with("MPI_COMM_") => name.escape_debug().to_string(),
            (Some(name), _) if !name.is_empty() => format!("{name:?}"),
            (_, Contexts::WORLD | Contexts::FINALIZE | Contexts::LOCATIONS) => "the world".into(),
            _ if self.window.is_some() => format!("a window made by {}", self.maker),
            _ => format!("a communicator made by {}", self.maker),
        }
    }
}

impl CommRegistry {
    /// Adds a communicator. Returns its key, and whether there has been any loss.
    pub fn insert(&self, entry: CommEntry) -> (usize, bool) {
        let mut state = self.state.lock();
        (state.comms.insert(entry), !state.losses.is_empty())
    }

    pub fn remove(&self, key: usize, is_remembered: bool) {
        let state = &mut *self.state.lock();
        state.freed.extend(Some(state.comms.remove(key)).filter(|_| is_remembered));
        if state.freed.len() > MOST_FREED {
            state.freed.pop_front();
        }
    }

    /// The communicators that are windows' own.
    pub fn of_windows(&self) -> Vec<CommEntry> {
        self.state
            .lock()
            .comms
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.window.is_some())
            .cloned()
            .collect()
    }

    pub fn collectives_started(&self) -> u64 {
        self.state.lock().comms.iter().map(|(_, it)| it.collectives_started.load(Relaxed)).sum()
    }

    /// Whether the rank now has a communicator with `contexts`.
    pub fn has(&self, contexts: Contexts) -> bool {
        self.state.lock().comms.iter().any(|(_, it)| it.contexts == contexts)
    }

    /// The communicator with `contexts`, which may have been freed of late.
    pub fn find(&self, contexts: Contexts) -> Option<CommEntry> {
        let state = self.state.lock();
        state
            .comms
            .iter()
            .map(|(_, it)| it)
            .chain(&state.freed)
            .find(|it| it.contexts == contexts)
            .cloned()
    }

    pub fn with_entry<T>(&self, key: usize, work: impl FnOnce(&mut CommEntry) -> T) -> T {
        work(&mut self.state.lock().comms[key])
    }

    /// What to call the communicator that has `context`.
    pub fn label_of(&self, context: Context) -> String {
        let (state, contexts) = (self.state.lock(), Contexts::from_word(context));
        let entry = state.comms.iter().find(|(_, it)| it.contexts == contexts);
        entry
            .map_or("a communicator that was freed or is not yet made".into(), |(_, it)| it.label())
    }

    /// Records `loss`, and returns the communicators that it makes fail. The list is empty if the loss only
    /// concerns a peer that was unreachable already.
    pub fn record(&self, mut loss: RecordedLoss) -> Vec<CommEntry> {
        let mut state = self.state.lock();
        self.has_losses.store(true, Relaxed);
        let is_known =
            |peer: &mut PeerId| state.losses.iter().any(|it| it.unreachable == Some(*peer));
        let is_new = loss.unreachable.take_if(is_known).is_none();
        let comms = state.comms.iter().map(|(_, it)| it).filter(|it| is_new && !it.outlasts_losses);
        let failed = comms.filter(|it| loss.lost.affects(it)).cloned().collect();
        state.losses.push(loss);
        failed
    }

    /// Drops the losses of a process that has been disconnected.
    pub fn forget(&self, peer: PeerId) {
        self.state.lock().losses.retain(|it| !it.lost.peers().contains(&peer));
    }

    /// Why the processes of a communicator cannot all work together, if they cannot. A peer that this rank
    /// cannot reach is named before a connection between others.
    pub fn failure_of(&self, entry: &CommEntry) -> Option<Error> {
        let state = self.state.lock();
        let losses = state.losses.iter().filter(|it| it.lost.affects(entry));
        losses.min_by_key(|it| it.unreachable.is_none()).map(|it| it.error.clone())
    }

    /// Among the peers below `limit`: the dead in order, and whether two of the living cannot reach each other.
    pub fn damage(&self, limit: PeerId) -> (Vec<PeerId>, bool) {
        let state = self.state.lock();
        let all = state.losses.iter().map(|it| it.lost);
        let mut all = all.filter(|lost| lost.peers().iter().all(|&peer| peer < limit));
        let death = |lost| if let Lost::Process(peer) = lost { Some(peer) } else { None };
        let dead = BTreeSet::from_iter(all.clone().filter_map(death));
        let is_divided = all.any(|lost| !lost.peers().iter().any(|peer| dead.contains(peer)));
        (Vec::from_iter(dead), is_divided)
    }

    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        self.has_losses.load(Relaxed)
    }

    /// Why this rank cannot reach `peer`, if it cannot.
    pub fn loss_of(&self, peer: PeerId) -> Option<Error> {
        let state = self.has_losses().then(|| self.state.lock())?;
        state.losses.iter().find(|it| it.unreachable == Some(peer)).map(|it| it.error.clone())
    }

    /// The peers that this rank cannot reach, each with the cause, in the order in which they became known.
    pub fn losses(&self) -> Vec<(PeerId, Error)> {
        let state = self.state.lock();
        state.losses.iter().filter_map(|it| Some((it.unreachable?, it.error.clone()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use weft_core::error;

    use super::*;

    #[test]
    fn peer_that_dies_after_its_connection_broke_is_lost_once_and_counts_as_dead() {
        let registry = CommRegistry::default();
        let record = |lost, unreachable| {
            registry.record(RecordedLoss { lost, unreachable, error: error!(ProcAborted, "lost") });
        };
        let unreachable = || Vec::from_iter(registry.losses().into_iter().map(|(peer, _)| peer));
        record(Lost::Connection([1, 2]), None);
        assert_eq!((unreachable(), registry.damage(4)), (vec![], (vec![], true)));
        record(Lost::Connection([2, 0]), Some(2));
        record(Lost::Process(2), Some(2));
        assert_eq!((unreachable(), registry.damage(4)), (vec![2], (vec![2], false)));

        // Peer 4 is of a connected job.
        record(Lost::Process(4), Some(4));
        assert_eq!((unreachable(), registry.damage(4)), (vec![2, 4], (vec![2], false)));
        registry.forget(4);
        assert_eq!(unreachable(), [2]);
    }
}
