//! Copies straight between the memories of two processes.

use std::io;

use crate::Direction;

/// The kernel moves a little under 2 GiB in one call.
pub const MAX_COPY_BYTES: usize = 1 << 30;

/// Lets the other ranks of this host, which are siblings, reach our memory under the Yama security
/// module: it admits the descendants of the process named. Without Yama the call fails, harmlessly.
pub fn admit_siblings() {
    use rustix::process::{PTracer, getppid, set_ptracer};
    if let Some(parent) = getppid() {
        _ = set_ptracer(PTracer::ProcessID(parent));
    }
}

/// Copies between `local` and as many bytes at `remote` in process `pid`.
///
/// # Safety
/// Nothing else uses the side that is written, and for a get `local` is ours to write.
pub unsafe fn copy(
    direction: Direction,
    local: *mut [u8],
    pid: u32,
    remote: usize,
) -> io::Result<()> {
    let call = match direction {
        Direction::Get => libc::process_vm_readv,
        Direction::Put => libc::process_vm_writev,
    };
    let here = libc::iovec { iov_base: local.cast(), iov_len: local.len() };
    let there = libc::iovec { iov_base: remote as *mut _, iov_len: local.len() };
    // SAFETY: the kernel checks both ranges, and the caller answers for what is written.
    match unsafe { call(pid as libc::pid_t, &here, 1, &there, 1, 0) } {
        -1 => Err(io::Error::last_os_error()),
        moved if moved as usize == local.len() => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
