//! How a rank keeps its host's cache of a file from hiding or undoing the writes of other hosts.
//!
//! An NFS client widens a write to a whole page, with zeros or with stale bytes, and answers reads from
//! what it has cached. Direct I/O does neither, and needs no locks, which some mounts lack.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags, fadvise, fcntl_getfl, fcntl_setfl};

use crate::file_system::current_size;

/// How one descriptor uses the kernel's page cache.
pub struct Cache {
    /// Whether the policy is [`Policy::Trusted`], which never changes.
    is_trusted: bool,
    policy: Mutex<Policy>,
    /// A lower bound on the file's size.
    known_size: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Policy {
    /// The file system keeps the cache coherent, or nobody else has the file open.
    Trusted,
    /// The file is only read, and MPI promises no newer bytes before a sync.
    TrustedUntilSync,
    /// Direct I/O.
    Bypassed,
    /// The file system refuses direct I/O. The cache is emptied before each access, and a write is
    /// flushed at once.
    Emptied,
}

impl Cache {
    pub fn trusted() -> Self {
        Self::new(Policy::Trusted)
    }

    /// For a `file` that has just been opened, on a file system whose cache is not coherent.
    pub fn distrusted(file: &File, is_written: bool) -> io::Result<Self> {
        let policy = if is_written {
            bypass(file)
        } else {
            empty(file).map(|()| Policy::TrustedUntilSync)?
        };
        Ok(Self::new(policy))
    }

    fn new(policy: Policy) -> Self {
        Self { is_trusted: policy == Policy::Trusted, policy: policy.into(), known_size: 0.into() }
    }

    /// Whether all ranks see the same size and bytes.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    fn policy(&self) -> Policy {
        if self.is_trusted { Policy::Trusted } else { *self.policy.lock() }
    }

    /// From now on, reads must see what other hosts have written.
    pub fn sync(&self, file: &File) {
        self.forget_size();
        let mut policy = self.policy.lock();
        if *policy == Policy::TrustedUntilSync {
            *policy = bypass(file);
        }
    }

    /// Called when the file may have become shorter.
    pub fn forget_size(&self) {
        self.known_size.store(0, Relaxed);
    }

    /// One `pread`. With direct I/O it stops at the end of the file, since NFS would fill the rest
    /// of `to` with the padding of its reply.
    pub fn read(&self, file: &File, offset: u64, to: &mut [u8]) -> io::Result<usize> {
        let mut end = offset + to.len() as u64;
        if self.policy() == Policy::Bypassed && end > self.known_size.load(Relaxed) {
            let size = current_size(file)?;
            self.known_size.store(size, Relaxed);
            end = size.clamp(offset, end);
        }
        self.access(file, || file.read_at(&mut to[..(end - offset) as usize], offset))
    }

    pub fn write(&self, file: &File, offset: u64, from: &[u8]) -> io::Result<()> {
        self.access(file, || file.write_all_at(from, offset))
    }

    /// Runs `call`, a read or write of `file`, as the policy demands. The call may be repeated.
    fn access<T>(&self, file: &File, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let policy = self.policy();
        if policy != Policy::Emptied {
            match call() {
                // Direct I/O must be aligned on this file system.
                Err(cause)
                    if policy == Policy::Bypassed && cause.raw_os_error() == Some(libc::EINVAL) =>
                {
                    fcntl_setfl(file, fcntl_getfl(file)? - OFlags::DIRECT)?;
                    *self.policy.lock() = Policy::Emptied;
                }
                outcome => return outcome,
            }
        }
        empty(file)?;
        call().and_then(|outcome| file.sync_data().map(|()| outcome))
    }
}

fn bypass(file: &File) -> Policy {
    match fcntl_getfl(file).and_then(|flags| fcntl_setfl(file, flags | OFlags::DIRECT)) {
        Ok(()) => Policy::Bypassed,
        Err(_) => Policy::Emptied,
    }
}

/// Drops the cached size and bytes.
fn empty(file: &File) -> io::Result<()> {
    current_size(file)?;
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_that_direct_io_refuses_is_made_without_it() {
        let file = tempfile::tempfile().unwrap();
        let cache = Cache::distrusted(&file, true).unwrap();
        let write = || match fcntl_getfl(&file)?.contains(OFlags::DIRECT) {
            true => Err(io::Error::from_raw_os_error(libc::EINVAL)),
            false => file.write_all_at(b"abc", 1),
        };
        cache.access(&file, write).unwrap();
        let mut found = [9; 4];
        assert_eq!(cache.read(&file, 0, &mut found).unwrap(), 4);
        assert_eq!((&found, *cache.policy.lock()), (b"\0abc", Policy::Emptied));
    }
}
