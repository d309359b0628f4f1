//! Signal masks, actions and names.

use std::mem::MaybeUninit;
use std::ptr;

/// Names a signal for the user, as in "signal 11 (SIGSEGV)".
pub fn describe(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}

/// Makes `signals` the only ones that the calling thread blocks. Safe between `fork` and `exec`.
pub fn block_only(signals: &[i32]) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initializes the set before the other calls read it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

/// Blocks all signals in the calling thread, which leaves them to the program's own threads.
pub fn block_all() {
    block_all_but(&[]);
}

/// Makes `signals` the only ones that reach the calling thread. Safe in a handler.
pub fn block_all_but(signals: &[i32]) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initializes the set before the other calls read it.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigdelset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

/// The address of the handler of `signal`, or `SIG_DFL` or `SIG_IGN`. Safe in a handler.
pub fn action_of(signal: i32) -> libc::sighandler_t {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, and all zeros is a valid one.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction
    }
}
