//! Getting the file that a handle names.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::{Broker, FileHandle, GRANTED, SEND_FILE, TRY_AGAIN, receive};
use crate::{Error, Result, limits};

/// Nothing tells when a full socket has room again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// An owner that is exiting drops one request, and then refuses the next.
const MAX_DROPPED: u32 = 3;

/// A request for a peer's file. It holds a descriptor until it is answered.
pub struct FileRequest {
    broker: Broker,
    handle: FileHandle,
    /// Present once the owner has been asked.
    reply: Option<OwnedFd>,
    /// How often the owner has closed the reply's socket with no reply.
    dropped: u32,
}

impl FileRequest {
    pub fn new(broker: &Broker, handle: FileHandle) -> Self {
        Self { broker: broker.clone(), handle, reply: None, dropped: 0 }
    }

    /// Returns `None` if the file has not come within `timeout`, as when its owner is suspended.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<File>> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(file) = self.advance()? {
                return Ok(Some(file));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            match &self.reply {
                _ if left.is_zero() => return Ok(None),
                // If a signal ends the wait early, the loop waits again.
                Some(reply) => {
                    let left = Timespec::try_from(left).ok();
                    _ = poll(&mut [PollFd::new(reply, PollFlags::IN)], left.as_ref());
                }
                None => std::thread::sleep(left.min(RETRY_INTERVAL)),
            }
        }
    }

    fn advance(&mut self) -> Result<Option<File>> {
        let Some(reply) = &self.reply else {
            return match self.handle.open_through_proc() {
                Ok(file) => Ok(Some(file)),
                Err(cause) => self.ask(&cause).map(|()| None),
            };
        };
        let mut answer = [0];
        let (len, file) = match receive(reply, &mut answer) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            received => received.map_err(failure)?,
        };
        self.reply = None;
        match (&answer[..len], file) {
            ([GRANTED], Some(file)) => self.handle.accept(file.into()).map(Some).map_err(failure),
            ([GRANTED], None) => Err(failure(Errno::MFILE)),
            ([TRY_AGAIN], _) => Ok(None),
            ([], _) if self.dropped < MAX_DROPPED => {
                self.dropped += 1;
                Ok(None)
            }
            ([], _) => Err(unreachable("it has no descriptor free; raise its `ulimit -n`")),
            _ => Err(unreachable("it no longer offers that memory")),
        }
    }

    fn ask(&mut self, refusal_of_proc: &io::Error) -> Result<()> {
        let Some((own, theirs)) = self.broker.0.as_ref().zip(self.handle.socket) else {
            return Err(unreachable(&limits::explain(refusal_of_proc)));
        };
        let (reply, far_end) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .map_err(failure)?;
        match self.broker.ask(SEND_FILE, &self.handle, Some(far_end.as_fd())) {
            Ok(()) => self.reply = Some(reply),
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::INTR) => {}
            Err(Errno::CONNREFUSED) if own.name.network == theirs.network => {
                return Err(Error::Ended);
            }
            Err(Errno::CONNREFUSED) => {
                return Err(unreachable(
                    "it has ended, or its container has a network of its own; start the job with \
                     weft's mpiexec, or give the containers the host's network",
                ));
            }
            Err(errno) => return Err(failure(errno)),
        }
        Ok(())
    }
}

/// The error for a peer's shared memory that cannot be had or mapped.
pub fn failure(cause: impl Into<io::Error>) -> Error {
    unreachable(&limits::explain(&cause.into()))
}

fn unreachable(cause: &str) -> Error {
    Error::Unreachable(format!("its shared memory does not attach: {cause}"))
}
