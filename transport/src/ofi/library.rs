//! Loads libfabric into the process, where it stays, and interprets its error numbers.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::LazyLock;

use weft_libfabric_sys::{API_VERSION, Library};

use super::tuning;
use crate::network::{devices, signals};
use crate::{Error, Result};

/// The signals that libfabric's providers, and libraries that they load, are known to take over.
const SIGNALS: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGILL, libc::SIGINT, libc::SIGSEGV, libc::SIGTERM];

/// libfabric patches libc's `munmap` to point into itself, so it can never be unloaded.
static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| keeping_signals(load));

/// The library, loaded at the first call.
pub fn get() -> Result<&'static Library> {
    LIBRARY.as_ref().map_err(Error::clone)
}

/// Runs `work`, in which a provider may start, and leaves the program's signals as they were.
pub fn keeping_signals<T>(work: impl FnOnce() -> T) -> T {
    signals::preserving(SIGNALS, true, work)
}

fn load() -> Result<Library> {
    let remedy = "install libfabric 1.17 or later (libfabric1 on Debian and Ubuntu, libfabric on \
                  Fedora and RHEL), or put its folder in LD_LIBRARY_PATH";
    // SAFETY: its constructors may run on any thread.
    let library = unsafe { Library::load() }.map_err(|cause| unavailable(cause, remedy))?;
    // SAFETY: it only returns a number.
    if unsafe { (library.fi_version)() } < API_VERSION {
        return Err(unavailable(format!("libfabric {} is too old", version(&library)), remedy));
    }
    let (no_name, no_hints) = (ptr::null(), ptr::null());
    // SAFETY: `fi_getinfo` reads the settings, and then refuses this version without using the other
    // arguments.
    tuning::applying(&tuning::at_load(), || unsafe {
        (library.fi_getinfo)(u32::MAX, no_name, no_name, 0, no_hints, &mut ptr::null_mut())
    });
    Ok(library)
}

/// The version of the library that was loaded, which need not be that of the headers.
pub fn version(library: &Library) -> String {
    // SAFETY: it only returns a number.
    let version = unsafe { (library.fi_version)() };
    format!("{}.{}", version >> 16, version & 0xffff)
}

pub fn unavailable(cause: String, remedy: &str) -> Error {
    devices::unavailable("ofi", cause, remedy)
}

/// One of libfabric's error numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u32);

impl Errno {
    /// Reads what a call returned: a count, or minus an error number.
    #[inline(always)]
    pub fn check(returned: impl TryInto<isize>) -> Result<usize, Self> {
        let returned = returned.try_into().unwrap_or(isize::MIN);
        usize::try_from(returned).map_err(|_| Self(returned.unsigned_abs() as u32))
    }
}

impl std::fmt::Display for Errno {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let library = get().map_err(|_| std::fmt::Error)?;
        // SAFETY: any number gives a string that outlives this use.
        let text = unsafe { CStr::from_ptr((library.fi_strerror)(self.0.cast_signed())) };
        f.write_str(&text.to_string_lossy())
    }
}
