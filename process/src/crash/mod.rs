//! Prints a backtrace when a rank crashes, and then lets the same signal end the process.
//!
//! The handler allocates nothing, since the heap may be what is broken. Unwinding and reading symbols can
//! still fault or wait for a lock. The fault or a timer then enters the handler again, and it goes on with
//! its next stage.

mod frames;

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize};
use std::time::Duration;
use std::{mem, process, ptr};

use libc::{SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, siginfo_t};

use crate::signals;

const SIGNALS: [c_int; 5] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT];
/// How long each stage may take.
const STAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The size of the signal stack. The handler needs about a quarter of it, even when it is entered again.
const STACK_BYTES: usize = 256 << 10;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

struct CrashingRank {
    /// Such as "rank 2 on node7".
    name: String,
    pid: u32,
    /// The handler that Rust's runtime had installed. It reports a stack overflow, and otherwise returns.
    rusts_handler: Option<Handler>,
}

static RANK: OnceLock<CrashingRank> = OnceLock::new();
/// The thread that crashed first, its signal, and the address of its fault.
static THREAD: AtomicI32 = AtomicI32::new(0);
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static ADDRESS: AtomicUsize = AtomicUsize::new(NO_ADDRESS);
const NO_ADDRESS: usize = usize::MAX;

/// Installs the handler for each signal of a crash that the program does not handle. Only the first call has
/// an effect.
///
/// A stack overflow gets a backtrace only in the calling thread.
pub fn report_crashes(rank: u32, host: &str, is_rust: bool) {
    let [segv, bus] = [SIGSEGV, SIGBUS].map(action_of);
    let is_rusts = is_rust
        && segv.sa_sigaction == bus.sa_sigaction
        && segv.sa_flags & (SA_SIGINFO | SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESTART)
            == SA_SIGINFO | SA_ONSTACK
        && segv.sa_sigaction > libc::SIG_IGN;
    // SAFETY: with `SA_SIGINFO` the address is that of such a function.
    let rusts_handler =
        is_rusts.then(|| unsafe { mem::transmute::<usize, Handler>(segv.sa_sigaction) });
    let name = format!("rank {rank} on {host}");
    if RANK.set(CrashingRank { name, pid: process::id(), rusts_handler }).is_err() {
        return;
    }
    for signal in SIGNALS {
        let is_of_memory = matches!(signal, SIGSEGV | SIGBUS);
        if signals::action_of(signal) == SIG_DFL || is_rusts && is_of_memory {
            set_action(signal, our_handler(), if is_of_memory { SA_ONSTACK } else { 0 });
        }
    }
    if signals::action_of(SIGSEGV) == our_handler() && signal_stack().ss_size < STACK_BYTES {
        static mut STACK: [u8; STACK_BYTES] = [0; STACK_BYTES];
        let stack =
            libc::stack_t { ss_sp: (&raw mut STACK).cast(), ss_flags: 0, ss_size: STACK_BYTES };
        // SAFETY: only this thread ever gets that memory.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    }
}

fn our_handler() -> usize {
    handle as Handler as usize
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(rank) = RANK.get() else { return };
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    if THREAD.load(SeqCst) == thread {
        // A stage has faulted or timed out. The handler must not return into that stage.
        run_stages(rank, context);
        die_now(SIGNAL.load(SeqCst));
    }
    // A later handler of the program's may pass the signal on to the one that it found.
    let is_ours = signals::action_of(signal) == our_handler() && rank.pid == process::id();
    if let Some(rusts) = rank.rusts_handler.filter(|_| matches!(signal, SIGSEGV | SIGBUS)) {
        // Rust's handler aborts at an overflow, and its stack may have no room for a second signal.
        if signals::action_of(SIGABRT) == our_handler() {
            set_action(SIGABRT, SIG_DFL, 0);
        }
        rusts(signal, info, context);
        set_action(signal, our_handler(), SA_ONSTACK);
    }
    if is_ours && THREAD.load(SeqCst) == 0 && !info.is_null() {
        // SAFETY: the kernel passes it, and it has an address if the kernel has raised the signal.
        let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr() as usize) };
        address.iter().for_each(|&it| ADDRESS.store(it, SeqCst));
    }

    let stack = signal_stack();
    let is_stack_small = stack.ss_flags & libc::SS_ONSTACK != 0 && stack.ss_size < STACK_BYTES / 4;
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    if is_ours && is_stack_small && !HAS_MOVED.swap(true, SeqCst) {
        // The signal comes again after the return, on the thread's own stack.
        set_action(signal, our_handler(), 0);
        return raise(signal);
    }
    if is_ours && !is_stack_small {
        if THREAD.compare_exchange(0, thread, SeqCst, SeqCst).is_err() {
            std::thread::sleep(3 * STAGE_TIMEOUT);
            die_now(SIGNAL.load(SeqCst));
        }
        SIGNAL.store(signal, SeqCst);
        start_timer(signal, thread);
        run_stages(rank, context);
    }
    // The signal is delivered after the handler returns, so a core dump shows the place of the crash.
    signals::block_all();
    set_action(signal, SIG_DFL, 0);
    raise(signal);
}

