//! Ownership of libfabric's objects, and calls through their tables.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use weft_libfabric_sys as sys;

use super::library::Errno;

/// Calls through an object's table of operations, as the inline functions in libfabric's headers do, and
/// checks the result.
macro_rules! call {
    ($object:expr, $table:ident.$operation:ident($($argument:expr),* $(,)?)) => {{
        let operation = (*(*$object.as_ptr()).$table).$operation.expect("a provider fills its tables");
        $crate::ofi::library::Errno::check(operation($object.as_ptr().cast(), $($argument),*))
    }};
}
pub(super) use call;

/// Owns one object, whose structure begins with a `fid`. Its children must be dropped first.
pub struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    /// # Safety
    /// If `open` succeeds, it has stored a new object.
    pub unsafe fn open(
        open: impl FnOnce(*mut *mut T) -> Result<usize, Errno>,
    ) -> Result<Self, Errno> {
        let mut object = ptr::null_mut();
        open(&raw mut object)?;
        NonNull::new(object).map(Self).ok_or(Errno(sys::FI_EINVAL))
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> NonNull<sys::fid> {
        self.0.cast()
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u32) -> Result<(), Errno> {
        // SAFETY: both are live.
        unsafe { call!(self.fid(), ops.bind(other.fid().as_ptr(), flags.into())) }.map(drop)
    }

    pub fn enable(&self) -> Result<(), Errno> {
        // SAFETY: this command takes no argument.
        unsafe { self.control(sys::FI_ENABLE, ptr::null_mut()) }
    }

    /// # Safety
    /// `argument` is what `command` takes.
    pub unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<(), Errno> {
        // SAFETY: the object is live, and the caller vouches for the rest.
        unsafe { call!(self.fid(), ops.control(command as c_int, argument)) }.map(drop)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: this is the object's only owner. If the object is still in use, libfabric refuses and
        // leaves it open.
        if let Err(cause) = unsafe { call!(self.fid(), ops.close()) } {
            weft_log::debug!("libfabric did not close an object cause={cause}");
        }
    }
}
