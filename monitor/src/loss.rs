//! The one type in which a rank hears that a peer is lost.

use serde::{Deserialize, Serialize};

/// A peer or a connection that a rank can no longer use.
#[derive(Clone, Debug)]
pub enum Loss {
    /// The peer has died, or its host has stopped answering. All that needs the peer fails.
    Death {
        /// The rank's own id of the peer.
        peer: u32,
        /// What has happened, as a message for the user.
        cause: String,
    },
    /// The peer has exited while it was [paused](crate::Monitor::set_paused). Operations addressed to
    /// the peer fail. Collectives do not, since the peer has done its part in all that it entered.
    Departure {
        /// The peer's rank, which is of the same job.
        peer: u32,
        /// What has happened, as a message for the user.
        cause: String,
    },
    /// Two living processes cannot reach each other. All that needs both of them fails.
    Connection(BrokenConnection),
}

/// A connection that has failed, or could not be made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BrokenConnection {
    /// The process whose transport found the connection broken.
    pub reporter: ProcessName,
    /// The process at the other end.
    pub peer: ProcessName,
    /// The reporter's id of the peer. Two jobs get new ids each time that they connect, so the id keeps a
    /// second failure between the same processes from being taken for the first.
    pub peer_id: u32,
    /// The transport's error.
    pub cause: String,
    /// Whether this is the other end's echo of an earlier report, which shows that the cause is no death.
    pub is_confirmed: bool,
}

/// The name of a process, which is the same in every job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessName {
    /// The random number that identifies the process's job.
    pub job: u64,
    /// The process's rank in that job.
    pub rank: u32,
}