/// Runs the stages that have not begun.
fn run_stages(rank: &CrashingRank, context: *mut c_void) {
    static STAGE: AtomicU8 = AtomicU8::new(0);
    signals::block_all_but(&SIGNALS);
    loop {
        match STAGE.fetch_add(1, SeqCst) {
            // SAFETY: both are those of the handler that begins the stages.
            0 => unsafe { frames::collect(context, ADDRESS.load(SeqCst)) },
            1 => print(rank, true),
            // The symbols could not be read.
            2 if !HAS_PRINTED.load(SeqCst) => print(rank, false),
            _ => return,
        }
    }
}

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// Prints the report in one write, which keeps the lines of several ranks apart. Lines that do not fit are
/// left out.
fn print(rank: &CrashingRank, with_names: bool) {
    let mut bytes = [0; 8192];
    let mut rest = &mut bytes[..];
    let (signal, address) = (SIGNAL.load(SeqCst), ADDRESS.load(SeqCst));
    let name = signal_hook::low_level::signal_name(signal).unwrap_or_default();
    _ = write!(rest, "weft: {} has crashed with {name}", rank.name);
    if address != NO_ADDRESS && matches!(signal, SIGSEGV | SIGBUS) {
        _ = write!(rest, " at address {address:#x}");
    }
    _ = writeln!(rest, ":");
    _ = frames::write(&mut rest, with_names);
    let lines = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    HAS_PRINTED.store(true, SeqCst);
    let mut unwritten = &bytes[..lines];
    while let Ok(count @ 1..) = rustix::io::write(rustix::stdio::stderr(), unwritten) {
        unwritten = &unwritten[count..];
    }
}

/// Sends `signal` to `thread` after every [`STAGE_TIMEOUT`].
fn start_timer(signal: c_int, thread: i32) {
    // SAFETY: zeros are valid for these structs, and the kernel's timer is an `int`. glibc's own function
    // may allocate.
    unsafe {
        let (mut event, mut period): (libc::sigevent, libc::itimerspec) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = thread;
        period.it_interval.tv_sec = STAGE_TIMEOUT.as_secs() as _;
        period.it_value = period.it_interval;
        let mut timer: c_int = 0;
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) == 0 {
            libc::syscall(libc::SYS_timer_settime, timer, 0, &period, 0_usize);
        }
    }
}

fn die_now(signal: c_int) -> ! {
    set_action(signal, SIG_DFL, 0);
    signals::block_all_but(&[signal]);
    raise(signal);
    // SAFETY: `_exit` has no preconditions. The first process of a namespace survives its own signal.
    unsafe { libc::_exit(128 | signal) }
}

fn raise(signal: c_int) {
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(signal) };
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and with no new one the call only fills it in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn set_action(signal: c_int, handler: usize, flags: c_int) {
    // SAFETY: zeros are a valid action, and the handler is the default or has the signature for `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags | SA_SIGINFO);
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

fn signal_stack() -> libc::stack_t {
    // SAFETY: zeros are a valid stack, and with no new one the call only fills it in.
    unsafe {
        let mut stack = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    }
}
