//! Variables and arrays that hold requests.

use std::ffi::c_int;

use weft_comm::{Partitions, Persistent, Request, Result};

use super::{Arg, Check, HandleOut};
use crate::abi::Abi;
use crate::error::Subject;
use crate::objects::generalized::Callbacks;
use crate::objects::loans::Loan;
use crate::objects::process;
use crate::objects::requests::{self, Detail, Variable};

/// Where a new request goes.
pub struct RequestOut<A: Abi>(HandleOut<A>);

/// Where a new persistent request goes, whose call takes hints.
pub struct PersistentOut<A: Abi>(pub RequestOut<A>);

impl<A: Abi> RequestOut<A> {
    /// Errors that come with its completion will go to `subject`.
    #[inline(always)]
    pub fn set(self, request: Request, subject: Subject) -> Result<()> {
        requests::insert::<A>(request, subject).map(|handle| self.0.set(handle))
    }

    /// As [`set`](Self::set), for an operation that is checked, and that `start` starts.
    #[cold]
    pub fn set_checked(
        self,
        mut loan: Loan,
        start: &dyn Fn() -> Result<Request>,
        subject: Subject,
    ) -> Result<()> {
        loan.begin()?;
        requests::insert_checked::<A>(start()?, loan, subject).map(|handle| self.0.set(handle))
    }

    /// There is a `loan` if it is a send or a receive that is checked.
    pub fn set_persistent(
        self,
        persistent: Persistent,
        loan: Option<Loan>,
        subject: Subject,
    ) -> Result<()> {
        requests::insert_persistent::<A>(persistent, loan.map(Detail::Loan), subject)
            .map(|handle| self.0.set(handle))
    }

    pub fn set_partitioned(
        self,
        (persistent, partitions): (Persistent, Partitions),
        subject: Subject,
    ) -> Result<()> {
        requests::insert_persistent::<A>(persistent, Some(Detail::Partitions(partitions)), subject)
            .map(|handle| self.0.set(handle))
    }

    pub fn set_generalized(self, callbacks: Callbacks) -> Result<()> {
        requests::insert_generalized::<A>(process::runtime()?, callbacks)
            .map(|handle| self.0.set(handle))
    }
}

impl<A: Abi> Check<A> {
    #[inline(always)]
    pub unsafe fn request_out(request: Arg<*mut A::Handle>) -> Result<RequestOut<A>> {
        // SAFETY: see the module's comment.
        unsafe { Self::handle_out(request) }.map(RequestOut)
    }

    /// weft has no use for the hints.
    pub unsafe fn persistent_out(
        info: Arg<A::Handle>,
        request: Arg<*mut A::Handle>,
    ) -> Result<PersistentOut<A>> {
        Self::hints(info)?;
        // SAFETY: see the module's comment.
        unsafe { Self::request_out(request) }.map(PersistentOut)
    }

    /// Its handle is checked as it is used, which costs nothing more.
    #[inline(always)]
    pub unsafe fn request<'a>(request: Arg<*mut A::Handle>) -> Result<&'a Variable<A>> {
        // SAFETY: see the module's comment. A `Cell` is laid out as its contents are.
        Ok(unsafe { request.non_null()?.cast().as_ref() })
    }

    pub fn request_in(request: Arg<A::Handle>) -> Result<Variable<A>> {
        Ok(Variable::<A>::new(request.value))
    }

    /// All its handles are checked now, so that a bad one leaves the others as they were.
    #[inline(always)]
    pub unsafe fn requests<'a>(
        count: Arg<c_int>,
        array: Arg<*mut A::Handle>,
    ) -> Result<&'a [Variable<A>]> {
        process::get()?;
        let variables = match count.count()? {
            0 => &[],
            // SAFETY: see the module's comment. A `Cell` is laid out as its contents are.
            len => unsafe { std::slice::from_raw_parts(array.non_null()?.as_ptr().cast(), len) },
        };
        requests::check_all::<A>(variables).map(|()| variables)
    }

    /// The body must not change them.
    pub unsafe fn requests_in<'a>(
        count: Arg<c_int>,
        array: Arg<*const A::Handle>,
    ) -> Result<&'a [Variable<A>]> {
        // SAFETY: see the module's comment.
        unsafe { Self::requests(count, array.map(<*const _>::cast_mut)) }
    }
}
