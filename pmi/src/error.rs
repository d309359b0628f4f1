//! The errors of a rank's connection to its process manager.

/// The result of a request to the process manager.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, as a message for the user. The layers above add the rank and the call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A variable that the manager sets is missing or makes no sense.
    #[error(
        "{name}={value:?} is not {expected}; start the program with mpiexec or srun, \
         or unset the PMI_* variables to run it alone"
    )]
    Variable {
        /// The variable.
        name: &'static str,
        /// What it holds.
        value: String,
        /// What it should hold.
        expected: &'static str,
    },
    /// The link that the environment names cannot be opened.
    #[error(
        "cannot reach the process manager through {link}: {cause}; a wrapper between the launcher \
         and this program must leave that link open, and with the PMI_* variables unset the program runs alone"
    )]
    Unreachable {
        /// The variable and its value.
        link: String,
        /// What the system said.
        cause: String,
    },
    /// `srun` has started several tasks with no means to find each other.
    #[error(
        "srun has started {0} tasks with no PMI, so each would be a job of one; pass --mpi=pmi2 or \
         --mpi=pmix to srun, or if they are meant to be separate, set WEFT_TASK_FARM=on"
    )]
    NoPmi(u32),
    /// Another launcher has started several tasks with no PMI, or a wrapper has dropped the link's variable.
    #[error(
        "PMI_SIZE says that {0} tasks were started, but there is no PMI_FD, PMI_PORT or PMIX_NAMESPACE, \
         so each would be a job of one; have the launcher serve PMI-1 or PMIx and a wrapper pass that \
         variable on, or if they are meant to be separate, set WEFT_TASK_FARM=on"
    )]
    NoLink(u32),
    /// The hard limit on open files is too low for the job.
    #[error(
        "the first of {ranks} ranks on a host needs about {needed} open files, and the hard limit is \
         {limit}; raise `ulimit -Hn` or start fewer ranks on each host"
    )]
    FileLimit {
        /// How many ranks this host has.
        ranks: usize,
        /// How many descriptors they take.
        needed: u64,
        /// How many the process may have.
        limit: u64,
    },
    /// The PMIx library is missing, or has failed.
    #[error("PMIx has failed: {0}")]
    Pmix(String),
    /// The link was opened before in this process.
    #[error(
        "this process has already joined its job, and can do so only once; initialize MPI once"
    )]
    JoinedTwice,
    /// The link was closed for good.
    #[error("this process has left its job for good; begin no session while it exits")]
    Finalized,
    /// The shell that finalizes for a process that ends abruptly cannot be started.
    #[error("/bin/sh cannot be started to hold the link to the process manager: {0}")]
    Finalizer(String),
    /// The link broke.
    #[error("lost the link to the process manager: {0}; look for its own message on why it ended")]
    Lost(String),
    /// The manager answered with something that is not PMI-1.
    #[error(
        "the process manager does not speak PMI-1: {0}; use weft's mpiexec, Hydra or srun --mpi=pmi2"
    )]
    Protocol(String),
    /// The manager answered with an error.
    #[error("the process manager refused `{request}`: {reason}")]
    Refused {
        /// The request.
        request: String,
        /// The manager's reason.
        reason: String,
    },
    /// A rank's value is not there.
    #[error(
        "rank {rank} has published no {key:?}; all ranks need the same weft and the same settings"
    )]
    Absent {
        /// The rank that should have put the value.
        rank: u32,
        /// Its key.
        key: String,
    },
    /// A key that PMI cannot carry.
    #[error("{0:?} cannot be a key: use 1 to 32 letters, digits, `-` or `_`")]
    Key(String),
}
