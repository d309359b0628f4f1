//! Copies straight between the memories of two processes.

use std::io;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use crate::Direction;

/// The kernel moves a little under 2 GiB in one call.
pub const MAX_COPY_BYTES: usize = 1 << 30;

/// A process that lets its peers read and write its memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    /// The pid namespace. In any other, `pid` is a different process, or none.
    namespace: (u64, u64),
    /// Where a secret lies in the process's memory.
    probe: usize,
}

impl Process {
    /// The calling process, unless it cannot tell its pid namespace.
    pub fn current(secret: *const u64) -> Option<Self> {
        let namespace = std::fs::metadata("/proc/self/ns/pid").ok()?;
        let (namespace, probe) = ((namespace.dev(), namespace.ino()), secret.expose_provenance());
        Some(Self { pid: std::process::id(), namespace, probe })
    }

    /// The pid by which this process can copy to and from `peer`, if it can. Containers and security
    /// modules may forbid such copies, so one is tried.
    pub fn reach(self, peer: Self, secret: u64) -> Option<u32> {
        if peer.namespace != self.namespace {
            return None;
        }
        let mut found = [0; 8];
        // SAFETY: the get writes only `found`.
        unsafe { copy(Direction::Get, &mut found, peer.pid, peer.probe) }.ok()?;
        (u64::from_ne_bytes(found) == secret).then_some(peer.pid)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Every rank of `unshare -pf` has pid 1, and may have the same addresses too.
    #[test]
    fn pid_of_another_namespace_is_not_used_even_where_it_would_pass_the_probe() {
        let secret = 7;
        let own = Process::current(&secret).unwrap();
        assert_eq!(own.reach(own, secret), Some(std::process::id()));
        assert_eq!(own.reach(own, secret + 1), None);
        assert_eq!(own.reach(Process { namespace: (0, 0), ..own }, secret), None);
    }
}
