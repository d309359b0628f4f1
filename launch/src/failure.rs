//! Why a job ends badly, in words and as an exit code.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::{abort_status, signals};

/// What the launcher reports, once, for a job that did not succeed.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Failure {
    #[error("rank {rank} on {host} {fault}")]
    Rank { rank: u32, host: String, fault: Fault },
    #[error("cannot start {program:?} on {host}: {cause}")]
    Program { program: String, host: String, cause: String, missing: bool },
    #[error("cannot run the job on {host}: {cause}")]
    Host { host: String, cause: String },
    #[error("the job was ended by {}", signals::describe(*.0))]
    Interrupted(i32),
    #[error("the job was ended at its time limit, after {} seconds", .0.as_secs_f64())]
    TimedOut(std::time::Duration),
    #[error("the process that spawned the job has gone")]
    Orphaned,
    #[error("cannot write the job's output: {0}")]
    Output(String),
    /// As after `| head`. Like any command in a pipeline, the launcher then says nothing.
    #[error("the reader of the job's output has gone")]
    ReaderGone,
}

/// What a rank did that ends its job.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Fault {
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
}

impl Fault {
    /// That of a rank that has ended with `status`, unless it succeeded.
    pub fn of_exit(status: ExitStatus) -> Option<Self> {
        let exited = status.code().filter(|&code| code != 0).map(|code| Self::Exited(code as u8));
        status.signal().map(Self::Killed).or(exited)
    }
}

impl Failure {
    /// This host cannot do its part.
    pub fn of_host(cause: impl ToString) -> Self {
        Self::Host { host: crate::host_name(), cause: cause.to_string() }
    }

    /// The job's exit code, by the shell's conventions.
    pub fn status(&self) -> u8 {
        let of_signal = |signal: i32| 128 | signal as u8;
        match *self {
            Self::Rank { fault: Fault::Exited(code), .. } => code,
            Self::Rank { fault: Fault::Aborted(code), .. } => abort_status(code),
            Self::Rank { fault: Fault::Killed(signal), .. } | Self::Interrupted(signal) => {
                of_signal(signal)
            }
            Self::ReaderGone => of_signal(libc::SIGPIPE),
            Self::Program { missing: true, .. } => 127,
            Self::Program { missing: false, .. } => 126,
            Self::TimedOut(_) => 124,
            Self::Rank { .. } | Self::Host { .. } | Self::Orphaned | Self::Output(_) => 1,
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::of_host(error)
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::of_host(errno)
    }
}
