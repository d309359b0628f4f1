//! Makes room for the descriptors of a large job, outside the numbers that the program relies on, and
//! identifies what a descriptor refers to.
//!
//! The usual soft limit of 1,024 protects `select`, which cannot take a higher number. So weft raises the
//! limit only for a job that needs it, and moves the descriptors of which it keeps many above that number.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

const SELECT_LIMIT: u64 = libc::FD_SETSIZE as u64;
/// Lower descriptors are not moved: to grow the table of a process with threads takes milliseconds.
const LOWEST_TO_MOVE: i32 = 64;
/// The most descriptors that the monitor and the transports keep in any job, and for each other process.
const MAX_FILES_OF_A_RANK: u64 = 48;
const MAX_FILES_FOR_A_PEER: u64 = 6;

/// The soft limit that the process had before any was raised.
static PROGRAMS_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current);

/// Raises the soft limit for a job of so many `processes`, as far as the hard limit allows. It does nothing
/// if the job needs at most a quarter of the program's own limit.
pub fn make_room_for_peers(processes: usize) {
    let count = MAX_FILES_OF_A_RANK + processes as u64 * MAX_FILES_FOR_A_PEER;
    let Some(own) = PROGRAMS_LIMIT.filter(|&own| count > own / 4) else { return };
    let wanted = if own + count <= SELECT_LIMIT { own } else { own.max(SELECT_LIMIT) } + count;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(wanted, |most| most.min(wanted));
    if current.is_some_and(|current| current < wanted) {
        // If a sandbox forbids it, the descriptors may still suffice.
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// The limits as they were before any was raised.
pub fn original_limit() -> Rlimit {
    Rlimit { current: *PROGRAMS_LIMIT, ..getrlimit(Resource::Nofile) }
}

/// Moves `fd` above the numbers that `select` can take, if the limit leaves room there.
pub fn move_above_select(fd: OwnedFd) -> OwnedFd {
    if !(LOWEST_TO_MOVE..SELECT_LIMIT as i32).contains(&fd.as_raw_fd()) {
        return fd;
    }
    rustix::io::fcntl_dupfd_cloexec(&fd, SELECT_LIMIT as i32).unwrap_or(fd)
}

/// Identifies the file that a descriptor refers to. After `MPI_Finalize` a program may close every
/// descriptor, and then reuse the numbers for files of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId(Option<(u64, u64)>);

impl FileId {
    /// The file that `fd` refers to now.
    pub fn of(fd: impl AsFd) -> Self {
        Self(rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino)))
    }

    /// Whether `fd` still refers to this file.
    pub fn is_at(self, fd: impl AsFd) -> bool {
        self == Self::of(fd)
    }
}

/// The process that made the other end of `socket`, if it can be seen from here, and its user.
pub fn credentials_of(socket: BorrowedFd<'_>) -> io::Result<(Option<Pid>, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (fd, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` has room for `length` bytes.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length) } {
        0 => Ok((Pid::from_raw(peer.pid), peer.uid)),
        _ => Err(io::Error::last_os_error()),
    }
}
