//! `libmpi.so.12`: the C functions in the ABI of MPICH, which Intel MPI shares.

use weft_capi::{Constants, Mpich};

weft_capi::export!(Mpich);

// In this ABI, programs read these constants from the library.
#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: usize = Mpich::UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: usize = Mpich::WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = Mpich::T_PVAR_ALL_HANDLES;
