//! MPI's C and Fortran functions, compiled once for all ABIs. This layer only translates.
//!
//! A row of `table/functions/` becomes an entry, which passes each argument through its kind's
//! method in `check`, calls a body in `chapters`, and gives any error to a handler. The entry of
//! `MPI_Send` is exported as `weft_MPI_Send`. The libraries that programs link, which `table/libraries/`
//! describes, choose an ABI as they load and jump to the entries. Those are `extern "C"`, so a panic ends the
//! process with its message and never unwinds into the caller.

mod abi;
mod chapters;
mod check;
mod error;
mod extensions;
mod fortran;
mod load;
mod objects;

#[expect(non_snake_case, reason = "these are MPI's names")]
#[allow(unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod entries {
    use std::ffi::{c_char, c_int, c_void};

    use weft_comm::calls::begin_quickly;
    use weft_comm::{Datatype, Group, Mode};
    use weft_io::Coordination::{Collective, Independent};
    use weft_io::Position::{Own, Shared};
    use weft_rma::WindowMemory;

    use crate::abi::{Characters, Handle, StatusRef, StoredHandle, StoredStatus, abi};
    use crate::chapters::collectives::Blocking;
    use crate::chapters::one_sided::Unobserved;
    use crate::chapters::type_constructors::Unit;
    use crate::chapters::{self, requests::Manner};
    use crate::check::{Arg, Check};
    use crate::error::guards::{construction, duplication, operation};
    use crate::error::{Subject, call, unsupported, unsupported_extension};
    use crate::objects::Kind;
    use crate::objects::process::observe;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
