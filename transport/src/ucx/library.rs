//! Loads UCX into the process, once and for good, and reads its statuses.

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;
use std::{mem, ptr};

use weft_ucx_sys::{self as sys, Library, ucs_status_ptr_t, ucs_status_t};

use super::{log, tuning};
use crate::{Error, Result};

/// The oldest UCX that weft supports, and the version of the API that it asks for.
pub const OLDEST: Version = [1, 13, 0];

/// Major, minor and patch.
pub type Version = [u32; 3];

/// The signals that loading UCX takes over, each with the setting by which a user asks for that.
const SIGNALS: [(c_int, &str); 5] = [
    (libc::SIGHUP, "UCX_DEBUG_SIGNO"),
    (libc::SIGBUS, "UCX_HANDLE_ERRORS"),
    (libc::SIGFPE, "UCX_HANDLE_ERRORS"),
    (libc::SIGILL, "UCX_HANDLE_ERRORS"),
    (libc::SIGSEGV, "UCX_HANDLE_ERRORS"),
];

/// UCX patches libc's `munmap` to point into itself, so it can never be unloaded.
static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(load);

/// The library, loaded at the first call.
pub fn get() -> Result<&'static Library> {
    LIBRARY.as_ref().map_err(Error::clone)
}

fn load() -> Result<Library> {
    let remedy = "install UCX 1.13 or later (libucx0 on Debian and Ubuntu, ucx on Fedora and \
                  RHEL), or put its folder in LD_LIBRARY_PATH";
    // SAFETY: UCX's constructors may run on any thread, and the signatures come from its headers.
    let library = keeping_signal_handlers(|| unsafe { Library::new(sys::SONAME) })
        .map_err(|error| unavailable(error.to_string(), remedy))?;
    let found @ [major, minor, _] = version(&library);
    if found < OLDEST {
        mem::forget(library);
        return Err(unavailable(format!("UCX {major}.{minor} is too old"), remedy));
    }
    log::divert(&library);
    Ok(library)
}

/// Undoes what `load` does to signals. Preventing it would take `setenv`, which is unsafe among
/// threads and would reach the program's children.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let kept = SIGNALS.iter().filter(|(_, setting)| !tuning::user_has_set(setting));
    let keep_stack = !tuning::user_has_set("UCX_HANDLE_ERRORS");
    // SAFETY: zeroes are valid for both structs, and only what the kernel gave us is put back.
    unsafe {
        let mut handlers: Vec<_> = kept.map(|&(signal, _)| (signal, mem::zeroed())).collect();
        let mut stack = mem::zeroed();
        for (signal, handler) in &mut handlers {
            libc::sigaction(*signal, ptr::null(), handler);
        }
        libc::sigaltstack(ptr::null(), &mut stack);

        let loaded = load();

        for (signal, handler) in &handlers {
            libc::sigaction(*signal, handler, ptr::null_mut());
        }
        if keep_stack {
            libc::sigaltstack(&stack, ptr::null_mut());
        }
        loaded
    }
}

/// The version of the library that was loaded, which need not be that of the headers.
pub fn version(library: &Library) -> Version {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: it only writes the three numbers.
    unsafe { library.ucp_get_version(&mut major, &mut minor, &mut patch) };
    [major, minor, patch]
}

pub fn unavailable(cause: String, remedy: &str) -> Error {
    Error::Unavailable { transport: "ucx", cause, remedy: remedy.to_owned() }
}

/// UCX's words for `status`.
pub fn explain(library: &Library, status: ucs_status_t) -> String {
    // SAFETY: any value gives a static string.
    unsafe { CStr::from_ptr(library.ucs_status_string(status)) }.to_string_lossy().into_owned()
}

/// Makes a call that returns a status. A failure is put in the words that UCX logged for it.
pub fn check(library: &Library, call: impl FnOnce() -> ucs_status_t) -> Result<(), String> {
    match log::capture(call) {
        (sys::UCS_OK, _) => Ok(()),
        (status, logged) => Err(logged.unwrap_or_else(|| explain(library, status))),
    }
}

/// What a nonblocking call returned.
pub enum Outcome {
    /// It has ended, and its callback will not run.
    Ended(ucs_status_t),
    /// Its callback will be given this request.
    Pending(ucs_status_ptr_t),
}

impl From<ucs_status_ptr_t> for Outcome {
    #[inline]
    fn from(returned: ucs_status_ptr_t) -> Self {
        match ucs_status_t::try_from(returned as isize) {
            Ok(status) => Self::Ended(status),
            Err(_) => Self::Pending(returned),
        }
    }
}
