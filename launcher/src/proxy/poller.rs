//! Waits for any of the proxy's descriptors.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use crate::proxy_protocol::Pipe;

/// A descriptor that may be ready. They are served in this order, so that a rank's death is seen
/// before the complaints of its peers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Signals,
    Launcher,
    Pmi(u32),
    Output(Pipe),
    Input,
    Status,
}

pub(crate) struct Poller {
    epoll: OwnedFd,
    /// Indexed by the number that epoll hands back, which is the descriptor's own.
    sources: Vec<Source>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, sources: Vec::new() })
    }

    /// Watches `fd` until it is closed. A pipe is reported once, and then waits for [`Self::resume`].
    pub fn add_source(&mut self, fd: impl AsFd, source: Source) -> io::Result<()> {
        let number = number_of(&fd);
        self.sources.resize(self.sources.len().max(number + 1), source);
        self.sources[number] = source;
        Ok(epoll::add(&self.epoll, fd, EventData::new_u64(number as u64), interest(source))?)
    }

    pub fn resume(&self, fd: impl AsFd) -> io::Result<()> {
        let number = number_of(&fd);
        let interest = interest(self.sources[number]);
        Ok(epoll::modify(&self.epoll, fd, EventData::new_u64(number as u64), interest)?)
    }

    pub fn forget(&self, fd: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, fd)?)
    }

    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<Source>> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut events = Vec::with_capacity(256);
        match epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut ready: Vec<_> =
            events.iter().map(|e| self.sources[e.data.u64() as usize]).collect();
        ready.sort_unstable();
        Ok(ready)
    }
}

fn number_of(fd: impl AsFd) -> usize {
    fd.as_fd().as_raw_fd() as usize
}

fn interest(source: Source) -> EventFlags {
    match source {
        Source::Signals | Source::Launcher | Source::Pmi(_) | Source::Status => EventFlags::IN,
        Source::Output(_) => EventFlags::IN | EventFlags::ONESHOT,
        Source::Input => EventFlags::OUT | EventFlags::ONESHOT,
    }
}
