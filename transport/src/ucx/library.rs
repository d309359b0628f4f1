//! Loads UCX into the process, where it stays, and interprets its status codes.

use std::ffi::{CStr, c_int};
use std::mem;
use std::sync::LazyLock;

use weft_ucx_sys::{self as sys, Library, ucs_status_ptr_t, ucs_status_t};

use super::{log, tuning};
use crate::network::{devices, signals};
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

/// Undoes what `load` does to the signals that the user has not asked UCX to handle.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let kept = SIGNALS.iter().filter(|(_, setting)| !tuning::user_has_set(setting));
    signals::preserving(
        kept.map(|&(signal, _)| signal),
        !tuning::user_has_set("UCX_HANDLE_ERRORS"),
        load,
    )
}

/// The version of the library that was loaded, which need not be that of the headers.
pub fn version(library: &Library) -> Version {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: it only writes the three numbers.
    unsafe { library.ucp_get_version(&mut major, &mut minor, &mut patch) };
    [major, minor, patch]
}

pub fn unavailable(cause: String, remedy: &str) -> Error {
    devices::unavailable("ucx", cause, remedy)
}

/// UCX's message for `status`.
pub fn explain(library: &Library, status: ucs_status_t) -> String {
    // SAFETY: any value gives a static string.
    unsafe { CStr::from_ptr(library.ucs_status_string(status)) }.to_string_lossy().into_owned()
}

/// Makes a call that returns a status. The error is the message that UCX logged during the call, if it logged
/// one.
pub fn check(library: &Library, call: impl FnOnce() -> ucs_status_t) -> Result<(), String> {
    match log::capture(call) {
        (sys::UCS_OK, _) => Ok(()),
        (status, logged) => Err(logged.unwrap_or_else(|| explain(library, status))),
    }
}

/// What a nonblocking call returned.
pub enum Outcome {
    /// The operation has ended, and its callback will not run.
    Ended(ucs_status_t),
    /// The operation is in flight, and its callback will be given this request.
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
