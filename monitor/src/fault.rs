//! The ways in which a rank can fail, in words and as an exit code.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use weft_pmi::abort_status;
use weft_pmi::wire::Malformed;
use weft_process::signals;

use crate::line::SILENCE_LIMIT;

/// What a rank did that ends its job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("exited with code {0}")]
    Exited(u8),
    #[error("was killed by {}", signals::describe(*.0))]
    Killed(i32),
    #[error("aborted the job with code {0}")]
    Aborted(i32),
    #[error("left without calling MPI_Finalize")]
    Unfinalized,
    #[error("broke the PMI-1 protocol: {0}")]
    Protocol(String),
    #[error("has died, or left without calling MPI_Finalize")]
    Gone,
    #[error("is lost: its host has not answered for {} seconds", SILENCE_LIMIT.as_secs())]
    Silent,
    /// It had nothing open, so this is no failure.
    #[error("has finalized its last session and ended")]
    Departed,
    /// The ranks have ended the job themselves.
    #[error("ended the job")]
    Found { status: u8, words: String },
}

impl Fault {
    /// That of a rank that has ended with `status`, unless it succeeded.
    pub fn of_exit(status: ExitStatus) -> Option<Self> {
        let exited = status.code().filter(|&code| code != 0).map(|code| Self::Exited(code as u8));
        status.signal().map(Self::Killed).or(exited)
    }

    /// The job's exit code, by the shell's conventions.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Exited(code) | Self::Found { status: code, .. } => code,
            Self::Aborted(code) => abort_status(code),
            Self::Killed(signal) => 128 | signal as u8,
            _ => 1,
        }
    }

    /// The sentence that tells the user of this fault of `rank`.
    pub fn describe(&self, rank: u32, host: &str) -> String {
        format!("rank {rank} on {host} {self}")
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Self::Protocol(malformed.to_string())
    }
}
