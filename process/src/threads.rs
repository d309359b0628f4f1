//! Starts threads, and tells the threads that libraries start for weft from the program's own.
//!
//! A thread inherits the signal mask of the thread that starts it. So the mark of a library's thread is a
//! mask that no program has a use for: SIGSTKFLT is blocked and SIGPWR is not.

use std::path::Path;
use std::{io, mem};

use libc::{SIGPWR, SIGSTKFLT};

/// Runs `work`, and marks the threads that it starts.
pub fn mark_new_threads<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a set of signals, and the calls touch only the sets and this thread's mask.
    let before = unsafe {
        let mut before = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut before);
        let mut marked = before;
        libc::sigaddset(&mut marked, SIGSTKFLT);
        libc::sigdelset(&mut marked, SIGPWR);
        libc::pthread_sigmask(libc::SIG_SETMASK, &marked, std::ptr::null_mut());
        before
    };
    let outcome = work();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    outcome
}

/// Whether the thread with this directory in `/proc` is marked.
pub fn is_marked_thread(task: &Path) -> bool {
    let status = std::fs::read(task.join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status
        .lines()
        .find_map(|it| u64::from_str_radix(it.strip_prefix("SigBlk:")?.trim(), 16).ok());
    let bit = |signal: i32| 1 << (signal - 1);
    mask.is_some_and(|mask| mask & (bit(SIGSTKFLT) | bit(SIGPWR)) == bit(SIGSTKFLT))
}

/// Starts a thread that is never joined.
pub fn detach(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop)
}
