//! Where results go. Each address is checked before the call has any effect.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use weft_comm::{Info, Result, error};

use super::{Arg, Check};
use crate::abi::{HandlePtr, Number, StoredHandle, abi};
use crate::objects::info;

/// A variable of the program's, which need hold no value yet.
pub struct Out<T>(NonNull<T>);

// SAFETY: a nonblocking call's variable is the library's until the request completes, in whichever thread that is.
unsafe impl<T: Send> Send for Out<T> {}

impl<T> Out<T> {
    #[inline(always)]
    pub(super) unsafe fn new(address: Arg<*mut T>) -> Result<Self> {
        address.non_null().map(Self)
    }

    pub(super) fn address(&self) -> *mut T {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the caller of `new` vouched for the address.
        unsafe { self.0.write(value) }
    }
}

pub struct Flag(Out<c_int>);

impl Flag {
    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.set(value.into());
    }
}

pub struct HandleOut(HandlePtr);

impl HandleOut {
    #[inline(always)]
    pub fn set(&self, handle: usize) {
        self.0.set(handle);
    }

    /// Gives the program a new info object, with the entries of `info` that fit the ABI's limits.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        info::insert(info::within_limits(info)).map(|handle| self.set(handle))
    }
}

/// The variable for a communicator that is made when a request completes.
pub enum LaterCommOut {
    Handle(HandleOut),
    /// Fortran's, in which a new communicator's handle is its own number.
    Number(Out<c_int>),
}

// SAFETY: as for `Out`.
unsafe impl Send for LaterCommOut {}

impl LaterCommOut {
    pub fn set(&self, handle: usize) {
        match self {
            Self::Handle(variable) => variable.set(handle),
            Self::Number(variable) => variable.set(handle as c_int),
        }
    }
}

/// A count or an index.
pub struct CountOut<N = c_int>(Out<N>);

impl<N: Number> CountOut<N> {
    /// Stores `value`, or `MPI_UNDEFINED` if there is none or it does not fit.
    #[inline(always)]
    pub fn set(&self, value: impl Into<Option<usize>>) {
        let value = value.into().and_then(|value| N::try_from(value).ok());
        self.0.set(value.unwrap_or(N::wrapping(abi().UNDEFINED.into())));
    }

    /// Stores a size. Fails if `bytes` is `None` or does not fit.
    pub fn set_size(&self, bytes: Option<usize>) -> Result<()> {
        let remedy = "use the function that ends in _c, or a smaller count";
        let size = bytes.and_then(|bytes| N::try_from(bytes).ok());
        let too_large = || error!(ValueTooLarge, "the size does not fit its variable: {remedy}");
        size.map(|size| self.0.set(size)).ok_or_else(too_large)
    }
}

/// Which of an array of requests have completed, and how many.
pub struct Indices {
    pub count: CountOut,
    array: Arg<*mut c_int>,
}

impl Indices {
    /// Fails if there is no array for `len` requests.
    pub fn check(&self, len: usize) -> Result<()> {
        if len == 0 { Ok(()) } else { self.array.non_null().map(drop) }
    }

    /// # Safety
    /// `at` is less than the number of requests, which passed [`check`](Self::check).
    pub unsafe fn set(&self, at: usize, index: usize) {
        // SAFETY: the array is as long as that of the requests.
        unsafe { self.array.value.add(at).write(index as c_int) }
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    #[inline(always)]
    pub unsafe fn out<T>(value: Arg<*mut T>) -> Result<Out<T>> {
        unsafe { Out::new(value) }
    }

    /// What a variable holds, and the variable.
    pub unsafe fn inout<T: Copy>(variable: Arg<*mut T>) -> Result<(Arg<T>, Out<T>)> {
        let out = unsafe { Out::new(variable) }?;
        Ok((variable.map(|_| unsafe { out.0.read() }), out))
    }

    #[inline(always)]
    pub unsafe fn flag(flag: Arg<*mut c_int>) -> Result<Flag> {
        unsafe { Out::new(flag) }.map(Flag)
    }

    #[inline(always)]
    pub unsafe fn count_out<N>(count: Arg<*mut N>) -> Result<CountOut<N>> {
        Ok(CountOut(unsafe { Out::new(count) }?))
    }

    pub unsafe fn indices(count: Arg<*mut c_int>, array: Arg<*mut c_int>) -> Result<Indices> {
        Ok(Indices { count: unsafe { Self::count_out(count) }?, array })
    }

    /// A variable for an address. C declares the parameter as `void *`, though it is the address of a pointer.
    pub unsafe fn address_out(address: Arg<*mut c_void>) -> Result<Out<*mut c_void>> {
        unsafe { Out::new(address.map(<*mut _>::cast)) }
    }

    #[inline(always)]
    pub unsafe fn handle_out(handle: Arg<*mut StoredHandle>) -> Result<HandleOut> {
        Ok(HandleOut(unsafe { HandlePtr::new(handle.non_null()?) }))
    }

    pub unsafe fn later_comm_out(handle: Arg<*mut StoredHandle>) -> Result<LaterCommOut> {
        unsafe { Self::handle_out(handle) }.map(LaterCommOut::Handle)
    }

    pub unsafe fn later_comm_number(number: Arg<*mut StoredHandle>) -> Result<LaterCommOut> {
        unsafe { Out::new(number.map(<*mut _>::cast)) }.map(LaterCommOut::Number)
    }

    /// As [`handle_out`](Self::handle_out), but the body gets the error. It is for a call that can tell its other
    /// ranks of a mistake only through the communicator that it makes.
    pub unsafe fn late_comm_out(handle: Arg<*mut StoredHandle>) -> Result<Result<HandleOut>> {
        Ok(unsafe { Self::handle_out(handle) })
    }
}
