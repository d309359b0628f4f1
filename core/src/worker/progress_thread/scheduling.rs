//! How the kernel treats the progress thread: where it runs, whether it preempts the program, and its signals.

use std::{mem, ptr};

use weft_process::CpuSet;

/// Since Linux 6.12, a thread that wakes preempts one with a longer slice. This is the shortest allowed.
const SHORT_SLICE_NS: u64 = 100_000;

/// The calling thread's scheduling. Every change is only a wish, which the kernel or a sandbox may refuse.
pub struct Scheduling {
    is_preempting: Option<bool>,
}

impl Scheduling {
    /// Moves this thread to `cpus`. Without any, it keeps those of the thread that started it.
    pub fn of_this_thread(cpus: Option<&CpuSet>) -> Self {
        cpus.inspect(|cpus| _ = cpus.bind_this_thread());
        Self { is_preempting: None }
    }

    /// Sets whether this thread, when it wakes on a busy CPU, runs at once or awaits its turn. A program that is
    /// about to sleep must not be preempted, since it would then sleep only after the work that was to overlap.
    pub fn set_preempting(&mut self, is_preempting: bool) {
        if self.is_preempting.replace(is_preempting) == Some(is_preempting) {
            return;
        }
        // SAFETY: zeros are valid attributes, and both calls touch only those and this thread's scheduling.
        unsafe {
            let (mut attributes, size) =
                (mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
            let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0);
            let [normal, batch] = [libc::SCHED_OTHER, libc::SCHED_BATCH].map(i32::cast_unsigned);
            // Any other policy is the user's choice.
            if is_known == 0 && [normal, batch].contains(&attributes.sched_policy) {
                (attributes.sched_policy, attributes.sched_runtime) =
                    if is_preempting { (normal, SHORT_SLICE_NS) } else { (batch, 0) };
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            }
        }
    }
}

/// A thread that `start` makes inherits the mask, and so never takes a signal that is meant for the program. A fault
/// in a buffer still reaches its handler, whereas a blocked one would end the process with no report.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a set of signals, and the calls touch only those sets and this thread's mask.
    let before = unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        before
    };
    let started = start();
    // SAFETY: `before` is the mask that was read above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    started
}
