//! Sends, receives and probes.

#![expect(clippy::too_many_arguments, reason = "a body has its C function's parameters")]

use weft_comm::{Data, Mode, Rank, Result, Tag, TypeHash};

use crate::arguments::{Flag, MessageIn, MessageOut, RequestOut, StatusOut};
use crate::error::Failure;
use crate::objects::Communicator;
use crate::process;

/// Implements `MPI_Send`, `MPI_Send_c`, `MPI_Rsend`, `MPI_Rsend_c`, `MPI_Ssend`, `MPI_Ssend_c`, `MPI_Bsend` and
/// `MPI_Bsend_c`.
#[inline(always)]
pub fn send(data: Data, to: Rank, tag: Tag, comm: &Communicator, mode: Mode) -> Result<()> {
    comm.send(&data, to, tag, mode)
}

/// Implements `MPI_Isend`, `MPI_Isend_c`, `MPI_Irsend`, `MPI_Irsend_c`, `MPI_Issend`, `MPI_Issend_c`, `MPI_Ibsend`
/// and `MPI_Ibsend_c`.
#[inline(always)]
pub fn isend(
    data: Data,
    to: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
    mode: Mode,
) -> Result<()> {
    if comm.is_checked() {
        return isend_checked(data, to, tag, comm, request, mode);
    }
    request.set(comm.isend(&data, to, tag, mode)?, comm.error_target())
}

#[cold]
#[inline(never)]
fn isend_checked(
    data: Data,
    to: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
    mode: Mode,
) -> Result<()> {
    request.set_checked(comm.isend_checked(&data, to, tag, mode)?, comm.error_target())
}

/// Implements `MPI_Send_init`, `MPI_Send_init_c`, `MPI_Rsend_init`, `MPI_Rsend_init_c`, `MPI_Ssend_init`,
/// `MPI_Ssend_init_c`, `MPI_Bsend_init` and `MPI_Bsend_init_c`.
pub fn send_init(
    data: Data,
    to: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
    mode: Mode,
) -> Result<()> {
    request.set_persistent(comm.send_init(data, to, tag, mode)?, comm.error_target())
}

/// Implements `MPI_Recv` and `MPI_Recv_c`.
#[inline(always)]
pub fn recv(
    data: Data,
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    status: StatusOut,
) -> Result<()> {
    status.finish(comm.recv(&data, from, tag))
}

/// Implements `MPI_Irecv` and `MPI_Irecv_c`.
#[inline(always)]
pub fn irecv(
    data: Data,
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
) -> Result<()> {
    if !comm.is_quick_irecv(&data) {
        return irecv_slowly(data, from, tag, comm, request);
    }
    request.set(comm.irecv(&data, from, tag)?, comm.error_target())
}

#[cold]
#[inline(never)]
fn irecv_slowly(
    data: Data,
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
) -> Result<()> {
    request.set_checked(comm.irecv_checked(&data, from, tag)?, comm.error_target())
}

/// Implements `MPI_Recv_init` and `MPI_Recv_init_c`.
pub fn recv_init(
    data: Data,
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    request: RequestOut,
) -> Result<()> {
    request.set_persistent(comm.recv_init(data, from, tag)?, comm.error_target())
}

/// Implements `MPI_Sendrecv` and `MPI_Sendrecv_c`.
pub fn sendrecv(
    outgoing: Data,
    to: Rank,
    send_tag: Tag,
    incoming: Data,
    from: Rank,
    receive_tag: Tag,
    comm: &Communicator,
    status: StatusOut,
) -> Result<()> {
    status.finish(comm.sendrecv(&outgoing, (to, send_tag), &incoming, (from, receive_tag)))
}

/// Implements `MPI_Isendrecv` and `MPI_Isendrecv_c`.
pub fn isendrecv(
    outgoing: Data,
    to: Rank,
    send_tag: Tag,
    incoming: Data,
    from: Rank,
    receive_tag: Tag,
    comm: &Communicator,
    request: RequestOut,
) -> Result<()> {
    let started = comm.isendrecv(&outgoing, (to, send_tag), &incoming, (from, receive_tag))?;
    request.set(started, comm.error_target())
}

/// Implements `MPI_Sendrecv_replace` and `MPI_Sendrecv_replace_c`.
pub fn sendrecv_replace(
    data: Data,
    to: Rank,
    send_tag: Tag,
    from: Rank,
    receive_tag: Tag,
    comm: &Communicator,
    status: StatusOut,
) -> Result<()> {
    status.finish(comm.sendrecv_replace(&data, (to, send_tag), (from, receive_tag)))
}

/// Implements `MPI_Isendrecv_replace` and `MPI_Isendrecv_replace_c`.
pub fn isendrecv_replace(
    data: Data,
    to: Rank,
    send_tag: Tag,
    from: Rank,
    receive_tag: Tag,
    comm: &Communicator,
    request: RequestOut,
) -> Result<()> {
    request.set(
        comm.isendrecv_replace(&data, (to, send_tag), (from, receive_tag))?,
        comm.error_target(),
    )
}

/// Implements `MPI_Probe`.
pub fn probe(from: Rank, tag: Tag, comm: &Communicator, status: StatusOut) -> Result<()> {
    comm.probe(from, tag).map(|found| status.set(found))
}

/// Implements `MPI_Iprobe`.
pub fn iprobe(
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    flag: Flag,
    status: StatusOut,
) -> Result<()> {
    let found = comm.iprobe(from, tag)?;
    flag.set(found.inspect(|&found| status.set(found)).is_some());
    Ok(())
}

/// Implements `MPI_Mprobe`.
pub fn mprobe(
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    message: MessageOut,
    status: StatusOut,
) -> Result<()> {
    let found = comm.mprobe(from, tag, TypeHash::UNTYPED)?;
    status.set(found.status());
    message.set(Some(found), comm)
}

/// Implements `MPI_Improbe`.
pub fn improbe(
    from: Rank,
    tag: Tag,
    comm: &Communicator,
    flag: Flag,
    message: MessageOut,
    status: StatusOut,
) -> Result<()> {
    let found = comm.improbe(from, tag, TypeHash::UNTYPED)?;
    let found = found.inspect(|found| status.set(found.status()));
    flag.set(found.is_some());
    message.set(found, comm)
}

/// Implements `MPI_Mrecv` and `MPI_Mrecv_c`.
pub fn mrecv(data: Data, message: MessageIn, status: StatusOut) -> Result<(), Failure> {
    let (runtime, taken) = (process::runtime()?, message.take()?);
    let completion = runtime.mrecv(taken.message, &data);
    status.finish(completion).map_err(|error| Failure::of(taken.error_target, error))
}

/// Implements `MPI_Imrecv` and `MPI_Imrecv_c`.
pub fn imrecv(data: Data, message: MessageIn, request: RequestOut) -> Result<()> {
    let (runtime, taken) = (process::runtime()?, message.take()?);
    request.set(runtime.imrecv(taken.message, &data), taken.error_target)
}
