//! Fortran's `MPI_IN_PLACE` and its kin, which are variables that are known by their addresses.
//!
//! The variables may lie in the program's own executable. So each Fortran library reports their addresses as it
//! loads.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Characters, abi};

/// The addresses of one constant: in `mpif.h` and in `mpi_f08`.
struct Sentinel([AtomicUsize; 2]);

macro_rules! sentinels {
    ($($NAME:ident)*) => {
        $(static $NAME: Sentinel = Sentinel([const { AtomicUsize::new(usize::MAX) }; 2]);)*
        static ALL: &[(&str, &Sentinel)] = &[$((stringify!($NAME), &$NAME)),*];
    };
}

sentinels!(
    BOTTOM IN_PLACE BUFFER_AUTOMATIC STATUS_IGNORE STATUSES_IGNORE UNWEIGHTED WEIGHTS_EMPTY ERRCODES_IGNORE
    ARGV_NULL ARGVS_NULL CONVERSION_FN_NULL OTHER_CONVERSION_FN_NULL
);

impl Sentinel {
    #[inline(always)]
    fn is(&self, address: *mut c_void) -> bool {
        self.0.iter().any(|it| it.load(Relaxed) == address.addr())
    }

    /// C's `constant`, if `address` is that of this sentinel.
    #[inline(always)]
    fn to_c(&self, address: *mut c_void, constant: usize) -> Option<*mut c_void> {
        self.is(address).then(|| std::ptr::without_provenance_mut(constant))
    }
}

/// Records the two addresses of the constant `name`. A library of the ABI in `column` calls this as it loads.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_f_sentinel(
    column: usize,
    name: *const c_char,
    first: usize,
    second: usize,
) {
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let found = ALL.iter().find(|(it, _)| name.eq_ignore_ascii_case(it.as_bytes()));
    let (_, Sentinel(addresses)) = found.expect("the table names only these");
    if column == abi().column {
        addresses[0].store(first, Relaxed);
        addresses[1].store(second, Relaxed);
    }
}

#[inline(always)]
pub fn buffer(address: *mut c_void) -> *mut c_void {
    IN_PLACE
        .to_c(address, abi().IN_PLACE)
        .or_else(|| BOTTOM.to_c(address, abi().BOTTOM))
        .unwrap_or(address)
}

/// As [`buffer`], for the memory of a window or of buffered sends.
pub fn memory(address: *mut c_void) -> *mut c_void {
    BUFFER_AUTOMATIC.to_c(address, abi().BUFFER_AUTOMATIC).unwrap_or_else(|| buffer(address))
}

/// Accepts `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE` alike. Programs mix them up, since in C they are equal.
#[inline(always)]
pub fn status(address: *mut c_void) -> *mut c_void {
    let ignored = abi().STATUS_IGNORE;
    STATUS_IGNORE
        .to_c(address, ignored)
        .or_else(|| STATUSES_IGNORE.to_c(address, ignored))
        .unwrap_or(address)
}

pub fn weights(address: *mut c_void) -> *mut c_void {
    let unweighted = UNWEIGHTED.to_c(address, abi().UNWEIGHTED);
    unweighted.or_else(|| WEIGHTS_EMPTY.to_c(address, abi().WEIGHTS_EMPTY)).unwrap_or(address)
}

pub fn error_codes(address: *mut c_void) -> *mut c_void {
    ERRCODES_IGNORE.to_c(address, abi().ERRCODES_IGNORE).unwrap_or(address)
}

pub fn conversion(function: *mut c_void) -> *mut c_void {
    let is_null = CONVERSION_FN_NULL.is(function) || OTHER_CONVERSION_FN_NULL.is(function);
    if is_null { std::ptr::null_mut() } else { function }
}

/// A command's arguments, or a null address for `MPI_ARGV_NULL` and `MPI_ARGVS_NULL`.
pub fn words(words: Characters) -> Characters {
    let is_null = ARGV_NULL.is(words.start.cast()) || ARGVS_NULL.is(words.start.cast());
    if is_null { Characters::new(std::ptr::null_mut(), 0) } else { words }
}
