//! Room for the descriptors that a large job takes, outside those that the program counts on.
//!
//! The usual soft limit of 1,024 is there for `select`, which cannot take a higher number. So it is raised
//! only for a job that needs it, and the descriptors of which weft keeps many are moved above that number.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

const SELECT_LIMIT: u64 = libc::FD_SETSIZE as u64;
/// Lower descriptors are not moved: to grow the table of a process with threads takes milliseconds.
const LOWEST_TO_MOVE: i32 = 64;
/// The most that a rank keeps whatever its job, and for each other process: in the watch and in transports.
const MOST_OF_A_RANK: u64 = 48;
const MOST_FOR_A_PEER: u64 = 6;

/// The soft limit that the process had before any was raised.
static PROGRAMS_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current);

/// Makes room to deal with so many `processes`, as far as the hard limit allows, unless that would take
/// no more than a quarter of the program's own descriptors.
pub fn make_room_for_peers(processes: usize) {
    let count = MOST_OF_A_RANK + processes as u64 * MOST_FOR_A_PEER;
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

/// Which file a descriptor is of. After `MPI_Finalize` a program may close every descriptor, and then give
/// the numbers to files of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId(Option<(u64, u64)>);

impl FileId {
    pub fn of(fd: impl AsFd) -> Self {
        Self(rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino)))
    }

    /// Whether `fd` is still of this file.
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
