//! The parts of libfabric that weft calls. Nothing is linked: [`Library`] finds its few exported
//! functions by `dlopen`, and the rest are reached through its objects' tables.

use std::ffi::{CStr, c_char, c_int, c_void};

pub use self::bindings::*;

#[allow(missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, unnecessary_transmutes)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

const SONAME: &CStr = c"libfabric.so.1";

/// The oldest version of the API that weft works with, and the one whose structures it uses: 1.17.
pub const API_VERSION: u32 = 1 << 16 | 17;

/// `FI_ADDR_UNSPEC`: receive from any sender. The header defines it with a cast, so bindgen skips it.
pub const ADDR_UNSPEC: fi_addr_t = fi_addr_t::MAX;

/// libfabric's exported functions, in the symbol versions whose structures are those of 1.17.
#[expect(missing_docs, reason = "each has a manual page")]
pub struct Library {
    pub fi_version: unsafe extern "C" fn() -> u32,
    pub fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fi_getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
}

impl Library {
    /// Loads libfabric, which is never unloaded. The error is the dynamic loader's message.
    ///
    /// # Safety
    /// The constructors of libfabric, and of the libraries that it needs, run on this thread.
    pub unsafe fn load() -> Result<Self, String> {
        // SAFETY: the caller accepts the constructors, and each type is that of the header.
        unsafe {
            let handle = found(libc::dlopen(SONAME.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL))?;
            Ok(Self {
                fi_version: function(handle, c"fi_version", c"FABRIC_1.0")?,
                fi_strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
                fi_getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                fi_dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                fi_freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fi_fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
            })
        }
    }
}

/// # Safety
/// `handle` is from `dlopen`, and `F` is the function's type.
unsafe fn function<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: the caller vouches for both.
    unsafe {
        found(libc::dlvsym(handle, name.as_ptr(), version.as_ptr()))
            .map(|it| std::mem::transmute_copy(&it))
    }
}

fn found(address: *mut c_void) -> Result<*mut c_void, String> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: after a failure in this thread, the loader has a message for it.
    Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned())
}
