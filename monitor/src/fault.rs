//! The ways in which a rank can fail, in words and as an exit code.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use weft_pmi::abort_status;
use weft_pmi::wire::Malformed;
use weft_process::signals;

use crate::channel::SILENCE_LIMIT;

/// What a rank did that ends its job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// The rank's process exited with this code, which is not 0.
    #[error("exited with code {0}")]
    Exited(u8),
    /// This signal ended the process.
    #[error("was killed by {}", signals::describe(*.0))]
    Killed(i32),
    /// The rank called `MPI_Abort` with this code.
    #[error("aborted the job with code {0}")]
    Aborted(i32),
    /// The process exited with code 0 before it had finalized.
    #[error("left without calling MPI_Finalize")]
    Unfinalized,
    /// The rank sent its manager something that is not PMI-1.
    #[error("broke the PMI-1 protocol: {0}")]
    Protocol(String),
    /// The rank's channel closed, and how its process ended is not known.
    #[error("has died, or left without calling MPI_Finalize")]
    Gone,
    /// The rank's host has stopped answering.
    #[error("is lost: its host has not answered for {} seconds", SILENCE_LIMIT.as_secs())]
    Silent,
    /// The rank exited while it was paused, which is no failure.
    #[error("has finalized its last session and ended")]
    Departed,
    /// The ranks have ended the job themselves.
    #[error("ended the job")]
    EndedJob {
        /// The job's exit code.
        status: u8,
        /// The cause for the user. It is empty if the ranks have printed the cause.
        message: String,
    },
}

impl Fault {
    /// The fault of a rank whose process has ended with `status`, or `None` for a success.
    pub fn of_exit(status: ExitStatus) -> Option<Self> {
        let exited = status.code().filter(|&code| code != 0).map(|code| Self::Exited(code as u8));
        status.signal().map(Self::Killed).or(exited)
    }

    /// The job's exit code, by the shell's conventions.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Exited(code) | Self::EndedJob { status: code, .. } => code,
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
