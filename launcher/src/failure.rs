//! Why a job ends badly, in words and as an exit code.

use serde::{Deserialize, Serialize};
use weft_monitor::Fault;
use weft_process::signals;

/// What the launcher reports, once, for a job that did not succeed.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", fault.describe(*rank, host))]
    Rank { rank: u32, host: String, fault: Fault, has_finalized: bool },
    /// The ranks have ended the job themselves. An empty `message` means that they have printed the cause.
    #[error("{message}")]
    EndedJob { status: u8, message: String },
    #[error("cannot start {program:?} on {host}: {cause}")]
    Program { program: String, host: String, cause: String, missing: bool },
    #[error("cannot run the job on {host}: {cause}")]
    Host { host: String, cause: String },
    /// In a job that recovers: the way to the hosts with these `indices` is lost, after their ranks had started.
    #[error("{host} is lost: {cause}")]
    LostHost { host: String, cause: String, indices: Vec<u32> },
    #[error("the job was ended by {}", signals::describe(*.0))]
    Interrupted(i32),
    #[error("the job was ended at its time limit, after {} seconds{}", .0.as_secs_f64(), were(.1))]
    TimedOut(std::time::Duration, Option<String>),
    #[error("the process that spawned the job has gone")]
    Orphaned,
    #[error("cannot write the job's output: {0}")]
    Output(String),
    /// The reader has closed the pipe, as `head` does. Like any command in a pipeline, the launcher then
    /// prints nothing.
    #[error("the reader of the job's output has gone")]
    ReaderGone,
}

fn were(report: &Option<String>) -> String {
    report.iter().map(|report| format!(". Its ranks were:{report}")).collect()
}

impl Failure {
    /// What `fault` of one of this host's ranks means for the job.
    pub fn of_rank(rank: u32, fault: Fault, has_finalized: bool) -> Self {
        match fault {
            Fault::EndedJob { status, message } => Self::EndedJob { status, message },
            fault => Self::Rank { rank, host: weft_topology::host_name(), fault, has_finalized },
        }
    }

    /// The rank that has died, if this failure lets the other ranks go on for the grace period.
    pub fn lost_rank(&self) -> Option<u32> {
        match self {
            Self::Rank {
                rank,
                fault: Fault::Exited(_) | Fault::Killed(_) | Fault::Unfinalized,
                ..
            } => Some(*rank),
            _ => None,
        }
    }

    /// Whether the other ranks may go on, for the grace period.
    pub fn is_a_loss(&self) -> bool {
        self.lost_rank().is_some() || matches!(self, Self::LostHost { .. })
    }

    /// Whether the launcher prints this failure.
    pub fn needs_telling(&self) -> bool {
        match self {
            Self::EndedJob { message, .. } => !message.is_empty(),
            _ => !matches!(self, Self::ReaderGone | Self::Orphaned),
        }
    }

    /// A failure of this host as a whole.
    pub fn of_host(cause: impl ToString) -> Self {
        Self::Host { host: weft_topology::host_name(), cause: cause.to_string() }
    }

    /// The job's exit code, by the shell's conventions.
    pub fn status(&self) -> u8 {
        let of_signal = |signal: i32| 128 | signal as u8;
        match *self {
            Self::Rank { ref fault, .. } => fault.status(),
            Self::EndedJob { status, .. } => status,
            Self::Interrupted(signal) => of_signal(signal),
            Self::ReaderGone => of_signal(libc::SIGPIPE),
            Self::Program { missing: true, .. } => 127,
            Self::Program { missing: false, .. } => 126,
            Self::TimedOut(..) => 124,
            Self::Host { .. } | Self::LostHost { .. } | Self::Orphaned | Self::Output(_) => 1,
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        let remedy = match error.raw_os_error() {
            // A process or a thread fails to start with this error, also when there is no memory for its
            // stack.
            Some(libc::EAGAIN) => "; raise `ulimit -u`, or `ulimit -v` if that is set",
            Some(libc::EMFILE) => "; raise `ulimit -n`",
            _ => "",
        };
        Self::of_host(format!("{error}{remedy}"))
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(errno: rustix::io::Errno) -> Self {
        std::io::Error::from(errno).into()
    }
}
