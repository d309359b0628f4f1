//! The procedures that are no row of the table: predefined callbacks, and what the other MPIs' modules define.
//! `table/libraries/` names them.

use std::ffi::{c_int, c_void};

use super::descriptor;
use super::generated::{weft_f_MPI_Pcontrol, weft_f_MPI_Precv_init, weft_f_MPI_Psend_init};
use super::numbers::report;
use crate::abi::{SUCCESS, abi};
use crate::handles::{HandleKind, numbering};

type Unused = *const c_void;
type Integer = *mut c_int;

macro_rules! copy_callbacks {
    ($($name:ident: $Value:ty = $is_wanted:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _object: Unused,
            _key: Unused,
            _extra_state: Unused,
            value: *const $Value,
            copy: *mut $Value,
            flag: Integer,
            ierror: Integer,
        ) {
            unsafe {
                copy.copy_from(value, $is_wanted);
                *flag = $is_wanted;
                report(SUCCESS, ierror);
            }
        }
    )*};
}

copy_callbacks! {
    weft_f_copy_attribute: isize = 1;
    weft_f_copy_old_attribute: c_int = 1;
    weft_f_copy_no_attribute: u8 = 0;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_delete_no_attribute(
    _: Unused,
    _: Unused,
    _: Unused,
    _: Unused,
    ierror: Integer,
) {
    unsafe { report(SUCCESS, ierror) };
}

/// `MPI_CONVERSION_FN_NULL` is known by its address, and a call to it is a mistake.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_convert_nothing(
    _: Unused,
    _: Unused,
    _: Unused,
    _: Unused,
    _: Unused,
    _: Unused,
    ierror: Integer,
) {
    unsafe { report(abi().ERR_CONVERSION, ierror) };
}

/// `MPI_F_sync_reg` works by being a call that the compiler cannot see into.
#[unsafe(no_mangle)]
extern "C" fn weft_f_do_nothing() {}

/// MPICH's `mpi_f08` adds an `ierror`.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_pcontrol_with_ierror(level: Integer, ierror: Integer) {
    unsafe { report(weft_f_MPI_Pcontrol(level), ierror) };
}

/// Open MPI 5's `mpi_f08` leaves out the `info` of `MPI_Psend_init` and `MPI_Precv_init`.
macro_rules! without_info {
    ($($name:ident: $entry:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            buf: *mut c_void,
            partitions: Integer,
            count: *mut i64,
            datatype: Integer,
            peer: Integer,
            tag: Integer,
            comm: Integer,
            request: Integer,
            ierror: Integer,
        ) {
            let mut info = numbering::to_number(HandleKind::Info, abi().INFO_NULL);
            unsafe { $entry(buf, partitions, count, datatype, peer, tag, comm, &raw mut info, request, ierror) };
        }
    )*};
}

without_info! {
    weft_f_psend_init_without_info: weft_f_MPI_Psend_init;
    weft_f_precv_init_without_info: weft_f_MPI_Precv_init;
}

/// `==` of handles.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_same(left: Integer, right: Integer) -> c_int {
    unsafe { *left == *right }.into()
}

/// `/=` of handles.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_other(left: Integer, right: Integer) -> c_int {
    unsafe { *left != *right }.into()
}

/// gfortran copies a polymorphic handle with this procedure, and a status with the next.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_copy_handle(from: Integer, to: Integer) {
    unsafe { *to = *from };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_copy_status(from: Integer, to: Integer) {
    unsafe { to.copy_from(from, abi().F_STATUS_SIZE as usize) };
}

/// `=` between MPICH's two types of status.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_assign_status(to: Integer, from: Integer) {
    unsafe { weft_f_copy_status(from, to) };
}

/// weft's own `MPI_Sizeof`.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_size_of(variable: *mut c_void, size: Integer, ierror: Integer) {
    unsafe {
        *size = descriptor::element_bytes(variable) as c_int;
        report(SUCCESS, ierror);
    }
}

/// The other MPIs' `MPI_Sizeof`, for each size that a type has.
macro_rules! sizes {
    ($($name:ident = $bytes:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_variable: Unused, size: Integer, ierror: Integer) {
            unsafe {
                *size = $bytes;
                report(SUCCESS, ierror);
            }
        }
    )*};
}

sizes! {
    weft_f_size_is_1 = 1;
    weft_f_size_is_2 = 2;
    weft_f_size_is_4 = 4;
    weft_f_size_is_8 = 8;
    weft_f_size_is_16 = 16;
    weft_f_size_is_32 = 32;
}
