//! Processes that spawn, connect and find each other.

use std::ffi::{CStr, c_int};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use weft_comm::{Info, Rank, Result, error};
use weft_dynamic::Program;

use super::communicators::{comm_free, store_comm};
use crate::abi::{SUCCESS, abi};
use crate::arguments::{ArrayOut, AtRoot, HandleInOut, HandleOut, StringBuffer};
use crate::error::{ErrorTarget, Failure};
use crate::objects::Communicator;
use crate::objects::attributes::HasAttributes;
use crate::process;

/// The variable by which MPICH's users set how many seconds a caller waits to be accepted.
const MPICH_CONNECT_LIMIT: &str = "MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT";

/// Implements `MPI_Comm_spawn` and `MPI_Comm_spawn_multiple`.
pub fn comm_spawn(
    programs: AtRoot<'_, Vec<Program>>,
    root: Rank,
    comm: &Communicator,
    new: HandleOut,
    codes: Option<ArrayOut<c_int>>,
) -> Result<()> {
    let mut asked_for = 0;
    let count = |programs: &Vec<Program>| {
        asked_for = programs.iter().flat_map(|it| it.ranks).map(|it| it.get() as usize).sum()
    };
    let children = weft_dynamic::spawn(comm, root, || programs().inspect(count));
    // After a failure, only the root knows how long the array is.
    let (count, code) = children
        .as_ref()
        .map_or((asked_for, abi().ERR_SPAWN), |it| (it.peer_count() as usize, SUCCESS));
    codes.map_or(Ok(()), |codes| codes.fill(count, std::iter::repeat(code)))?;
    new.set(abi().COMM_NULL);
    store_comm(comm, Some(children?), &new)
}

/// Implements `MPI_Comm_get_parent`.
pub fn comm_get_parent(parent: HandleOut) -> Result<()> {
    process::get().map(|it| parent.set(it.parent.upgrade().map_or(abi().COMM_NULL, |it| it.handle)))
}

/// Implements `MPI_Open_port`.
pub fn open_port(_: Info, name: StringBuffer) -> Result<()> {
    let runtime = process::runtime()?;
    let port = weft_dynamic::open_port(runtime)?;
    name.set(port.as_bytes(), abi().MAX_PORT_NAME as usize)
        .inspect_err(|_| _ = weft_dynamic::close_port(runtime, &port))
}

/// Implements `MPI_Close_port`.
pub fn close_port(name: &CStr) -> Result<()> {
    weft_dynamic::close_port(process::runtime()?, &name.to_string_lossy())
}

/// Implements `MPI_Comm_accept`.
pub fn comm_accept(
    port: AtRoot<'_, (String, Info)>,
    root: Rank,
    comm: &Communicator,
    new: HandleOut,
) -> Result<()> {
    store_comm(comm, Some(weft_dynamic::accept(comm, root, || Ok(port()?.0))?), &new)
}

/// Implements `MPI_Comm_connect`.
pub fn comm_connect(
    port: AtRoot<'_, (String, Info)>,
    root: Rank,
    comm: &Communicator,
    new: HandleOut,
) -> Result<()> {
    let seconds = |text: Vec<u8>| {
        let text = String::from_utf8_lossy(&text);
        let limit = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        limit.ok_or_else(|| error!(InfoValue, "the timeout is {text:?}: use a number of seconds"))
    };
    let with_limit = |(name, hints): (String, Info)| {
        let default = || Some(std::env::var_os(MPICH_CONNECT_LIMIT)?.into_vec());
        let limit = hints.get("timeout").map(Vec::from).or_else(default);
        Ok((name, limit.map(seconds).transpose()?))
    };
    store_comm(comm, Some(weft_dynamic::connect(comm, root, || port().and_then(with_limit))?), &new)
}

/// Implements `MPI_Comm_join`.
pub fn comm_join(socket: BorrowedFd<'_>, new: HandleOut) -> Result<()> {
    let alone = &process::get()?.alone;
    store_comm(alone, Some(weft_dynamic::join_by_socket(alone, socket)?), &new)
}

/// Implements `MPI_Comm_disconnect`.
pub fn comm_disconnect(comm: HandleInOut) -> Result<(), Failure> {
    let handle = comm.handle.get();
    if let Some(made) = Communicator::find_owned(handle) {
        // The attributes go first, because their callbacks may still use the communicator.
        let ended = made.delete_attributes().and_then(|()| Ok(weft_dynamic::disconnect(&made)?));
        ended.map_err(|error| Failure::of(ErrorTarget::Comm(handle), error))?;
    }
    comm_free(comm)
}

/// Implements `MPI_Publish_name`.
pub fn publish_name(service: &CStr, _: Info, port: &CStr) -> Result<()> {
    weft_dynamic::publish(process::runtime()?, service.to_bytes(), &port.to_string_lossy())
}

/// Implements `MPI_Unpublish_name`.
pub fn unpublish_name(service: &CStr, _: Info, port: &CStr) -> Result<()> {
    weft_dynamic::unpublish(process::runtime()?, service.to_bytes(), &port.to_string_lossy())
}

/// Implements `MPI_Lookup_name`.
pub fn lookup_name(service: &CStr, _: Info, port: StringBuffer) -> Result<()> {
    port.set(
        weft_dynamic::lookup(process::runtime()?, service.to_bytes())?.as_bytes(),
        abi().MAX_PORT_NAME as usize,
    )
}
