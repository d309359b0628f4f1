//! The entry and the export of each C function, generated from `table/functions/`. The imports here are the names
//! that the table's rows may use as arguments.

#![expect(non_snake_case, reason = "these are MPI's names")]
#![allow(unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]

use std::ffi::{c_char, c_int, c_void};

use weft_comm::calls::begin_quickly;
use weft_comm::{Datatype, Group, Mode};
use weft_io::Coordination::{Collective, Independent};
use weft_io::Position::{Own, Shared};
use weft_rma::WindowMemory;

use crate::abi::{Characters, Handle, StatusRef, StoredHandle, StoredStatus, abi};
use crate::arguments::{Arg, Check};
use crate::call::collective::{construction, duplication, operation};
use crate::call::{call, unsupported_extension};
use crate::error::ErrorTarget;
use crate::functions::collectives::Blocking;
use crate::functions::one_sided::NoRequest;
use crate::functions::tools::Member;
use crate::functions::type_constructors::Unit;
use crate::functions::{
    self,
    requests::CompletionCall::{GetStatus, Test, Wait},
};
use crate::handles::HandleKind;
use crate::process::observe;
use crate::tools::call_tool;

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
