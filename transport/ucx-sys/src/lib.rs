//! The parts of UCX that weft calls. Nothing is linked: [`Library`] finds them by `dlopen`.

#![allow(missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{c_char, c_uint, c_void};

use libc::FILE;

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// The name to give to [`Library::new`]. It brings in the rest of UCX.
pub const SONAME: &str = "libucp.so.0";

/// A `va_list` as an argument. Its C type differs between CPUs, but every 64-bit Linux ABI
/// passes one pointer.
pub type VaList = *mut c_void;

pub type ucs_log_func_t = unsafe extern "C" fn(
    file: *const c_char,
    line: c_uint,
    function: *const c_char,
    level: ucs_log_level_t,
    component: *const c_void,
    format: *const c_char,
    arguments: VaList,
) -> ucs_log_func_rc_t;
