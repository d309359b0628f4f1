//! Groups and communicators.

use std::ffi::c_int;

use weft_comm::Result;

use crate::check::Out;
use crate::objects::Communicator;

pub fn comm_rank(comm: &Communicator, rank: Out<c_int>) -> Result<()> {
    rank.set(comm.rank().cast_signed());
    Ok(())
}

pub fn comm_size(comm: &Communicator, size: Out<c_int>) -> Result<()> {
    size.set(comm.size().cast_signed());
    Ok(())
}
