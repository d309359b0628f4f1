//! Handles as the integers that Fortran and `MPI_Comm_c2f` use.
//!
//! A handle is its own number, unless it is the address of a predefined object, as in Open MPI's ABI. Predefined
//! objects have small numbers.

use std::ffi::c_int;

use super::HandleKind;
use crate::abi::{SetAtLoad, abi};

/// More than any predefined object's number.
const SMALL: usize = 80;

static OBJECTS: SetAtLoad<Objects> = SetAtLoad::new(Objects::NONE);

struct Objects {
    /// The numbers below this belong to predefined objects. It is 0 in an ABI where no handle is an address.
    count: usize,
    /// The handles, by kind and number. An unused number has the null pointer, which names nothing.
    handles: [[usize; SMALL]; 16],
}

impl Objects {
    const NONE: Self = Self { count: 0, handles: [[0; SMALL]; 16] };
}

/// Fills the table for the process's ABI.
///
/// # Safety
/// As for [`SetAtLoad::set`].
pub unsafe fn index() {
    let mut objects = Objects::NONE;
    for (c_type, number, handle) in abi().numbered_handles() {
        let kind = HandleKind::of_c_type(c_type).expect("only handles are objects");
        (objects.count, objects.handles[kind as usize][number as usize]) = (SMALL, handle);
    }
    if objects.count > 0 {
        // SAFETY: the caller makes the same promise.
        unsafe { OBJECTS.set(objects) }
    }
}

#[inline(always)]
pub fn to_handle(kind: HandleKind, number: c_int) -> usize {
    let (objects, number) = (OBJECTS.get(), number.cast_unsigned() as usize);
    if number < objects.count { objects.handles[kind as usize][number % SMALL] } else { number }
}

/// The number of `handle`. An invalid handle gives an invalid number.
#[inline(always)]
pub fn to_number(kind: HandleKind, handle: usize) -> c_int {
    let objects = OBJECTS.get();
    if objects.count == 0 || kind.is_user_handle(handle) {
        return handle as c_int;
    }
    let found = objects.handles[kind as usize].iter().position(|&it| it == handle && it != 0);
    found.map_or(-1, |number| number as c_int)
}
