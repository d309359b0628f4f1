//! Delays the SIGTERM with which SLURM ends a job at its time limit, so that the root can first report what
//! all ranks were doing.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use libc::SIGTERM;
use rustix::event::{EventfdFlags, eventfd};
use weft_process::signals;

/// How long the signal is delayed.
pub const HOLD: Duration = Duration::from_secs(1);

/// The process that delays the signal. A forked child inherits the handler, and must not delay it.
static ARMED_PID: AtomicU32 = AtomicU32::new(0);
static ALARM: OnceLock<OwnedFd> = OnceLock::new();

/// Installs the handler, and returns a descriptor that turns readable at the signal. It does nothing outside
/// SLURM, or if the program handles or ignores SIGTERM.
pub fn arm() -> Option<BorrowedFd<'static>> {
    std::env::var_os("SLURM_JOB_ID").filter(|_| signals::action_of(SIGTERM) == libc::SIG_DFL)?;
    let alarm = eventfd(0, EventfdFlags::CLOEXEC).ok()?;
    let alarm = ALARM.get_or_init(|| alarm);
    ARMED_PID.store(std::process::id(), SeqCst);
    // SAFETY: the handler makes only calls that a handler may.
    unsafe { libc::signal(SIGTERM, hold_and_die as extern "C" fn(c_int) as libc::sighandler_t) };
    Some(alarm.as_fd())
}

/// Stops delaying the signal, when the job's end needs no report.
pub fn disarm() {
    ARMED_PID.store(0, SeqCst);
}

extern "C" fn hold_and_die(signal: c_int) {
    // The program may have replaced this handler with one that calls it. The signal is then the program's.
    if signals::action_of(signal) == hold_and_die as extern "C" fn(c_int) as libc::sighandler_t {
        if let Some(alarm) = ALARM.get().filter(|_| ARMED_PID.load(SeqCst) == std::process::id()) {
            _ = rustix::io::write(alarm, &1_u64.to_ne_bytes());
            std::thread::sleep(HOLD);
        }
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
