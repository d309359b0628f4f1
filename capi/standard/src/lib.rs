//! `libmpi_abi.so.1`: the C functions in the standard ABI of MPI 5.

weft_capi::export!(weft_capi::Standard);
