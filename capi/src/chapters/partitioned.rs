//! Partitioned sends and receives.

use std::ffi::c_int;

use weft_comm::{Class, Data, Partitions, Rank, Result, Tag};

use super::requests::for_handle;
use crate::abi::{Abi, Handle};
use crate::check::{Arg, Array, Flag, PersistentOut};
use crate::error::Failure;
use crate::objects::requests::{self, Variable};
use crate::objects::{Communicator, process};

pub fn psend_init<A: Abi>(
    data: (Data, usize),
    to: Rank,
    tag: Tag,
    comm: &Communicator,
    request: PersistentOut<A>,
) -> Result<()> {
    request.0.set_partitioned(comm.psend_init(data, to, tag)?, comm.subject())
}

pub fn precv_init<A: Abi>(
    data: (Data, usize),
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    request: PersistentOut<A>,
) -> Result<()> {
    request.0.set_partitioned(comm.precv_init(data, from, tag)?, comm.subject())
}

pub fn pready<A: Abi>(index: Arg<c_int>, request: Variable<A>) -> Result<(), Failure> {
    with_partitions::<A>(&request, |partitions| partitions.send(&[index.natural(Class::Arg)?]))
}

pub fn pready_range<A: Abi>(
    low: Arg<c_int>,
    high: Arg<c_int>,
    request: Variable<A>,
) -> Result<(), Failure> {
    with_partitions::<A>(&request, |partitions| {
        let (first, last) =
            (low.natural(Class::Arg)?, partitions.check(high.natural(Class::Arg)?)?);
        if first > last {
            return Err(low.refuse(Class::Arg, &format!("use at most partition_high, {last}")));
        }
        partitions.send(&Vec::from_iter(first..=last))
    })
}

pub fn pready_list<A: Abi>(
    length: Arg<c_int>,
    indices: Array<c_int>,
    request: Variable<A>,
) -> Result<(), Failure> {
    with_partitions::<A>(&request, |partitions| {
        partitions.send(&indices.each(length.natural(Class::Arg)?, |it| it.natural(Class::Arg))?)
    })
}

pub fn parrived<A: Abi>(
    request: Variable<A>,
    index: Arg<c_int>,
    flag: Flag,
) -> Result<(), Failure> {
    if request.get().word() == A::REQUEST_NULL {
        flag.set(true);
        return Ok(());
    }
    with_partitions::<A>(&request, |partitions| {
        partitions.has_arrived(index.natural(Class::Arg)?).map(|it| flag.set(it))
    })
}

fn with_partitions<A: Abi>(
    request: &Variable<A>,
    work: impl FnOnce(Partitions) -> Result<()>,
) -> Result<(), Failure> {
    process::get()?;
    for_handle::<A>(request, |handle| work(requests::partitions::<A>(handle)?))
}
