//! Finds the process manager in the environment.

use std::env;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::FdFlags;

use crate::pmi::client::Client;
use crate::{Error, Result};

/// A process is given one link, so that it has been taken is a fact about the process.
static JOINED: AtomicBool = AtomicBool::new(false);

/// Whether a launcher started this process as a rank of a job.
pub fn started_by_a_manager() -> bool {
    text("PMI_FD").is_some() || text("PMI_PORT").is_some() || JOINED.load(Ordering::SeqCst)
}

/// Takes the link to the manager, if there is one, and gives it with the rank and the job's size.
pub(super) fn join() -> Result<Option<(Client, u32, u32)>> {
    if !started_by_a_manager() {
        return Ok(None);
    }
    if JOINED.swap(true, Ordering::SeqCst) {
        return Err(Error::JoinedTwice);
    }
    let (client, rank, size) = match (text("PMI_FD"), text("PMI_PORT")) {
        (None, Some(port)) => Client::connected(connect(&port)?, number("PMI_ID")?)?,
        _ => {
            let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
            (Client::inherited(adopt(number("PMI_FD")?)?)?, rank, size)
        }
    };
    if rank >= size {
        let expected = "below the job's size";
        return Err(Error::Variable { name: "PMI_RANK", value: rank.to_string(), expected });
    }
    for name in ["PMI_FD", "PMI_PORT"] {
        // SAFETY: Rust's readers of the environment share a lock with this call. For those in C,
        // `unsetenv` frees nothing: it only moves pointers down within the array.
        unsafe { env::remove_var(name) };
    }
    Ok(Some((client, rank, size)))
}

fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// A variable that holds a C `int` which is not negative.
pub(super) fn number(name: &'static str) -> Result<u32> {
    let value = text(name).unwrap_or_default();
    let number = value.parse::<i32>().ok().and_then(|number| number.try_into().ok());
    number.ok_or(Error::Variable { name, value, expected: "a whole number" })
}

fn adopt(number: u32) -> Result<OwnedFd> {
    let unreachable = |cause: &str| Error::Unreachable {
        link: format!("PMI_FD={number}"),
        cause: format!("that descriptor is {cause}"),
    };
    // SAFETY: it is only looked at, by calls that fail cleanly if it is not open.
    let socket = unsafe { BorrowedFd::borrow_raw(number as RawFd) };
    let flags = rustix::io::fcntl_getfd(socket).map_err(|_| unreachable("closed"))?;
    // A descriptor that closes on `exec` was opened by this program, after the real one was lost.
    if flags.contains(FdFlags::CLOEXEC) || rustix::net::sockopt::socket_type(socket).is_err() {
        return Err(unreachable("not an inherited socket"));
    }
    rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(|_| unreachable("closed"))?;
    // SAFETY: the manager opened it for this purpose alone, and `JOINED` lets it be taken once.
    Ok(unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

fn connect(port: &str) -> Result<OwnedFd> {
    let stream = TcpStream::connect(port).and_then(|stream| {
        stream.set_nodelay(true)?;
        Ok(stream.into())
    });
    stream.map_err(|cause| Error::Unreachable {
        link: format!("PMI_PORT={port}"),
        cause: cause.to_string(),
    })
}
