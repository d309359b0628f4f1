//! SLURM ends a job at its time limit with SIGTERM. A rank then holds still for a moment, so that the root
//! can say what all were doing.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use libc::SIGTERM;
use rustix::event::{EventfdFlags, eventfd};
use weft_process::signals;

pub const HOLD: Duration = Duration::from_secs(1);

/// The process that is to hold still, which a forked child is not.
static ARMED_PID: AtomicU32 = AtomicU32::new(0);
static ALARM: OnceLock<OwnedFd> = OnceLock::new();

/// Returns what turns readable at the signal. Outside SLURM, or if the program has a use for it, does nothing.
pub fn arm() -> Option<BorrowedFd<'static>> {
    std::env::var_os("SLURM_JOB_ID").filter(|_| signals::action_of(SIGTERM) == libc::SIG_DFL)?;
    let alarm = eventfd(0, EventfdFlags::CLOEXEC).ok()?;
    let alarm = ALARM.get_or_init(|| alarm);
    ARMED_PID.store(std::process::id(), SeqCst);
    // SAFETY: the handler makes only calls that a handler may.
    unsafe { libc::signal(SIGTERM, hold_and_die as extern "C" fn(c_int) as libc::sighandler_t) };
    Some(alarm.as_fd())
}

/// The job's end needs no report.
pub fn disarm() {
    ARMED_PID.store(0, SeqCst);
}

extern "C" fn hold_and_die(signal: c_int) {
    // A handler of the program's may have called this one, as the one that it replaced.
    if signals::action_of(signal) == hold_and_die as extern "C" fn(c_int) as libc::sighandler_t {
        if let Some(alarm) = ALARM.get().filter(|_| ARMED_PID.load(SeqCst) == std::process::id()) {
            _ = rustix::io::write(alarm, &1_u64.to_ne_bytes());
            std::thread::sleep(HOLD);
        }
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
