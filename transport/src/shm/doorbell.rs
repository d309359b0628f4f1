//! Wakes a sleeping process. The doorbell is a pipe, because a peer can open one through `/proc` and the
//! sleeper can wait on it together with a network's descriptor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::pipe::{PipeFlags, pipe_with};

use super::broker::{Broker, Export, FileHandle};

pub struct Doorbell {
    reader: OwnedFd,
    writer: Export,
}

/// Rings a peer's [`Doorbell`].
#[derive(Clone)]
pub struct RemoteDoorbell {
    pub broker: Broker,
    pub pipe: FileHandle,
}

impl Doorbell {
    pub fn new(broker: &Broker) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        Ok(Self { reader, writer: broker.export(Arc::new(writer.into()))? })
    }

    pub fn handle(&self) -> FileHandle {
        self.writer.handle()
    }

    /// Forgets earlier rings, and returns the descriptor that the next ring makes readable.
    pub fn reset(&self) -> RawFd {
        while rustix::io::read(&self.reader, &mut [0; 64]) == Ok(64) {}
        self.reader.as_raw_fd()
    }
}

impl RemoteDoorbell {
    /// The pipe is opened each time, which costs less than the wake-up and keeps no descriptor for each peer.
    pub fn ring(&self) -> io::Result<()> {
        self.broker.write_byte(&self.pipe)
    }
}
