//! Where results go. Each is checked before the call has any effect.

use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use weft_comm::Result;

use super::{Arg, Check};
use crate::abi::{Abi, Handle};

/// A variable of the program's, which need hold no value yet.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    #[inline(always)]
    unsafe fn new(address: Arg<*mut T>) -> Result<Self> {
        address.non_null().map(Self)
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

pub struct HandleOut<A: Abi>(Out<A::Handle>);

impl<A: Abi> HandleOut<A> {
    #[inline(always)]
    pub fn set(&self, handle: usize) {
        self.0.set(A::Handle::from_word(handle));
    }
}

/// `int` or `MPI_Count`.
pub trait Width: TryFrom<usize> + From<c_int> {}
impl Width for c_int {}
impl Width for i64 {}

/// A count or an index.
pub struct CountOut<A, N = c_int>(Out<N>, PhantomData<A>);

impl<A: Abi, N: Width> CountOut<A, N> {
    /// Stores `MPI_UNDEFINED` if there is no value or it does not fit.
    #[inline(always)]
    pub fn set(&self, value: impl Into<Option<usize>>) {
        let value = value.into().and_then(|value| N::try_from(value).ok());
        self.0.set(value.unwrap_or(A::UNDEFINED.into()));
    }
}

/// Which of an array of requests have completed, and how many.
pub struct Indices<A> {
    pub count: CountOut<A>,
    array: Arg<*mut c_int>,
}

impl<A> Indices<A> {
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

/// A string of a fixed capacity, and its length.
pub struct TextOut {
    text: NonNull<c_char>,
    capacity: usize,
    length: Out<c_int>,
}

impl TextOut {
    unsafe fn new(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
        capacity: c_int,
    ) -> Result<Self> {
        // SAFETY: see the module's comment.
        let (text, length) = (text.non_null()?, unsafe { Out::new(length) }?);
        Ok(Self { text, capacity: capacity as usize, length })
    }

    /// Stores as much of `text` as fits.
    pub fn set(&self, text: &str) {
        let length = text.floor_char_boundary(self.capacity - 1);
        // SAFETY: the caller of `new` vouched for the capacity.
        unsafe {
            self.text.as_ptr().copy_from_nonoverlapping(text.as_ptr().cast(), length);
            self.text.add(length).write(0);
        }
        self.length.set(length as c_int);
    }
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl<A: Abi> Check<A> {
    #[inline(always)]
    pub unsafe fn int_out(value: Arg<*mut c_int>) -> Result<Out<c_int>> {
        unsafe { Out::new(value) }
    }

    #[inline(always)]
    pub unsafe fn flag(flag: Arg<*mut c_int>) -> Result<Flag> {
        unsafe { Out::new(flag) }.map(Flag)
    }

    #[inline(always)]
    pub unsafe fn count_out<N>(count: Arg<*mut N>) -> Result<CountOut<A, N>> {
        Ok(CountOut(unsafe { Out::new(count) }?, PhantomData))
    }

    pub unsafe fn large_count_out(count: Arg<*mut i64>) -> Result<CountOut<A, i64>> {
        unsafe { Self::count_out(count) }
    }

    #[inline(always)]
    pub unsafe fn index(index: Arg<*mut c_int>) -> Result<CountOut<A>> {
        unsafe { Self::count_out(index) }
    }

    pub unsafe fn indices(count: Arg<*mut c_int>, array: Arg<*mut c_int>) -> Result<Indices<A>> {
        Ok(Indices { count: unsafe { Self::count_out(count) }?, array })
    }

    /// C declares it `void *`, though it is the address of a pointer.
    pub unsafe fn address_out(address: Arg<*mut c_void>) -> Result<Out<*mut c_void>> {
        unsafe { Out::new(address.map(<*mut _>::cast)) }
    }

    #[inline(always)]
    pub unsafe fn handle_out(handle: Arg<*mut A::Handle>) -> Result<HandleOut<A>> {
        unsafe { Out::new(handle) }.map(HandleOut)
    }

    pub unsafe fn errhandler_out(handle: Arg<*mut A::Handle>) -> Result<HandleOut<A>> {
        unsafe { Self::handle_out(handle) }
    }

    pub unsafe fn error_string(text: Arg<*mut c_char>, length: Arg<*mut c_int>) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, A::MAX_ERROR_STRING) }
    }

    pub unsafe fn library_version(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
    ) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, A::MAX_LIBRARY_VERSION_STRING) }
    }

    pub unsafe fn processor_name(
        text: Arg<*mut c_char>,
        length: Arg<*mut c_int>,
    ) -> Result<TextOut> {
        unsafe { TextOut::new(text, length, A::MAX_PROCESSOR_NAME) }
    }
}
