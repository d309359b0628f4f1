//! Variables and arrays that hold requests.

use std::ffi::c_int;

use weft_comm::{BufferCheck, Persistent, Request, Result};

use super::{Arg, Check, HandleOut};
use crate::abi::{Handle, HandlePtr, HandleSlice, StoredHandle};
use crate::error::ErrorTarget;
use crate::objects::generalized::GrequestCallbacks;
use crate::objects::requests;
use crate::process;

/// Where a new request goes.
pub struct RequestOut(HandleOut);

/// Where a new persistent request goes, whose call takes hints.
pub struct PersistentOut(pub RequestOut);

impl RequestOut {
    /// Stores the handle of `request`. An error of its completion will go to `error_target`.
    #[inline(always)]
    pub fn set(self, request: Request, error_target: ErrorTarget) -> Result<()> {
        requests::insert(request, error_target).map(|handle| self.0.set(handle))
    }

    /// As [`set`](Self::set), for a send or a receive that may come with a check of its buffer.
    pub fn set_checked(
        self,
        (request, check): (Request, Option<BufferCheck>),
        error_target: ErrorTarget,
    ) -> Result<()> {
        let Some(check) = check else { return self.set(request, error_target) };
        requests::insert_checked(request, check, error_target).map(|handle| self.0.set(handle))
    }

    pub fn set_persistent(self, persistent: Persistent, error_target: ErrorTarget) -> Result<()> {
        requests::insert_persistent(persistent, error_target).map(|handle| self.0.set(handle))
    }

    pub fn set_generalized(self, callbacks: GrequestCallbacks) -> Result<()> {
        requests::insert_generalized(process::runtime()?, callbacks)
            .map(|handle| self.0.set(handle))
    }
}

impl Check {
    #[inline(always)]
    pub unsafe fn request_out(request: Arg<*mut StoredHandle>) -> Result<RequestOut> {
        // SAFETY: see the module's comment.
        unsafe { Self::handle_out(request) }.map(RequestOut)
    }

    /// The hints are checked and then ignored.
    pub unsafe fn persistent_out(
        info: Arg<Handle>,
        request: Arg<*mut StoredHandle>,
    ) -> Result<PersistentOut> {
        Self::hints(info)?;
        // SAFETY: see the module's comment.
        unsafe { Self::request_out(request) }.map(PersistentOut)
    }

    /// The handle is checked later, by the lookup that uses it, which costs nothing more.
    #[inline(always)]
    pub unsafe fn request(request: Arg<*mut StoredHandle>) -> Result<HandlePtr> {
        // SAFETY: see the module's comment.
        Ok(unsafe { HandlePtr::new(request.non_null()?) })
    }

    pub fn request_in(request: Arg<Handle>) -> Result<usize> {
        Ok(request.value.word())
    }

    /// Every handle is checked now, so that a bad one leaves the other requests as they were.
    #[inline(always)]
    pub unsafe fn requests(
        count: Arg<c_int>,
        array: Arg<*mut StoredHandle>,
    ) -> Result<HandleSlice> {
        process::get()?;
        let variables = match count.count()? {
            0 => HandleSlice::NONE,
            // SAFETY: see the module's comment.
            len => unsafe { HandleSlice::new(array.non_null()?, len) },
        };
        requests::check_all(crate::process::runtime()?, variables).map(|()| variables)
    }

    /// As [`requests`](Self::requests), for an array that the body must not change.
    pub unsafe fn requests_in(
        count: Arg<c_int>,
        array: Arg<*const StoredHandle>,
    ) -> Result<HandleSlice> {
        // SAFETY: see the module's comment.
        unsafe { Self::requests(count, array.map(<*const _>::cast_mut)) }
    }
}
