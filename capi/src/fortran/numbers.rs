//! Error codes, indices, and the addresses that MPI-1 kept in a default integer.

use std::ffi::c_int;

use crate::abi::abi;

/// Stores a call's code, unless the program has left `ierror` out.
#[inline(always)]
pub unsafe fn report(code: c_int, ierror: *mut c_int) -> c_int {
    if !ierror.is_null() {
        unsafe { *ierror = code };
    }
    code
}

/// Turns C's indices into Fortran's, which count from 1. An index, or `count`, may be `MPI_UNDEFINED`.
#[inline(always)]
pub unsafe fn count_from_one(indices: *mut c_int, count: c_int) {
    for at in 0..count.max(0) as usize {
        let index = unsafe { &mut *indices.add(at) };
        *index += c_int::from(*index != abi().UNDEFINED);
    }
}

/// Integers that C's entry takes as `MPI_Aint`.
pub struct Widened(*mut c_int, Vec<isize>);

impl Widened {
    pub unsafe fn array(first: *mut c_int, count: c_int) -> Self {
        Self(
            first,
            (0..count.max(0) as usize).map(|at| unsafe { *first.add(at) } as isize).collect(),
        )
    }

    pub fn result(variable: *mut c_int) -> Self {
        Self(variable, vec![0])
    }

    pub fn as_ptr(&mut self) -> *mut isize {
        self.1.as_mut_ptr()
    }

    /// Stores the result. An address keeps its low bits, so the difference of two nearby addresses is right.
    pub unsafe fn write_back(self) {
        unsafe { *self.0 = self.1[0] as c_int };
    }
}
