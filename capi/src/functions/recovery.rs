//! Going on after a failure.

use std::ffi::c_int;

use weft_comm::{Agreed, Result};

use super::communicators::store_comm;
use super::groups::store_group;
use crate::arguments::{Arg, Flag, HandleOut, LaterCommOut, Out, RequestOut};
use crate::objects::Communicator;

/// Implements `MPIX_Comm_revoke`.
pub fn comm_revoke(comm: &Communicator) -> Result<()> {
    comm.revoke();
    Ok(())
}

/// Implements `MPIX_Comm_is_revoked`.
pub fn comm_is_revoked(comm: &Communicator, flag: Flag) -> Result<()> {
    flag.set(comm.is_revoked());
    Ok(())
}

/// Implements `MPIX_Comm_get_failed`.
pub fn comm_get_failed(comm: &Communicator, group: HandleOut) -> Result<()> {
    store_group(comm.failed_group(), &group)
}

/// Implements `MPIX_Comm_ack_failed`.
pub fn comm_ack_failed(
    comm: &Communicator,
    count: Arg<c_int>,
    acknowledged: Out<c_int>,
) -> Result<()> {
    let count = usize::try_from(count.get())
        .map_err(|_| count.refuse(weft_comm::Class::Arg, "use 0 or more"))?;
    acknowledged.set(comm.acknowledge_failures(count) as c_int);
    Ok(())
}

/// Implements `MPIX_Comm_failure_ack`.
pub fn comm_failure_ack(comm: &Communicator) -> Result<()> {
    comm.acknowledge_failures(usize::MAX);
    Ok(())
}

/// Implements `MPIX_Comm_failure_get_acked`.
pub fn comm_failure_get_acked(comm: &Communicator, group: HandleOut) -> Result<()> {
    store_group(comm.acknowledged_group(), &group)
}

/// The flag is stored even if the call fails for a member that has failed.
fn store_flag(Agreed { flags, failure }: Agreed, flag: &Out<c_int>) -> Result<()> {
    flag.set(flags.cast_signed());
    failure.map_or(Ok(()), Err)
}

/// Implements `MPIX_Comm_agree`.
pub fn comm_agree(comm: &Communicator, (own, flag): (Arg<c_int>, Out<c_int>)) -> Result<()> {
    store_flag(comm.runtime().block_on(comm.agree(own.get().cast_unsigned()))?, &flag)
}

/// Implements `MPIX_Comm_iagree`.
pub fn comm_iagree(
    comm: &Communicator,
    (own, flag): (Arg<c_int>, Out<c_int>),
    request: RequestOut,
) -> Result<()> {
    let agreeing = comm.agree(own.get().cast_unsigned());
    let task = async move { agreeing.await.and_then(|agreed| store_flag(agreed, &flag)).into() };
    request.set(comm.worker().spawn(task), comm.error_target())
}

/// Implements `MPIX_Comm_shrink`.
pub fn comm_shrink(comm: &Communicator, new: HandleOut) -> Result<()> {
    store_comm(comm, Some(comm.runtime().block_on(comm.shrink())?), &new)
}

/// Implements `MPIX_Comm_ishrink`.
pub fn comm_ishrink(comm: &Communicator, new: LaterCommOut, request: RequestOut) -> Result<()> {
    let (shrinking, (handler, _)) = (comm.shrink(), comm.errhandler());
    let store = move |made| Communicator::insert(made, handler).map(|it| new.set(it.handle));
    let task = async move { shrinking.await.and_then(store).into() };
    request.set(comm.worker().spawn(task), comm.error_target())
}
