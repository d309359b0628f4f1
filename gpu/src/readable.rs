//! Tells host memory from device memory that has been freed. A driver knows neither, and the CPU would fault on the second.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A driver reserves addresses in whole regions of this size, so one readable byte vouches for its region.
const REGION_BYTES: usize = 2 << 20;
/// The size of the kernel's set of signals.
const PROBED_BYTES: usize = 8;

/// The numbers of some regions that were readable, each plus one.
static READABLE: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; _];

pub fn is_readable(address: usize) -> bool {
    let region = address / REGION_BYTES + 1;
    let known = &READABLE[region % READABLE.len()];
    if known.load(Relaxed) == region {
        return true;
    }
    let (no_such_action, word) = (-1_isize, address / PROBED_BYTES * PROBED_BYTES);
    // SAFETY: the kernel reads the word, and then refuses the action. No sandbox forbids this call.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, no_such_action, word, 0_usize, PROBED_BYTES) };
    let is_readable = word != 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
    if is_readable {
        known.store(region, Relaxed);
    }
    is_readable
}
