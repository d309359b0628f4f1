//! How many datatypes the arrays of `MPI_Alltoallw` and its kin have. The length is 0 in a call that C's entry will
//! refuse.

use std::ffi::{c_int, c_void};

use super::sentinels;
use crate::abi::abi;
use crate::handles::{HandleKind, numbering};
use crate::objects::Communicator;

pub fn peers(comm: c_int, buffer: *mut c_void) -> usize {
    let is_in_place = sentinels::buffer(buffer).addr() == abi().IN_PLACE;
    of(comm, |it| Some(if is_in_place { 0 } else { it.peer_count() as usize }))
}

pub fn sources(comm: c_int, _buffer: *mut c_void) -> usize {
    of(comm, |it| Some(it.neighbors().ok()?.sources.len()))
}

pub fn destinations(comm: c_int, _buffer: *mut c_void) -> usize {
    of(comm, |it| Some(it.neighbors().ok()?.destinations.len()))
}

fn of(comm: c_int, length: impl FnOnce(&Communicator) -> Option<usize>) -> usize {
    Communicator::find(numbering::to_handle(HandleKind::Comm, comm))
        .and_then(|it| length(&it))
        .unwrap_or(0)
}
