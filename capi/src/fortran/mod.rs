//! MPI's Fortran procedures. Each converts its arguments and calls C's entry, so it has the same checks, reports and
//! profile as C's.
//!
//! `weft_f_MPI_Send` takes a buffer's address, as `mpif.h` passes it, and `weft_f08_MPI_Send` takes its descriptor.
//!
//! # Safety
//! As in [`arguments`](crate::arguments), the unsafe functions trust that each argument is what the standard says.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the comment above")]

mod descriptor;
mod generated;
mod handles;
mod lengths;
mod numbers;
mod procedures;
mod sections;
mod sentinels;
mod texts;
