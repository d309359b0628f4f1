//! What a rank says of itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One rank's line in a [`Report`](super::Report).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Its rank in the job.
    pub rank: u32,
    /// The name of its host.
    pub host: String,
    /// What it is doing.
    pub activity: Activity,
}

/// What a rank is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It neither waits nor polls.
    Outside,
    /// It polls, but none of its waits has lasted.
    Busy,
    /// It is one of those two, but was held still before that could be told.
    NotWaiting,
    /// These of its threads wait.
    Waiting(Vec<Wait>),
}

/// One thread's wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The function that the program called.
    pub call: String,
    /// How long it has lasted.
    pub duration: Duration,
    /// What it is for, if that is known.
    pub object: Option<Clause>,
    /// What else may explain it.
    pub notes: Vec<Clause>,
}

/// Words around a rank. Ranks whose words are the same share a line of a report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clause {
    /// What comes before the rank.
    pub before: String,
    /// A rank of the job. If it is not one, the words say who.
    pub peer: Option<u32>,
    /// What comes after it.
    pub after: String,
}

/// The state of a rank that only a packet can move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quiescence {
    /// How many packets it has sent to living ranks.
    pub sent: u64,
    /// How many it has taken from them.
    pub accepted: u64,
    /// For each thread, when its wait began, and how often since it has found nothing to do.
    pub waits: Vec<(Duration, u64)>,
}
