//! MPI's C and Fortran functions, compiled once for all ABIs. This layer only translates.
//!
//! A row of `table/functions/` becomes an entry, which passes each argument through its kind's
//! method in `arguments`, calls a body in `functions`, and gives any error to a handler. The entry of
//! `MPI_Send` is exported as `weft_MPI_Send`. The libraries that programs link, which `table/libraries/`
//! describes, choose an ABI as they load and jump to the entries. Those are `extern "C"`, so a panic ends the
//! process with its message and never unwinds into the caller.

mod abi;
mod arguments;
mod call;
mod error;
mod extensions;
mod fortran;
mod functions;
mod handles;
mod load;
mod objects;
mod process;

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
    use crate::arguments::{Arg, Check};
    use crate::call::collective::{construction, duplication, operation};
    use crate::call::{call, unsupported, unsupported_extension};
    use crate::error::ErrorTarget;
    use crate::functions::collectives::Blocking;
    use crate::functions::one_sided::NoRequest;
    use crate::functions::type_constructors::Unit;
    use crate::functions::{
        self,
        requests::CompletionCall::{GetStatus, Test, Wait},
    };
    use crate::handles::HandleKind;
    use crate::process::observe;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
