//! The entry of each Fortran procedure, generated from `table/functions/`.

#![allow(unused_mut, clippy::all, reason = "generated")]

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
