//! Tells whether a sender can still write to a segment.
//!
//! The layers above may give up a peer that is still running, and its cells and its lane must not
//! go to another sender until it has ended. So each sender locks one byte of the segment's file,
//! at the offset of its id. The lock belongs to the open file, which the sender's mappings keep
//! open with no descriptor, and the kernel drops it with the last of them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::PeerId;

/// Opens `segment` again, with the lock of `sender`. The broker may have passed the owner's own
/// open file, on which a lock would never end.
pub fn open_locked(segment: &File, sender: PeerId) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", segment.as_raw_fd());
    let file = File::options().read(true).write(true).open(path)?;
    lock_byte(&file, libc::F_OFD_SETLK, libc::F_RDLCK, sender).map(|_| file)
}

/// Whether `sender` still maps what [`open_locked`] gave it.
pub fn is_mapped_by(segment: &File, sender: PeerId) -> bool {
    let found = lock_byte(segment, libc::F_OFD_GETLK, libc::F_WRLCK, sender);
    found.is_ok_and(|kind| kind != libc::F_UNLCK)
}

/// Returns the kind of lock that `fcntl` reports.
fn lock_byte(file: &File, command: i32, kind: i32, offset: PeerId) -> io::Result<i32> {
    let (l_type, l_whence, l_start) = (kind as _, libc::SEEK_SET as _, offset.into());
    let mut lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: these commands touch only `lock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
