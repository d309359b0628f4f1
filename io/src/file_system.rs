//! Which file systems let a host's cache disagree with the other hosts.
//!
//! Each rank judges by its own mount: the server of an NFS export sees a local file system, whose
//! cache is the one that the clients read and write through.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatFs, StatxFlags, fstatfs, statfs, statx};

const NFS: u32 = 0x6969;
/// Also virtiofs.
const FUSE: u32 = 0x6573_5546;
const PLAN_9: u32 = 0x0102_1997;
const LUSTRE: u32 = 0x0bd0_0bd0;
/// ext4, XFS and tmpfs. They overwrite in place, so a page that has its blocks never needs more.
const IN_PLACE: [u32; 3] = [0xef53, 0x5846_5342, 0x0102_1994];

/// Whether `file` is on Lustre.
pub fn is_on_lustre(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|mount| mount.f_type as u32 == LUSTRE)
}

/// Whether stores in a mapping of `file` are as safe as writes.
pub fn suits_mapping(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|mount| IN_PLACE.contains(&(mount.f_type as u32)))
}

/// Whether a file system of this `statfs` type may cache bytes that another host has since changed,
/// and write them back. A local file system cannot, and a parallel one keeps its caches coherent.
fn is_incoherent_type(magic: u32) -> bool {
    [NFS, FUSE, PLAN_9].contains(&magic)
}

fn is_incoherent_mount(mount: StatFs) -> bool {
    is_incoherent_type(mount.f_type as u32)
}

/// Whether this host's cache of `file` may disagree with other hosts.
pub fn is_incoherent(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(is_incoherent_mount)
}

/// Makes the kernel look the names in `path` up again, if their directories have changed. Otherwise
/// an NFS client misses a file that another host has just made, or opens the file that was
/// replaced.
pub fn revalidate_path(path: &Path) {
    let Ok(path) = std::path::absolute(path) else { return };
    let directories = Vec::from_iter(path.ancestors().skip(1));
    if directories.iter().find_map(|it| statfs(*it).ok()).is_some_and(is_incoherent_mount) {
        for directory in directories.into_iter().rev() {
            // A path that is wrong fails when it is opened.
            _ = statx(CWD, directory, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
        }
    }
}

/// The size as the file system's server knows it. `fstat` may answer from the cache.
pub fn current_size(file: &std::fs::File) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
    match statx(file, c"", flags, StatxFlags::SIZE | StatxFlags::MTIME) {
        // Old kernels and some containers lack the call.
        Err(rustix::io::Errno::NOSYS) => Ok(file.metadata()?.len()),
        found => Ok(found?.stx_size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are those of Linux's `magic.h`, and of each file system outside its tree.
    #[test]
    fn cache_is_distrusted_just_where_hosts_do_not_keep_it_coherent() {
        let mounts = [
            ("nfs", 0x6969, true),
            ("fuse", 0x6573_5546, true),
            ("9p", 0x0102_1997, true),
            ("ext4", 0xef53, false),
            ("xfs", 0x5846_5342, false),
            ("tmpfs", 0x0102_1994, false),
            ("overlay", 0x794c_7630, false),
            ("ceph", 0x00c3_6400, false),
            ("lustre", 0x0bd0_0bd0, false),
            ("gpfs", 0x4750_4653, false),
        ];
        for (name, magic, is_incoherent) in mounts {
            assert_eq!(is_incoherent_type(magic), is_incoherent, "{name}");
        }
    }
}
