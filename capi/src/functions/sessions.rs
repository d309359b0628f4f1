//! Sessions, and communicators from groups.

use std::ffi::c_int;
use std::sync::Arc;

use weft_comm::{Class, Comm, Group, Info, ProcessSet, Rank, Result, error};

use super::{communicators, groups};
use crate::abi::abi;
use crate::arguments::{Arg, HandleOut, Out, RemoteGroup, StringBuffer, thread_levels};
use crate::error::handlers::Errhandler;
use crate::error::{ErrorTarget, Failure};
use crate::objects::{Communicator, Session};
use crate::process::{self, init};

/// Implements `MPI_Session_init`.
pub fn session_init(
    hints: Info,
    handler: Errhandler,
    new: HandleOut,
    call: &'static str,
) -> Result<()> {
    let level = |name: &[u8]| {
        let found = thread_levels().into_iter().find(|(_, it)| it.as_bytes() == name);
        let name = String::from_utf8_lossy(name);
        let remedy = "use a name such as MPI_THREAD_FUNNELED";
        found
            .map(|(level, _)| level)
            .ok_or_else(|| error!(InfoValue, "thread_level is {name:?}: {remedy}"))
    };
    let level = hints.get("thread_level").map_or(Ok(abi().THREAD_MULTIPLE), level)?;
    init::open_session(handler, level, call).map(|session| new.set(session.handle))
}

/// Implements `MPI_Session_finalize`.
pub fn session_finalize((session, variable): (Arc<Session>, HandleOut)) -> Result<(), Failure> {
    init::close_session(&session)
        .map_err(|error| Failure::of(ErrorTarget::Session(session.handle), error))?;
    variable.set(abi().SESSION_NULL);
    Ok(())
}

/// Implements `MPI_Session_get_info`.
pub fn session_get_info(session: &Session, info: HandleOut) -> Result<()> {
    let levels = thread_levels().into_iter().filter(|&(level, _)| level == session.thread_level);
    let level = levels.map(|(_, name)| ("thread_level", name));
    info.set_info(&Info::from_iter(level).with_memory_kinds())
}

/// Implements `MPI_Session_get_num_psets`.
pub fn session_get_num_psets(_: &Session, _: Info, count: Out<c_int>) -> Result<()> {
    count.set(ProcessSet::ALL.len() as c_int);
    Ok(())
}

/// Implements `MPI_Session_get_nth_pset`.
pub fn session_get_nth_pset(
    _: &Session,
    _: Info,
    index: Arg<c_int>,
    (capacity, needed): (Arg<c_int>, Out<c_int>),
    name: StringBuffer,
) -> Result<()> {
    let too_large =
        || index.refuse(Class::Arg, &format!("use less than {}", ProcessSet::ALL.len()));
    let found = ProcessSet::ALL.get(index.non_negative(Class::Arg)?).ok_or_else(too_large)?.name();
    name.set(found.as_bytes(), capacity.non_negative(Class::Arg)?)?;
    needed.set(found.len() as c_int + 1);
    Ok(())
}

/// Implements `MPI_Session_get_pset_info`.
pub fn session_get_pset_info(_: &Session, set: ProcessSet, info: HandleOut) -> Result<()> {
    let size = set.group(process::runtime()?, None).size();
    info.set_info(&Info::from_iter([("mpi_size", size.to_string())]))
}

/// Implements `MPI_Group_from_session_pset`.
pub fn group_from_session_pset(session: &Session, set: ProcessSet, new: HandleOut) -> Result<()> {
    groups::store_group(set.group(process::runtime()?, Some(session.shared.clone())), &new)
}

/// Implements `MPI_Comm_create_from_group`.
pub fn comm_create_from_group(
    group: Group,
    tag: &[u8],
    hints: Info,
    handler: Errhandler,
    new: Result<HandleOut>,
) -> Result<()> {
    let runtime = process::runtime()?;
    let comm = (group.size() > 0).then(|| runtime.block_on(runtime.comm_of(&group, tag)));
    store_comm(comm.transpose()?, hints, handler, new)
}

/// Implements `MPI_Intercomm_create_from_groups`.
pub fn intercomm_create_from_groups(
    group: Group,
    leader: Rank,
    remote: RemoteGroup,
    tag: &[u8],
    hints: Info,
    handler: Errhandler,
    new: Result<HandleOut>,
) -> Result<()> {
    let runtime = process::runtime()?;
    let comm = (group.size() > 0 && !remote.is_empty())
        .then(|| runtime.block_on(runtime.intercomm_of((&group, leader), || remote.check(), tag)));
    store_comm(comm.transpose()?, hints, handler, new)
}

fn store_comm(
    mut comm: Option<Comm>,
    hints: Info,
    handler: Errhandler,
    new: Result<HandleOut>,
) -> Result<()> {
    let new = communicators::require_output(&mut comm, new)?;
    let comm = comm.map(|comm| Communicator::insert(comm, handler)).transpose()?;
    new.set(comm.as_ref().map_or(abi().COMM_NULL, |comm| comm.handle));
    comm.map_or(Ok(()), |comm| communicators::comm_set_info(&comm, hints))
}
