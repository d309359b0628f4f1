//! The messages between monitor threads, and the nonblocking sockets that carry them.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use serde::{Deserialize, Serialize};
use weft_process::move_above_select;

use crate::BrokenConnection;
use crate::lost_ranks::LostRank;
use crate::query::{QueryKind, QueryReply};
use crate::{Secret, frame};

/// A host whose kernel answers nothing for this long is lost. The kernel still answers for a suspended
/// process.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(4);
const CHUNK_BYTES: usize = 4096;

/// What one monitor thread tells another, or what `weft status` asks of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MonitorMessage {
    /// A rank's first message to its parent.
    Hello {
        secret: Secret,
        rank: u32,
        host: String,
    },
    /// The first message on a [detour](crate::detours).
    Detour {
        secret: Secret,
    },
    /// A rank has died or departed.
    Lost(LostRank),
    /// The job is to end with this status, and the user has been told why.
    End(u8),
    /// The job's monitors are shutting down.
    ShutDown,
    /// A query. The receiver sends one `Answer`, within `timeout` unless it is suspended.
    Ask {
        id: u64,
        kind: QueryKind,
        timeout: Duration,
        /// On a detour, the neighbour that is being passed by.
        skipped: Option<u32>,
    },
    /// Acknowledges a query of all ranks' activities.
    Asked {
        id: u64,
    },
    Answer {
        id: u64,
        reply: QueryReply,
    },
    BrokenConnection(BrokenConnection),
    /// This job, or one that is connected to it, stood still in its round of this number.
    Standstill(crate::standstill::Standstill, u64),
    /// From a child: these ranks are [finalizing](crate::finalizing).
    Finalizing(RangeSet<u32>),
    /// The first message from a process of a connected job. From then on the sender hears of every loss.
    Subscribe {
        secret: Secret,
    },
    /// Whether the sender is [paused](crate::pauses). It is sent only once some rank of the job has paused.
    Paused(bool),
    /// Some rank has no channel to its parent, so messages do not reach the whole job.
    Partitioned,
    /// Sent after the shutdown. From a child: its subtree starts MPI again. From the parent: the whole job
    /// does.
    Restart,
    /// Sent after the shutdown: the job cannot start again, because this rank will not.
    NoRestart(u32),
}

/// A socket to another monitor, with the bytes that are not yet parsed or sent.
pub struct MonitorChannel {
    pub socket: OwnedFd,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

impl MonitorChannel {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: move_above_select(socket), inbox: Vec::new(), outbox: Vec::new() }
    }

    pub fn between_hosts(socket: OwnedFd) -> io::Result<Self> {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE_INTERVAL)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
        sockopt::set_tcp_user_timeout(&socket, SILENCE_LIMIT.as_millis() as u32)?;
        Ok(Self::new(socket))
    }

    /// Never blocks or fails. If the other end has closed, the next [`receive`](Self::receive) shows that.
    pub fn send(&mut self, message: &MonitorMessage) {
        _ = frame::send(&mut self.outbox, message);
        self.flush();
    }

    pub fn flush(&mut self) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while !self.outbox.is_empty()
            && let Ok(count) = net::send(&self.socket, &self.outbox, flags)
        {
            self.outbox.drain(..count);
        }
    }

    /// The next message, if all of it has arrived. The channel's end is an error, and so is a message of
    /// more than `most_bytes`.
    pub fn receive(&mut self, most_bytes: usize) -> io::Result<Option<MonitorMessage>> {
        loop {
            let mut unread = &self.inbox[..];
            if frame::is_whole(unread) {
                let message = frame::receive(&mut unread);
                self.inbox = unread.into();
                return message.map(Some);
            } else if unread.len() > most_bytes {
                return Err(ErrorKind::InvalidData.into());
            }
            self.inbox.reserve(CHUNK_BYTES);
            match net::recv(&self.socket, spare_capacity(&mut self.inbox), RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

/// An edge-triggered epoll. It reports each change of a descriptor once, so the caller must read and write
/// all that it can.
pub struct EdgePoller(OwnedFd);

impl EdgePoller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Reports the `changes` of `fd` under `key`, until `fd` is closed.
    pub fn add_source(&self, fd: impl AsFd, key: usize, changes: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(key as u64), changes | EventFlags::ET)?)
    }

    /// Returns the keys of the descriptors that have changed.
    pub fn wait(&self, deadline: Option<Instant>) -> Vec<usize> {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let (left, mut events) =
            (left.and_then(|it| Timespec::try_from(it).ok()), Vec::with_capacity(64));
        // A signal only ends the wait early.
        _ = epoll::wait(&self.0, spare_capacity(&mut events), left.as_ref());
        events.iter().map(|event| event.data.u64() as usize).collect()
    }
}
