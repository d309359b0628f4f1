//! What sentinels say to each other, over sockets that never block.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use serde::{Deserialize, Serialize};
use weft_process::move_above_select;

use crate::cuts::Cut;
use crate::losses::Loss;
use crate::survey::{Findings, Question};
use crate::{Secret, frame};

/// A host whose kernel answers nothing for this long has gone. That of a suspended process does answer.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(4);
const CHUNK_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The first words of a rank to the one that it is to be watched by.
    Hello {
        secret: Secret,
        rank: u32,
    },
    Lost(Loss),
    /// The job is to end with this status, and the user has been told why.
    End(u8),
    /// The watch has ended.
    Over,
    /// It gets one `Answer`, in time if all is well.
    Ask {
        id: u64,
        question: Question,
        patience: Duration,
    },
    Answer {
        id: u64,
        findings: Findings,
    },
    Cut(Cut),
    /// This rank has come to finalize, and a cut keeps it from meeting the others in a barrier.
    Finalizing(u32),
    /// The first words of a process of a connected job, which then hears of every loss and cut.
    Subscribe {
        secret: Secret,
    },
    /// Whether the sender is [paused](super::pauses), in a job of which some rank has been.
    Paused(bool),
    /// Some rank has no line to its parent, so news does not reach the whole job.
    Partitioned,
    /// After the watch: the sender's subtree starts MPI again, or if it is the parent, the whole job does.
    Restart,
    /// After the watch: the job cannot start again, for want of this rank.
    NoRestart(u32),
}

pub struct Line {
    pub socket: OwnedFd,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

impl Line {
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

    /// If the other end has gone, reading shows that.
    pub fn send(&mut self, message: &Message) {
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

    /// The next message if it is there. One of more than `most_bytes` is an error, as the line's end is.
    pub fn receive(&mut self, most_bytes: usize) -> io::Result<Option<Message>> {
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

/// Tells of each change of a descriptor once, so whoever is told reads and writes all that it can.
pub struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Until `fd` is closed.
    pub fn watch(&self, fd: impl AsFd, key: usize, changes: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(key as u64), changes | EventFlags::ET)?)
    }

    /// Returns the keys of those that have changed.
    pub fn wait(&self, deadline: Option<Instant>) -> Vec<usize> {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let (left, mut events) =
            (left.and_then(|it| Timespec::try_from(it).ok()), Vec::with_capacity(64));
        // An interrupted wait is only a short one.
        _ = epoll::wait(&self.0, spare_capacity(&mut events), left.as_ref());
        events.iter().map(|event| event.data.u64() as usize).collect()
    }
}
