//! Partitioned sends and receives.

use std::ffi::c_int;

use weft_comm::{Class, Data, Partitions, Rank, Result, Tag};

use super::requests::for_handle;
use crate::abi::abi;
use crate::arguments::{Arg, Array, Flag, PersistentOut};
use crate::error::Failure;
use crate::objects::{Communicator, requests};
use crate::process;

/// Implements `MPI_Psend_init`.
pub fn psend_init(
    data: (Data, usize),
    to: Rank,
    tag: Tag,
    comm: &Communicator,
    request: PersistentOut,
) -> Result<()> {
    request.0.set_persistent(comm.psend_init(data, to, tag)?, comm.error_target())
}

/// Implements `MPI_Precv_init`.
pub fn precv_init(
    data: (Data, usize),
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    request: PersistentOut,
) -> Result<()> {
    request.0.set_persistent(comm.precv_init(data, from, tag)?, comm.error_target())
}

/// Implements `MPI_Pready`.
pub fn pready(index: Arg<c_int>, request: usize) -> Result<(), Failure> {
    with_partitions(request, |partitions| partitions.send(&[index.non_negative(Class::Arg)?]))
}

/// Implements `MPI_Pready_range`.
pub fn pready_range(low: Arg<c_int>, high: Arg<c_int>, request: usize) -> Result<(), Failure> {
    with_partitions(request, |partitions| {
        let (first, last) =
            (low.non_negative(Class::Arg)?, partitions.check(high.non_negative(Class::Arg)?)?);
        if first > last {
            return Err(low.refuse(Class::Arg, &format!("use at most partition_high, {last}")));
        }
        partitions.send(&Vec::from_iter(first..=last))
    })
}

/// Implements `MPI_Pready_list`.
pub fn pready_list(
    length: Arg<c_int>,
    indices: Array<c_int>,
    request: usize,
) -> Result<(), Failure> {
    with_partitions(request, |partitions| {
        partitions.send(
            &indices.each(length.non_negative(Class::Arg)?, |it| it.non_negative(Class::Arg))?,
        )
    })
}

/// Implements `MPI_Parrived`.
pub fn parrived(request: usize, index: Arg<c_int>, flag: Flag) -> Result<(), Failure> {
    if request == abi().REQUEST_NULL {
        flag.set(true);
        return Ok(());
    }
    with_partitions(request, |partitions| {
        partitions.has_arrived(index.non_negative(Class::Arg)?).map(|it| flag.set(it))
    })
}

fn with_partitions(
    request: usize,
    work: impl FnOnce(Partitions) -> Result<()>,
) -> Result<(), Failure> {
    process::get()?;
    for_handle(request, |handle| work(requests::partitions(handle)?))
}
