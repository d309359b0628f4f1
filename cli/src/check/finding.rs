//! What a rank tells the first rank after each step.

use serde::{Deserialize, Serialize};

/// One rank's part of one step.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub host: String,
    /// The rank that it worked with.
    pub peer: Option<u32>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// The sections that describe the rank's host.
    Host(Vec<String>),
    /// What carries the messages to the peer, and its limits.
    Route(String),
    /// What the step did.
    Detail(String),
    /// The figures from this rank to the peer.
    Speed(Layer, Speed),
    Warning(String),
    /// The check has failed, and the later steps can still run.
    WrongData(String),
    /// The check has failed, and ends here.
    Failure(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    Mpi,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub microseconds: f64,
    pub megabytes_per_second: f64,
}
