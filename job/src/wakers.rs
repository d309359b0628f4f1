//! What besides a message could wake a rank that waits. While anything could, the monitor proves no deadlock.

use std::fs;
use std::path::Path;

use weft_comm::Runtime;

use crate::threads::{Threads, program_threads};

/// Programs catch these to end well, and not to go on. glibc keeps 32 and 33 for itself.
const ENDING_SIGNALS: [i32; 16] = {
    use libc::*;
    [
        SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGTERM,
        SIGXCPU, SIGXFSZ, SIGWINCH, SIGSYS, 32, 33,
    ]
};

/// What a thread outside MPI is doing.
#[derive(PartialEq, Eq)]
enum Occupation {
    /// It waits with no timeout for another thread of this process, as an idle thread of a pool does.
    Blocked,
    /// It will go on by itself at some time, as a watchdog does.
    Timed,
    Other,
}

/// If only a packet could end the waits of the `waiting` threads, returns how often the other threads
/// have been scheduled. The threads `of_libraries` never call MPI.
pub fn switches_if_none(runtime: &Runtime, waiting: &[i32], of_libraries: &Threads) -> Option<u64> {
    let status = read(Path::new("/proc/self"), "status");
    let is_debugged = field(&status, "TracerPid").is_some_and(|pid| pid != "0");
    if runtime.has_open_promises() || is_debugged || has_timer() {
        return None;
    }
    let is_waiting = |thread: &Path| waiting.iter().any(|id| thread.ends_with(id.to_string()));
    let mut others = program_threads(of_libraries).into_iter().filter(|it| !is_waiting(it));
    if !runtime.may_threads_call() {
        return others.all(|it| occupation(&it) != Occupation::Timed).then_some(0);
    }
    // A handler may wake a thread that is blocked.
    let caught = u64::from_str_radix(field(&status, "SigCgt")?, 16).ok()?;
    let awaits_signal = ENDING_SIGNALS.iter().fold(caught, |mask, it| mask & !(1 << (it - 1))) != 0;
    // So may a callback that a GPU's driver runs on a thread of its own.
    let has_waker = awaits_signal || weft_core::gpu::is_driver_mapped();
    others
        .map(|it| switches(&it).filter(|_| !has_waker && occupation(&it) == Occupation::Blocked))
        .sum()
}

fn read(folder: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into()
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

fn switches(thread: &Path) -> Option<u64> {
    let status = read(thread, "status");
    let count = |name| field(&status, name)?.parse::<u64>().ok();
    Some(count("voluntary_ctxt_switches")? + count("nonvoluntary_ctxt_switches")?)
}

/// Whether the program has set an alarm, or has any POSIX timer.
fn has_timer() -> bool {
    let mut timer = std::mem::MaybeUninit::<libc::itimerval>::zeroed();
    // SAFETY: the kernel writes one such struct, of which zeros are a value too.
    let left = unsafe {
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, timer.as_mut_ptr());
        timer.assume_init().it_value
    };
    left.tv_sec > 0 || left.tv_usec > 0 || !read(Path::new("/proc/self"), "timers").is_empty()
}

fn occupation(thread: &Path) -> Occupation {
    let call = read(thread, "syscall");
    let mut words = call.split_whitespace();
    let number = words.next().and_then(|it| it.parse::<libc::c_long>().ok());
    let hexadecimal = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    match (number, &Vec::from_iter(words.map_while(hexadecimal))[..]) {
        (Some(libc::SYS_futex), &[address, operation, _, timeout, ..]) => {
            let operation = operation as i32;
            let is_wait = matches!(
                operation & libc::FUTEX_CMD_MASK,
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET
            );
            // `pthread_join` does not say that its futex is private.
            let is_private =
                || operation & libc::FUTEX_PRIVATE_FLAG != 0 || is_private_memory(address);
            match timeout {
                0 if is_wait && is_private() => Occupation::Blocked,
                1.. if is_wait => Occupation::Timed,
                _ => Occupation::Other,
            }
        }
        (Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_restart_syscall), _) => {
            Occupation::Timed
        }
        (Some(number), arguments) if has_timeout(number, arguments) => Occupation::Timed,
        _ => Occupation::Other,
    }
}

/// Whether the system call is a wait for descriptors or signals that ends by itself.
fn has_timeout(number: libc::c_long, arguments: &[u64]) -> bool {
    let address = |at: usize| arguments.get(at).is_some_and(|&it| it != 0);
    let milliseconds = |at: usize| arguments.get(at).is_some_and(|&it| it as i32 > 0);
    match number {
        libc::SYS_pselect6 => address(4),
        libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => address(2),
        libc::SYS_epoll_pwait => milliseconds(3),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => address(4),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => milliseconds(2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => milliseconds(3),
        _ => false,
    }
}

fn is_private_memory(address: u64) -> bool {
    let holds = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        (start?..end?).contains(&address).then(|| permissions.get(3..4) == Some("p"))
    };
    read(Path::new("/proc/self"), "maps").lines().find_map(holds) == Some(true)
}
