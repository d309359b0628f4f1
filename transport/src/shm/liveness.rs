//! Tells whether a sender can still write to a segment.
//!
//! The layers above may give up a peer that is still running, and its cells and its lane must not
//! go to another sender until it has ended. So each sender locks one byte of the segment's file,
//! at the offset of its id. The lock belongs to the open file, which the sender's mappings keep
//! open with no descriptor, and the kernel drops it with the last of them.
//!
//! A sender may be unable to lock, for example with no `/proc`. It then marks what it holds with an
//! [`unlocked`] id, which matches no peer that is given up, so nothing is ever taken from it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::PeerId;

const UNLOCKED_BIT: PeerId = 1 << 31;

/// The id that `sender` writes in leases and cells if it has no lock.
pub fn unlocked(sender: PeerId) -> PeerId {
    sender | UNLOCKED_BIT
}

/// The peer that an id in a lease or a cell stands for.
pub fn peer_of(id: PeerId) -> PeerId {
    id & !UNLOCKED_BIT
}

/// Opens `segment` again, with the lock of `sender`, or returns `None` if this process cannot lock.
/// The broker may have passed the owner's own open file, on which a lock would never end.
pub fn open_locked(segment: &File, sender: PeerId) -> io::Result<Option<File>> {
    let path = format!("/proc/self/fd/{}", segment.as_raw_fd());
    let Ok(file) = File::options().read(true).write(true).open(path) else { return Ok(None) };
    match lock_byte(&file, libc::F_RDLCK, sender) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other("its owner has given this process up"))
        }
        locked => Ok(locked.ok().map(|()| file)),
    }
}

/// Runs `action` if `sender` certainly maps nothing that [`open_locked`] gave it, and returns whether
/// it did. The sender cannot attach meanwhile.
pub fn if_ended(segment: &File, sender: PeerId, action: impl FnOnce()) -> bool {
    let has_ended = lock_byte(segment, libc::F_WRLCK, sender).is_ok();
    if has_ended {
        action();
        _ = lock_byte(segment, libc::F_UNLCK, sender);
    }
    has_ended
}

fn lock_byte(file: &File, kind: i32, offset: PeerId) -> io::Result<()> {
    let (l_type, l_whence, l_start) = (kind as _, libc::SEEK_SET as _, offset.into());
    let lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: the command only reads `lock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
