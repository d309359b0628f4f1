//! Takes UCX's errors and warnings off standard output, which belongs to the program.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use weft_ucx_sys::{self as sys, Library, VaList, ucs_log_func_rc_t, ucs_log_level_t};

use super::tuning;
use crate::network::locked;

/// What becomes of the lines that UCX logs on one thread.
enum LogMode {
    Warn,
    /// The first error is kept, for the caller to report.
    Capture(Option<String>),
    Mute,
}

thread_local! {
    static MODE: RefCell<LogMode> = const { RefCell::new(LogMode::Warn) };
    /// Whether the last line was about a refused connection.
    static WAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn vsnprintf(line: *mut u8, room: usize, format: *const c_char, arguments: VaList) -> c_int;
}

/// Sends UCX's log through `tracing`, unless the user has arranged it otherwise.
pub fn divert(library: &Library) {
    if !tuning::user_has_set("UCX_LOG_LEVEL") && !tuning::user_has_set("UCX_LOG_FILE") {
        // SAFETY: the library has just been loaded, so none of our threads is logging.
        unsafe { library.ucs_log_push_handler(on_line) };
    }
}

/// Runs `call`, and returns the first error that it logged instead of showing it.
pub fn capture<T>(call: impl FnOnce() -> T) -> (T, Option<String>) {
    let outer = switch_to(LogMode::Capture(None));
    let value = call();
    match switch_to(outer) {
        LogMode::Capture(error) => (value, error),
        LogMode::Warn | LogMode::Mute => (value, None),
    }
}

/// Runs `call`, and logs its warnings and errors only at debug level, since they are expected.
pub fn mute<T>(call: impl FnOnce() -> T) -> T {
    let outer = switch_to(LogMode::Mute);
    let value = call();
    switch_to(outer);
    value
}

/// Returns the previous mode. A rank may finalize in an exit handler, when `MODE` has already been destroyed.
#[inline]
fn switch_to(mode: LogMode) -> LogMode {
    MODE.try_with(|current| current.replace(mode)).unwrap_or(LogMode::Mute)
}

unsafe extern "C" fn on_line(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: ucs_log_level_t,
    _component: *const c_void,
    format: *const c_char,
    arguments: VaList,
) -> ucs_log_func_rc_t {
    // A fatal error must reach UCX's own handler, because that handler aborts the process.
    if !matches!(level, sys::UCS_LOG_LEVEL_ERROR | sys::UCS_LOG_LEVEL_WARN) {
        return sys::UCS_LOG_FUNC_RC_CONTINUE;
    }
    let mut bytes = [0; 1024];
    // SAFETY: UCX passes a format with its arguments, and the room is the buffer's.
    unsafe { vsnprintf(bytes.as_mut_ptr(), bytes.len(), format, arguments) };
    let line = CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy();

    let is_refused = line.starts_with("connect(") && line.ends_with("Connection refused");
    let is_advice_on_refusal = WAS_REFUSED.replace(is_refused) && line.contains("somaxconn");
    let is_about_missing_transport =
        line.starts_with("transport") && line.contains(" not available");

    // UCX's destructors log after thread-local values are gone; those lines are dropped.
    let _ = MODE.try_with(|mode| match (&mut *mode.borrow_mut(), level) {
        (LogMode::Capture(first @ None), sys::UCS_LOG_LEVEL_ERROR) => *first = Some(line.into()),
        (LogMode::Capture(_), sys::UCS_LOG_LEVEL_ERROR) | (LogMode::Mute, _) => {
            weft_log::debug!("UCX: {line}");
        }
        // This warning is about one of weft's own tunings, for a transport that is not in use.
        _ if line.starts_with("invalid configuration") => weft_log::debug!("UCX: {line}"),
        // UCX also warns of a transport that weft has left out, if the host lacks it anyway.
        _ if is_about_missing_transport && !tuning::user_has_set("UCX_TLS") => {
            weft_log::debug!("UCX: {line}")
        }
        // If UCX lacks a device that weft has named, weft reports the consequence itself.
        _ if line.starts_with("network device") && !tuning::user_has_set("UCX_NET_DEVICES") => {
            weft_log::info!("UCX: {line}")
        }
        // The peer has usually ended. weft reports the loss itself, and only if that matters.
        _ if is_refused || is_advice_on_refusal => weft_log::info!("UCX: {line}"),
        _ => match locked::remedy(&line) {
            Some(remedy) => weft_log::warn!("UCX: {line}; {remedy}"),
            None => weft_log::warn!("UCX: {line}"),
        },
    });
    sys::UCS_LOG_FUNC_RC_STOP
}
