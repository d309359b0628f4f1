//! Wakes a sleeping process. It is a pipe, because a peer can open one through `/proc` and the
//! sleeper can wait on it together with a network's descriptor.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

pub struct Doorbell {
    reader: OwnedFd,
    /// With no writer left, the reader would always be ready.
    _writer: OwnedFd,
    button: Button,
}

/// What a peer needs to ring a [`Doorbell`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Button {
    descriptor: RawFd,
    /// Tells the pipe from a file of some later process with the same id.
    identity: (u64, u64),
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let reader = File::from(reader);
        let button = Button { descriptor: reader.as_raw_fd(), identity: identity(&reader)? };
        Ok(Self { reader: reader.into(), _writer: writer, button })
    }

    pub fn button(&self) -> Button {
        self.button
    }

    /// Forgets earlier rings, and returns the descriptor that the next makes readable.
    pub fn reset(&self) -> RawFd {
        while rustix::io::read(&self.reader, &mut [0; 64]) == Ok(64) {}
        self.reader.as_raw_fd()
    }
}

impl Button {
    /// Rings the doorbell of process `pid`. The pipe is opened each time, which costs less than the
    /// wake-up and keeps no descriptor for each peer.
    pub fn press(self, pid: u32) -> io::Result<()> {
        let mut pipe = open_descriptor_of(pid, self.descriptor)?;
        if identity(&pipe)? == self.identity { pipe.write_all(&[0]) } else { Ok(()) }
    }
}

/// Opens anew, for reading and writing, what another process has open.
pub fn open_descriptor_of(pid: u32, descriptor: RawFd) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options.open(format!("/proc/{pid}/fd/{descriptor}"))
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
