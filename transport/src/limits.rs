//! This process's resource limits, and the advice for an error that one of them has caused.

use std::io;

use rustix::process::{Resource, getrlimit};

/// The longest file that this process may write. Exceeding it raises SIGXFSZ, even in a memfd.
pub fn file_bytes() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// The most address space that this process may map.
pub fn address_space_bytes() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// Fails if this process may not make a file of `bytes`.
pub fn check_file_size(bytes: u64) -> io::Result<()> {
    match file_bytes() {
        Some(limit) if limit < bytes => {
            let words = format!("it needs a file of {} KiB", bytes.div_ceil(1024));
            Err(io::Error::new(io::ErrorKind::FileTooLarge, words))
        }
        _ => Ok(()),
    }
}

/// Advice on which limit to raise, if a limit that is set can have caused `error`.
pub fn remedy(error: &io::Error) -> Option<String> {
    const ADDRESS_SPACE: (Resource, char) = (Resource::As, 'v');
    const DATA: (Resource, char) = (Resource::Data, 'd');
    let suspects: &[_] = match error.kind() {
        io::ErrorKind::FileTooLarge => &[(Resource::Fsize, 'f')],
        io::ErrorKind::OutOfMemory => &[ADDRESS_SPACE, DATA],
        // Starting a thread fails with EAGAIN, also when there is no memory for its stack.
        io::ErrorKind::WouldBlock => &[(Resource::Nproc, 'u'), ADDRESS_SPACE, DATA],
        _ if error.raw_os_error() == Some(libc::EMFILE) => &[(Resource::Nofile, 'n')],
        _ => &[],
    };
    let describe = |&(resource, option): &(Resource, char)| {
        let limit = getrlimit(resource).current?;
        Some(match resource {
            Resource::As | Resource::Data | Resource::Fsize => {
                format!("`ulimit -{option}`, which is {} KiB", limit / 1024)
            }
            _ => format!("`ulimit -{option}`, which is {limit}"),
        })
    };
    let limits = Vec::from_iter(suspects.iter().filter_map(describe));
    (!limits.is_empty()).then(|| format!("raise {}", limits.join(", or ")))
}

/// `error` in words, with its [`remedy`] if it has one.
pub fn explain(error: &io::Error) -> String {
    remedy(error).map_or_else(|| error.to_string(), |remedy| format!("{error}; {remedy}"))
}
