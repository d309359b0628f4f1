//! What has gone wrong on one communicator. Its calls, the registry and the recovery service share this.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use weft_core::{Error, PeerId};

#[derive(Default)]
pub struct Faults {
    is_diverted: AtomicBool,
    revocation: OnceLock<Error>,
    /// Its lock may be taken inside the engine.
    pub failed: Mutex<Failed>,
    agreements: AtomicU64,
}

/// The members that are known to have failed.
#[derive(Default)]
pub struct Failed {
    /// In the order in which they became known, each with the cause.
    pub members: Vec<(PeerId, Error)>,
    /// How many of the first the program has acknowledged.
    pub acknowledged: usize,
}

impl Faults {
    /// Whether the communicator's calls must stay off the fast paths.
    #[inline(always)]
    pub fn is_diverted(&self) -> bool {
        self.is_diverted.load(Relaxed)
    }

    pub fn divert(&self) {
        self.is_diverted.store(true, Relaxed);
    }

    pub fn revoke(&self, error: &Error) {
        self.revocation.get_or_init(|| error.clone());
        self.divert();
    }

    pub fn revocation(&self) -> Option<&Error> {
        self.revocation.get()
    }

    /// Agreements are numbered apart from collectives, of which the survivors may have started different numbers.
    pub fn next_agreement(&self) -> u64 {
        self.agreements.fetch_add(1, Relaxed)
    }
}

impl Failed {
    pub fn add(&mut self, peer: PeerId, cause: impl FnOnce() -> Error) {
        if self.members.iter().all(|&(known, _)| known != peer) {
            self.members.push((peer, cause()));
        }
    }
}
