//! MPI's Fortran procedures. Each converts its arguments and calls C's entry, so it has the same checks, reports
//! and profile.
//!
//! `weft_f_MPI_Send` takes a buffer's address, as `mpif.h` passes it, and `weft_f08_MPI_Send` takes its descriptor.
//!
//! # Safety
//! As in [`arguments`](crate::arguments), the unsafe functions trust that each argument is what the standard says.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the comment above")]

mod descriptor;
mod handles;
mod lengths;
mod numbers;
mod procedures;
mod sections;
mod sentinels;
mod texts;

#[allow(unused_mut, clippy::all, reason = "generated")]
mod generated {
    use std::ffi::{c_int, c_void};

    use super::handles::{FortranHandle, FortranHandleArray, FortranRequestArray, StackCopy};
    use super::numbers::{Widened, count_from_one, report};
    use super::sections::Sections;
    use super::texts::{FortranTextIn, FortranTextLength, FortranTextOut};
    use super::{descriptor, lengths, sentinels};
    use crate::abi::{Characters, Handle, StoredStatus, abi};
    use crate::entries;
    use crate::handles::HandleKind;
    use crate::handles::numbering::to_handle;

    include!(concat!(env!("OUT_DIR"), "/fortran.rs"));
}
