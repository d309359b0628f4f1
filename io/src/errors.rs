//! Turns the system's errors into MPI's error classes, each with a remedy.

use std::fmt::Display;
use std::io;
use std::path::Path;

use weft_core::{Class, Error};

/// The error for a file that `failed` in some way, such as "cannot be opened".
#[cold]
pub fn file_error(path: &Path, failed: impl Display, cause: &io::Error) -> Error {
    const BAD_NAME: (Class, &str) = (Class::BadFile, "pass the path of an ordinary file");
    let (class, remedy) = match cause.raw_os_error() {
        Some(libc::ENOENT) => (Class::NoSuchFile, "check the path, and that every host sees it"),
        Some(libc::EACCES | libc::EPERM) => {
            (Class::Access, "check the permissions of the file and of its directories")
        }
        Some(libc::EEXIST) => (Class::FileExists, "delete it first, or use another name"),
        Some(libc::ENOSPC) => (Class::NoSpace, "free some space, or use another file system"),
        Some(libc::EDQUOT) => (Class::Quota, "delete some files, or ask for a larger quota"),
        Some(libc::EROFS) => (Class::ReadOnly, "use a file system that can be written"),
        Some(libc::EBUSY | libc::ETXTBSY) => (Class::FileInUse, "end the program that uses it"),
        Some(libc::EFBIG) => (Class::Io, "check `ulimit -f`, and the file system's largest size"),
        Some(libc::EMFILE) => (Class::Io, "close some files, or raise `ulimit -n`"),
        Some(libc::ENOLCK) => (Class::Io, "check the file system's lock service"),
        Some(libc::EISDIR | libc::ENOTDIR | libc::ENAMETOOLONG | libc::ELOOP | libc::ESPIPE) => {
            BAD_NAME
        }
        // The path has a zero byte.
        None if cause.kind() == io::ErrorKind::InvalidInput => BAD_NAME,
        _ => (Class::Io, "check the file system"),
    };
    Error::new(class, format_args!("{} {failed}: {cause}; {remedy}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The errors are made by hand, since a test cannot count on a quota or a read-only mount.
    #[test]
    fn quota_and_read_only_mount_have_their_own_classes() {
        for (code, class) in [(libc::EDQUOT, Class::Quota), (libc::EROFS, Class::ReadOnly)] {
            let error = file_error("/a/b".as_ref(), "failed", &io::Error::from_raw_os_error(code));
            assert_eq!(error.class(), class);
            assert!(error.to_string().starts_with("/a/b failed: "), "{error}");
        }
    }
}
