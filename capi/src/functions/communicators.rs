//! Communicators.

use std::cell::OnceCell;
use std::ffi::{CStr, c_int};

use weft_comm::{
    Bridge, Class, Comm, Group, Info, Level, ProcessSet, Rank, Request, Result, Sharing, Tag,
};

use super::groups::{self, c_similarity};
use crate::abi::abi;
use crate::arguments::{Arg, BridgeIn, Flag, HandleInOut, HandleOut, Out, RequestOut, TextOut};
use crate::error::{ErrorTarget, Failure};
use crate::handles::Borrowed;
use crate::objects::Communicator;
use crate::objects::attributes::HasAttributes;
use crate::objects::info::InfoObject;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

/// Implements `MPI_Comm_rank`.
pub fn comm_rank(comm: &Communicator, rank: Out<c_int>) -> Result<()> {
    rank.set(comm.rank().cast_signed());
    Ok(())
}

/// Implements `MPI_Comm_size`.
pub fn comm_size(comm: &Communicator, size: Out<c_int>) -> Result<()> {
    size.set(comm.size().cast_signed());
    Ok(())
}

/// Implements `MPI_Comm_group`.
pub fn comm_group(comm: &Communicator, group: HandleOut) -> Result<()> {
    groups::store_group(comm.group(), &group)
}

/// Implements `MPI_Comm_compare`.
pub fn comm_compare(ours: &Communicator, theirs: &Communicator, result: Out<c_int>) -> Result<()> {
    result.set(c_similarity(ours.compare(theirs)));
    Ok(())
}

/// Gives the program `child`, which was made from `parent`, or a null handle.
pub fn store_comm(parent: &Communicator, child: Option<Comm>, new: &HandleOut) -> Result<()> {
    let child = child.map(|child| parent.insert_child(child)).transpose()?;
    new.set(child.map_or(abi().COMM_NULL, |child| child.handle));
    Ok(())
}

/// Returns the output variable for the communicator `made`. If that variable is invalid, `made` is failed on its
/// other ranks, which would otherwise wait there for this rank.
pub fn require_output(made: &mut Option<Comm>, new: Result<HandleOut>) -> Result<HandleOut> {
    new.map_err(|error| made.take().into_iter().fold(error, |error, comm| comm.abandon(error)))
}

/// Implements `MPI_Comm_dup`.
pub fn comm_dup(comm: &Communicator, new: HandleOut) -> Result<(), Failure> {
    comm_dup_with_info(comm, Info::default(), new)
}

/// Implements `MPI_Comm_dup_with_info`.
pub fn comm_dup_with_info(comm: &Communicator, hints: Info, new: HandleOut) -> Result<(), Failure> {
    // A copy callback might free `comm`.
    let _kept_alive = Communicator::find_owned(comm.handle);
    let child = comm.insert_child(comm.dup())?;
    if let Err(error) = comm.copy_attributes(&child) {
        new.set(abi().COMM_NULL);
        return child.free().and(Err(error));
    }
    new.set(child.handle);
    Ok(comm_set_info(&child, hints)?)
}

/// Implements `MPI_Comm_idup`.
///
/// A duplicate takes no message, so the request is complete at once.
pub fn comm_idup(comm: &Communicator, new: HandleOut, request: RequestOut) -> Result<(), Failure> {
    comm_idup_with_info(comm, Info::default(), new, request)
}

/// Implements `MPI_Comm_idup_with_info`.
pub fn comm_idup_with_info(
    comm: &Communicator,
    hints: Info,
    new: HandleOut,
    request: RequestOut,
) -> Result<(), Failure> {
    comm_dup_with_info(comm, hints, new)?;
    Ok(request.set(Request::DONE, comm.error_target())?)
}

/// Implements `MPI_Comm_create`.
pub fn comm_create(comm: &Communicator, group: Group, new: HandleOut) -> Result<()> {
    store_comm(comm, comm.runtime().block_on(comm.create(&group))?, &new)
}

/// Implements `MPI_Comm_create_group`.
pub fn comm_create_group(
    comm: &Communicator,
    group: Group,
    tag: Tag,
    new: Result<HandleOut>,
) -> Result<()> {
    let mut made = comm.runtime().block_on(comm.create_group(&group, tag))?;
    let new = require_output(&mut made, new)?;
    store_comm(comm, made, &new)
}

/// Implements `MPI_Comm_split`.
pub fn comm_split(
    comm: &Communicator,
    color: Option<u32>,
    key: c_int,
    new: HandleOut,
) -> Result<()> {
    store_comm(comm, comm.runtime().block_on(comm.split(color, key.into()))?, &new)
}

