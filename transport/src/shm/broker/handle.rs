//! The handle that names an exported file, and lets its holder open the file.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};

const SOCKET_PREFIX: &str = "weft-shm/";

pub type Password = [u8; 16];

/// How another process of this host gets an exported file. A handle is a secret.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileHandle {
    /// The owner's pid in its own `/proc`. In another `/proc` this number may be any process, or none.
    pid: u32,
    descriptor: RawFd,
    /// The file's device and inode.
    identity: (u64, u64),
    pub(super) socket: Option<SocketName>,
    pub(super) password: Password,
}

/// The name of a broker's socket.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SocketName {
    pub id: u64,
    /// The network namespace in which the name holds, if the kernel tells.
    pub network: Option<u64>,
}

impl SocketName {
    /// The address is abstract, so nothing is left of it however the process ends.
    pub fn address(self) -> SocketAddrUnix {
        let name = format!("{SOCKET_PREFIX}{:016x}", self.id);
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
    }

    /// The id in `address`, if that is a broker's.
    pub fn id_in(address: &SocketAddrUnix) -> Option<u64> {
        let digits = str::from_utf8(address.abstract_name()?).ok()?.strip_prefix(SOCKET_PREFIX)?;
        u64::from_str_radix(digits, 16).ok()
    }
}

impl FileHandle {
    pub(super) fn new(file: &File, socket: Option<SocketName>) -> io::Result<Self> {
        let mut password = Password::default();
        getrandom::fill(&mut password)?;
        // A process in a pid namespace of its own may still have the host's `/proc`.
        let pid = fs::read_link("/proc/self").ok().and_then(|pid| pid.to_str()?.parse().ok());
        let (descriptor, identity) = (file.as_raw_fd(), identity(&file.metadata()?));
        Ok(Self { pid: pid.unwrap_or(0), descriptor, identity, socket, password })
    }

    /// Opens the file anew, for reading and writing, with no help from its owner.
    pub(super) fn open_through_proc(&self) -> io::Result<File> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        // To open some other process's device or FIFO could disturb that process.
        self.check(&fs::metadata(&path)?)?;
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        self.accept(options.open(path)?)
    }

    /// Returns `file` if it is the exported one.
    pub(super) fn accept(&self, file: File) -> io::Result<File> {
        self.check(&file.metadata()?).map(|()| file)
    }

    fn check(&self, found: &Metadata) -> io::Result<()> {
        match identity(found) == self.identity {
            true => Ok(()),
            false => Err(io::Error::other("it belongs to another process")),
        }
    }

    /// The handle as it works for a process in another pid namespace.
    #[cfg(test)]
    pub fn without_proc(self) -> Self {
        Self { pid: 0, ..self }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
