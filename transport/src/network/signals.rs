//! Keeps the network libraries from taking over the program's signals.

use std::ffi::c_int;
use std::{mem, ptr};

/// The signals that are blocked while a library loads, since they can come from outside at any moment.
/// libinfinipath's handler for them calls `exit`, which crashes in the destructors of half-loaded libraries.
const BLOCKED: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];

/// Runs `work`, and then restores the handlers of `signals` and, if `stack` is set, the signal stack. Telling
/// the libraries to leave them alone would need `setenv`, which is not thread-safe and would affect the
/// program's children.
///
/// While `work` runs, this thread blocks those of `signals` that are in [`BLOCKED`]. Another thread of the
/// program may still receive them.
pub fn preserving<T>(
    signals: impl IntoIterator<Item = c_int>,
    stack: bool,
    work: impl FnOnce() -> T,
) -> T {
    // SAFETY: zeroes are valid for all these structs, and only what the kernel gave us is put back.
    unsafe {
        let mut handlers: Vec<_> = signals.into_iter().map(|it| (it, mem::zeroed())).collect();
        let (mut old_stack, mut old_mask, mut held) = mem::zeroed();
        for (signal, handler) in &mut handlers {
            libc::sigaction(*signal, ptr::null(), handler);
            if BLOCKED.contains(signal) {
                libc::sigaddset(&mut held, *signal);
            }
        }
        libc::sigaltstack(ptr::null(), &mut old_stack);
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut old_mask);

        let result = work();

        for (signal, handler) in &handlers {
            libc::sigaction(*signal, handler, ptr::null_mut());
        }
        if stack {
            libc::sigaltstack(&old_stack, ptr::null_mut());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old_mask, ptr::null_mut());
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn signal_that_comes_while_a_library_loads_goes_to_the_programs_handler() {
        const PROGRAM: u8 = 1;
        const LIBRARY: u8 = 2;
        static HANDLED_BY: AtomicU8 = AtomicU8::new(0);
        extern "C" fn handle<const OWNER: u8>(_: c_int) {
            HANDLED_BY.fetch_or(OWNER, Relaxed);
        }
        // SAFETY: the handlers only store to an atomic.
        unsafe {
            let before = libc::signal(libc::SIGHUP, handle::<PROGRAM> as *const () as usize);
            preserving([libc::SIGHUP], false, || {
                libc::signal(libc::SIGHUP, handle::<LIBRARY> as *const () as usize);
                libc::raise(libc::SIGHUP);
            });
            libc::signal(libc::SIGHUP, before);
        }
        assert_eq!(HANDLED_BY.load(Relaxed), PROGRAM);
    }
}
