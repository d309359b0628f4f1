//! Copies straight between the memories of two processes.

use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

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

/// A process whose memory this one can copy to and from.
#[derive(Clone, Copy)]
pub struct CrossMemory {
    pub(super) pid: u32,
}

impl CrossMemory {
    /// Copies between the `local` pieces and as many bytes in the `remote` ranges of addresses. Neither list has more
    /// than 1,024 entries.
    ///
    /// # Safety
    /// Nothing else uses the side that is written, and for a get `local` is ours to write.
    pub unsafe fn copy_ranges(
        self,
        direction: Direction,
        local: &[*mut [u8]],
        remote: &[Range<usize>],
    ) -> io::Result<()> {
        let call = match direction {
            Direction::Get => libc::process_vm_readv,
            Direction::Put => libc::process_vm_writev,
        };
        let piece = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let mut here: Pieces = local.iter().map(|it| piece(it.cast(), it.len())).collect();
        let mut there: Pieces =
            remote.iter().map(|it| piece(it.start as *mut u8, it.len())).collect();
        // The kernel stops a little short of 2 GiB.
        while !here.is_empty() {
            let (pid, counts) = (self.pid as libc::pid_t, [&here, &there].map(|it| it.len() as _));
            // SAFETY: the kernel checks the ranges, and the caller answers for what is written.
            match unsafe { call(pid, here.as_ptr(), counts[0], there.as_ptr(), counts[1], 0) } {
                -1 => return Err(io::Error::last_os_error()),
                0 if here.iter().any(|it| it.iov_len > 0) => {
                    return Err(io::Error::from_raw_os_error(libc::EFAULT));
                }
                moved => {
                    [&mut here, &mut there].into_iter().for_each(|it| skip(it, moved as usize))
                }
            }
        }
        Ok(())
    }
}

type Pieces = SmallVec<[libc::iovec; 8]>;

fn skip(pieces: &mut Pieces, mut bytes: usize) {
    pieces.retain(|piece| {
        let own = bytes.min(piece.iov_len);
        (piece.iov_base, piece.iov_len) =
            (piece.iov_base.wrapping_byte_add(own), piece.iov_len - own);
        bytes -= own;
        piece.iov_len > 0
    });
}

/// Copies between `local` and as many bytes at `remote` in process `pid`.
///
/// # Safety
/// As for [`CrossMemory::copy_ranges`].
pub unsafe fn copy(
    direction: Direction,
    local: *mut [u8],
    pid: u32,
    remote: usize,
) -> io::Result<()> {
    let remote = remote..remote.saturating_add(local.len());
    // SAFETY: the caller makes the same promise.
    unsafe { CrossMemory { pid }.copy_ranges(direction, &[local], &[remote]) }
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
