//! The statuses that a call fills or reads.

use std::ffi::c_int;
use std::ptr::NonNull;

use weft_comm::{ANY_SOURCE, ANY_TAG, Class, Completion, PROC_NULL, Result, Status};

use super::{Arg, Check};
use crate::abi::{SUCCESS, StatusRef, StoredStatus, abi};

/// Where a status goes, unless the program ignores it.
pub struct StatusOut(Option<StatusRef>);

/// Where the statuses of an array of requests go, unless the program ignores them.
pub struct Statuses(Option<StatusRef>);

impl StatusOut {
    #[inline(always)]
    pub fn set(&self, status: Status) {
        self.change(|out| {
            let source = match status.source {
                ANY_SOURCE => abi().ANY_SOURCE,
                PROC_NULL => abi().PROC_NULL,
                rank => rank.cast_signed(),
            };
            let tag = if status.tag <= ANY_TAG { abi().ANY_TAG } else { status.tag };
            out.set(source, tag, status.length, status.is_cancelled());
        });
    }

    /// Sets all but `MPI_ERROR`.
    pub fn copy(&self, from: StatusRef) {
        self.change(|out| out.set(from.source(), from.tag(), from.length(), from.cancelled()));
    }

    /// Stores the empty status, which a null or inactive request gives.
    #[inline(always)]
    pub fn set_empty(&self) {
        self.set(Status::EMPTY);
        self.set_error(SUCCESS);
    }

    /// Stores the status and returns the error: a truncated receive has both.
    #[inline(always)]
    pub fn finish(&self, completion: Completion) -> Result<()> {
        self.set(completion.status);
        completion.result().map(drop)
    }

    #[inline(always)]
    pub fn set_error(&self, code: c_int) {
        self.change(|out| out.set_error(code));
    }

    #[inline(always)]
    fn change(&self, change: impl FnOnce(StatusRef)) {
        if let Some(status) = self.0 {
            change(status);
        }
    }
}

impl Statuses {
    /// # Safety
    /// `index` is less than the number of requests in the call.
    #[inline(always)]
    pub unsafe fn at(&self, index: usize) -> StatusOut {
        // SAFETY: the array is as long as that of the requests.
        StatusOut(self.0.map(|first| unsafe { first.at(index) }))
    }
}

impl Check {
    #[inline(always)]
    pub unsafe fn status(status: Arg<*mut StoredStatus>) -> Result<StatusOut> {
        if status.value.addr() == abi().STATUS_IGNORE {
            return Ok(StatusOut(None));
        }
        // SAFETY: see the module's comment.
        Ok(StatusOut(Some(unsafe { StatusRef::new(status.non_null()?) })))
    }

    /// Null counts as `MPI_STATUSES_IGNORE`, since an array of no statuses may have that address.
    #[inline(always)]
    pub unsafe fn statuses(array: Arg<*mut StoredStatus>) -> Result<Statuses> {
        let first = NonNull::new(array.value).filter(|it| it.addr().get() != abi().STATUSES_IGNORE);
        // SAFETY: see the module's comment.
        Ok(Statuses(first.map(|first| unsafe { StatusRef::new(first) })))
    }

    /// A status that the body must not change. It may be one of Fortran's, which are laid out as C's.
    pub unsafe fn status_in<T>(status: Arg<*const T>) -> Result<StatusRef> {
        // SAFETY: see the module's comment.
        unsafe { Self::status_inout(status.map(<*const _>::cast_mut)) }
    }

    pub unsafe fn status_inout<T>(status: Arg<*mut T>) -> Result<StatusRef> {
        if status.value.addr() == abi().STATUS_IGNORE {
            return Err(status
                .map(|_| "MPI_STATUS_IGNORE")
                .refuse(Class::Arg, "pass a real status"));
        }
        // SAFETY: see the module's comment.
        Ok(unsafe { StatusRef::new(status.non_null()?.cast()) })
    }
}
