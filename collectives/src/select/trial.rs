//! How `weft tune` tries one algorithm after another in a running job.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const NONE: usize = usize::MAX;

/// An operation whose choice is overridden and recorded. It takes the place of a tuned rule, so what is timed
/// is what that rule would run.
pub(super) struct Trial {
    operation: AtomicUsize,
    algorithm: AtomicUsize,
    chosen: AtomicUsize,
    bytes: AtomicUsize,
}

/// What a call has chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// An index of the operation's algorithms.
    pub algorithm: usize,
    /// The size that rules were compared with.
    pub bytes: usize,
}

impl Default for Trial {
    fn default() -> Self {
        let [operation, algorithm, chosen, bytes] = [NONE; 4].map(AtomicUsize::new);
        Self { operation, algorithm, chosen, bytes }
    }
}

impl Trial {
    pub fn begin(&self, operation: usize, algorithm: Option<usize>) {
        self.operation.store(operation, Relaxed);
        self.algorithm.store(algorithm.unwrap_or(NONE), Relaxed);
        self.chosen.store(NONE, Relaxed);
    }

    pub fn end(&self) -> Option<Choice> {
        self.operation.store(NONE, Relaxed);
        let (algorithm, bytes) = (self.chosen.load(Relaxed), self.bytes.load(Relaxed));
        (algorithm != NONE).then_some(Choice { algorithm, bytes })
    }

    pub fn algorithm_for(&self, operation: usize) -> Option<usize> {
        let algorithm = self.algorithm.load(Relaxed);
        (self.operation.load(Relaxed) == operation && algorithm != NONE).then_some(algorithm)
    }

    /// Keeps the trial's first choice. Later ones may be those of an algorithm's own steps.
    pub fn record(&self, operation: usize, choice: Choice) {
        if self.operation.load(Relaxed) == operation && self.chosen.load(Relaxed) == NONE {
            self.chosen.store(choice.algorithm, Relaxed);
            self.bytes.store(choice.bytes, Relaxed);
        }
    }
}
