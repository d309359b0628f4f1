//! Statuses.

use std::ffi::c_int;
use std::ptr::NonNull;

use weft_comm::{ANY_SOURCE, ANY_TAG, Class, Completion, PROC_NULL, Result, Status};

use super::{Arg, Check};
use crate::abi::{Abi, Layout};

/// Where a status goes, unless the program ignores it.
pub struct StatusOut<A: Abi>(Option<NonNull<A::Status>>);

/// Where the statuses of an array of requests go, unless the program ignores them.
pub struct Statuses<A: Abi>(Option<NonNull<A::Status>>);

impl<A: Abi> StatusOut<A> {
    #[inline(always)]
    pub fn set(&self, status: Status) {
        self.change(|out| {
            let source = match status.source {
                ANY_SOURCE => A::ANY_SOURCE,
                PROC_NULL => A::PROC_NULL,
                rank => rank.cast_signed(),
            };
            let tag = if status.tag <= ANY_TAG { A::ANY_TAG } else { status.tag };
            out.set(source, tag, status.length, status.is_cancelled());
        });
    }

    /// Sets all but `MPI_ERROR`.
    pub fn copy(&self, from: &A::Status) {
        self.change(|out| out.set(from.source(), from.tag(), from.length(), from.cancelled()));
    }

    /// What a null or inactive request gives.
    #[inline(always)]
    pub fn set_empty(&self) {
        self.set(Status::EMPTY);
        self.set_error(A::SUCCESS);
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
    fn change(&self, change: impl FnOnce(&mut A::Status)) {
        if let Some(mut status) = self.0 {
            // SAFETY: whoever made this vouched for the address, and it is only written.
            change(unsafe { status.as_mut() });
        }
    }
}

impl<A: Abi> Statuses<A> {
    /// # Safety
    /// `index` is less than the number of requests in the call.
    #[inline(always)]
    pub unsafe fn at(&self, index: usize) -> StatusOut<A> {
        // SAFETY: the array is as long as that of the requests.
        StatusOut(self.0.map(|first| unsafe { first.add(index) }))
    }
}

impl<A: Abi> Check<A> {
    #[inline(always)]
    pub unsafe fn status(status: Arg<*mut A::Status>) -> Result<StatusOut<A>> {
        if status.value.addr() == A::STATUS_IGNORE {
            return Ok(StatusOut(None));
        }
        Ok(StatusOut(Some(status.non_null()?)))
    }

    /// Null is taken as ignoring them, since an array of no statuses may have that address.
    #[inline(always)]
    pub unsafe fn statuses(array: Arg<*mut A::Status>) -> Result<Statuses<A>> {
        Ok(Statuses(NonNull::new(array.value).filter(|it| it.addr().get() != A::STATUSES_IGNORE)))
    }

    /// It may be declared as one of Fortran's, which are laid out as C's.
    pub unsafe fn status_in<T>(status: Arg<*const T>) -> Result<A::Status> {
        // SAFETY: see the module's comment.
        Ok(unsafe { Self::real_status(status.map(<*const _>::cast_mut))?.read() })
    }

    /// As [`status_in`](Self::status_in).
    pub unsafe fn status_inout<'a, T>(status: Arg<*mut T>) -> Result<&'a mut A::Status> {
        // SAFETY: see the module's comment.
        Ok(unsafe { Self::real_status(status)?.as_mut() })
    }

    fn real_status<T>(status: Arg<*mut T>) -> Result<NonNull<A::Status>> {
        if status.value.addr() == A::STATUS_IGNORE {
            return Err(status
                .map(|_| "MPI_STATUS_IGNORE")
                .refuse(Class::Arg, "pass a real status"));
        }
        status.non_null().map(NonNull::cast)
    }
}
