//! Variables and arrays that hold handles, which in Fortran are integers.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use crate::abi::{StoredHandle, abi, is_narrow};
use crate::handles::HandleKind;
use crate::handles::numbering::{to_handle, to_number};

/// The value of an output handle until C's entry sets it. No handle has this value.
const UNSET: usize = usize::MAX;

/// How many requests of an array are converted without an allocation.
const ON_STACK: usize = 64;

/// Whether C's handles of this kind are Fortran's integers, and so need no copy.
#[inline(always)]
fn is_shared(kind: HandleKind) -> bool {
    kind != HandleKind::File && is_narrow()
}

/// A Fortran variable that holds a handle, and C's copy of it.
pub struct FortranHandle {
    kind: HandleKind,
    variable: *mut c_int,
    before: usize,
    copy: usize,
}

impl FortranHandle {
    #[inline(always)]
    pub unsafe fn new(kind: HandleKind, variable: *mut c_int, is_read: bool) -> Self {
        let before = if is_read { to_handle(kind, unsafe { *variable }) } else { UNSET };
        Self { kind, variable, before, copy: before }
    }

    #[inline(always)]
    pub fn as_ptr<T>(&mut self) -> *mut T {
        if is_shared(self.kind) { self.variable.cast() } else { (&raw mut self.copy).cast() }
    }

    #[inline(always)]
    pub unsafe fn write_back(self) {
        if self.copy != self.before {
            unsafe { store(self.kind, self.copy, self.variable) };
        }
    }
}

#[inline(never)]
unsafe fn store(kind: HandleKind, handle: usize, variable: *mut c_int) {
    unsafe { *variable = to_number(kind, handle) };
}

/// A Fortran array of requests, and C's copy of it. A call can only change a request to null, so this is quicker
/// than [`FortranHandleArray`].
pub struct FortranRequestArray {
    array: *mut c_int,
    /// The length of the copy, which is 0 if the array needs none.
    len: usize,
    copy: *mut usize,
    null: c_int,
    _many: Option<Vec<usize>>,
}

/// Where a [`FortranRequestArray`] keeps a short copy.
pub type StackCopy = MaybeUninit<[usize; ON_STACK]>;

impl FortranRequestArray {
    /// The caller keeps `room` alive for as long as the result.
    #[inline(always)]
    pub unsafe fn new(array: *mut c_int, len: usize, room: *mut StackCopy) -> Self {
        let len = if is_shared(HandleKind::Request) { 0 } else { len };
        let mut many = (len > ON_STACK).then(|| Vec::<usize>::with_capacity(len));
        let copy = many.as_mut().map_or(room.cast(), Vec::as_mut_ptr);
        let (handle, null) =
            (abi().REQUEST_NULL, to_number(HandleKind::Request, abi().REQUEST_NULL));
        for at in 0..len {
            // A volatile read keeps the loop from being unrolled, which costs more than it saves on a few requests.
            let number = unsafe { array.add(at).read_volatile() };
            unsafe {
                copy.add(at).write(if number == null {
                    handle
                } else {
                    number.cast_unsigned() as usize
                })
            };
        }
        Self { array, len, copy, null, _many: many }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut StoredHandle {
        if self.len == 0 { self.array.cast() } else { self.copy.cast() }
    }

    #[inline(always)]
    pub unsafe fn write_back(self) {
        let handle = abi().REQUEST_NULL;
        for at in 0..self.len {
            if unsafe { self.copy.add(at).read_volatile() } == handle {
                unsafe { *self.array.add(at) = self.null };
            }
        }
    }
}

/// A Fortran array of any other handles, and C's copy of it.
pub struct FortranHandleArray {
    kind: HandleKind,
    array: *mut c_int,
    copy: Vec<usize>,
}

impl FortranHandleArray {
    pub unsafe fn new(kind: HandleKind, array: *mut c_int, len: usize, is_read: bool) -> Self {
        let handle = |at| if is_read { to_handle(kind, unsafe { *array.add(at) }) } else { UNSET };
        Self { kind, array, copy: (0..if is_shared(kind) { 0 } else { len }).map(handle).collect() }
    }

    pub fn as_ptr(&mut self) -> *mut StoredHandle {
        if self.copy.is_empty() { self.array.cast() } else { self.copy.as_mut_ptr().cast() }
    }

    /// Stores the results that C's entry has set.
    pub unsafe fn write_back(self) {
        for (at, &handle) in self.copy.iter().enumerate().filter(|(_, it)| **it != UNSET) {
            unsafe { store(self.kind, handle, self.array.add(at)) };
        }
    }
}