/// Implements `MPI_Comm_split_type`.
pub fn comm_split_type(
    comm: &Communicator,
    kind: Arg<c_int>,
    key: c_int,
    info: Option<InfoObject>,
    new: HandleOut,
) -> Result<()> {
    let hints = info.as_ref().map(|info| info.lock().clone()).unwrap_or_default();
    if kind.get() == abi().COMM_TYPE_RESOURCE_GUIDED
        && let Some(name) = hints.get("mpi_pset_name")
    {
        // Only a session has process sets.
        let set = comm.session().and(ProcessSet::from_name(name));
        let set = set.map(|it| it.group(comm.runtime(), None));
        return store_comm(comm, comm.runtime().block_on(comm.split_into(set, key.into()))?, &new);
    }
    let sharing = match kind.get() {
        it if it == abi().UNDEFINED => None,
        it if it == abi().COMM_TYPE_SHARED => Some(Sharing::At(Level::Host)),
        it if it == abi().COMM_TYPE_HW_UNGUIDED => Some(Sharing::Unguided),
        it if it == abi().COMM_TYPE_HW_GUIDED || it == abi().COMM_TYPE_RESOURCE_GUIDED => {
            let name = hints.get(RESOURCE_KEY).map(String::from_utf8_lossy);
            name.and_then(|name| Level::from_name(name.trim())).map(Sharing::At)
        }
        it if it == abi().OMPI_COMM_TYPE_CLUSTER => Some(Sharing::Cluster),
        it => {
            let advice = "use an MPI_COMM_TYPE_ constant, or MPI_UNDEFINED";
            let level = open_mpis_level(it).ok_or_else(|| kind.refuse(Class::Arg, advice))?;
            Some(Sharing::AtOrAlone(level))
        }
    };
    let Some((child, level)) = comm.runtime().block_on(comm.split_by(sharing, key.into()))? else {
        return store_comm(comm, None, &new);
    };
    let child = comm.insert_child(child)?;
    let level = level.name();
    if sharing != Some(Sharing::Cluster) {
        child.hints.report(RESOURCE_KEY, level);
    }
    if let (Some(Sharing::Unguided), Some(info)) = (sharing, info) {
        info.lock().set(RESOURCE_KEY, level);
    }
    new.set(child.handle);
    Ok(())
}

/// The level that one of Open MPI's own kinds of split stands for.
fn open_mpis_level(kind: c_int) -> Option<Level> {
    let levels = [
        (abi().OMPI_COMM_TYPE_HWTHREAD, Level::HwThread),
        (abi().OMPI_COMM_TYPE_CORE, Level::Core),
        (abi().OMPI_COMM_TYPE_L1CACHE, Level::L1Cache),
        (abi().OMPI_COMM_TYPE_L2CACHE, Level::L2Cache),
        (abi().OMPI_COMM_TYPE_L3CACHE, Level::L3Cache),
        (abi().OMPI_COMM_TYPE_NUMA, Level::Numa),
        (abi().OMPI_COMM_TYPE_SOCKET, Level::Package),
        (abi().OMPI_COMM_TYPE_BOARD, Level::Host),
        (abi().OMPI_COMM_TYPE_HOST, Level::Host),
        (abi().OMPI_COMM_TYPE_CU, Level::Host),
    ];
    levels.into_iter().find(|&(it, _)| it == kind).map(|(_, level)| level)
}

/// Implements `MPI_Comm_free`.
pub fn comm_free(comm: HandleInOut) -> Result<(), Failure> {
    let handle = comm.handle.get();
    let made = Communicator::find_owned(handle)
        .ok_or_else(|| comm.refuse_predefined(Class::Comm, "MPI_Comm"));
    made.map_err(Failure::from)
        .and_then(|made| made.free())
        .map_err(|it| Failure::of(ErrorTarget::Comm(handle), it))?;
    comm.variable.set(abi().COMM_NULL);
    Ok(())
}

/// Implements `MPI_Comm_set_name`.
pub fn comm_set_name(comm: &Communicator, name: &CStr) -> Result<()> {
    comm.rename(name);
    Ok(())
}

/// Implements `MPI_Comm_get_name`.
pub fn comm_get_name(comm: Option<Borrowed<Communicator>>, name: TextOut) -> Result<()> {
    match comm {
        Some(comm) => name.set(comm.name().to_bytes().trim_ascii_end()),
        None => name.set("MPI_COMM_NULL"),
    }
    Ok(())
}

/// Implements `MPI_Comm_set_info`.
pub fn comm_set_info(comm: &Communicator, hints: Info) -> Result<()> {
    comm.hints.set(&hints);
    Ok(())
}

/// Implements `MPI_Comm_get_info`.
pub fn comm_get_info(comm: &Communicator, info: HandleOut) -> Result<()> {
    info.set_info(&comm.hints.get())
}

/// Implements `MPI_Comm_test_inter`.
pub fn comm_test_inter(comm: &Communicator, flag: Flag) -> Result<()> {
    flag.set(comm.is_inter());
    Ok(())
}

/// Implements `MPI_Comm_remote_size`.
pub fn comm_remote_size(comm: &Communicator, size: Out<c_int>) -> Result<()> {
    groups::group_size(comm.remote_group()?, size)
}

/// Implements `MPI_Comm_remote_group`.
pub fn comm_remote_group(comm: &Communicator, group: HandleOut) -> Result<()> {
    groups::store_group(comm.remote_group()?, &group)
}

/// Implements `MPI_Intercomm_create`.
pub fn intercomm_create(
    comm: &Communicator,
    leader: Rank,
    bridge: BridgeIn,
    new: Result<HandleOut>,
) -> Result<()> {
    let bridge_comm = OnceCell::new();
    let joining = comm.join(leader, || {
        let (comm, remote_leader, tag) = bridge.check()?;
        Ok(Bridge { comm: bridge_comm.get_or_init(|| comm), remote_leader, tag })
    });
    let own_mistake_first = |error| new.as_ref().err().cloned().unwrap_or(error);
    let mut made = Some(comm.runtime().block_on(joining).map_err(own_mistake_first)?);
    let new = require_output(&mut made, new)?;
    store_comm(comm, made, &new)
}

/// Implements `MPI_Intercomm_merge`.
pub fn intercomm_merge(comm: &Communicator, is_high: bool, new: HandleOut) -> Result<()> {
    store_comm(comm, Some(comm.runtime().block_on(comm.merge(is_high))?), &new)
}
