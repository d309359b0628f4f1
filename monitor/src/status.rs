//! What a rank reports of its own state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a rank is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The rank neither waits nor polls.
    Outside,
    /// The rank polls, but none of its waits has lasted long.
    Busy,
    /// The rank is `Outside` or `Busy`, and was stopped by a signal before it could tell which.
    NotWaiting,
    /// These threads of the rank wait.
    Waiting(Vec<Wait>),
}

impl Activity {
    pub(crate) fn waits(&self) -> &[Wait] {
        if let Self::Waiting(waits) = self { waits } else { &[] }
    }
}

/// One thread's wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The function that the program called.
    pub call: String,
    /// How long the wait has lasted.
    pub duration: Duration,
    /// What the thread waits for, if that is known.
    pub object: Option<Clause>,
    /// Other facts that may explain the wait.
    pub notes: Vec<Clause>,
}

/// A phrase that may name a rank. Ranks whose phrases differ only in that rank share a line of a report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clause {
    /// What comes before the rank.
    pub before: String,
    /// A rank of the job. If the peer is not one, `before` describes it instead.
    pub peer: Option<u32>,
    /// What comes after the rank.
    pub after: String,
}

/// The state of a *quiescent* rank, which only the arrival of a packet can make go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quiescence {
    /// How many packets the rank has sent to living ranks.
    pub sent: u64,
    /// How many packets the rank has accepted from living ranks.
    pub accepted: u64,
    /// For each waiting thread: when its wait began, and how often it has since slept with nothing to do.
    pub waits: Vec<(Duration, u64)>,
    /// How often the threads that are blocked outside MPI have been scheduled.
    pub switches: u64,
    /// The id of the rank's job, if it is connected to others, and theirs.
    pub connections: Option<(u64, std::collections::BTreeSet<u64>)>,
}
