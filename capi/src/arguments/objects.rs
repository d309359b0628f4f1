//! Handles, other than those of requests.

use std::ffi::c_int;
use std::sync::Arc;

use weft_comm::{Class, Datatype, Error, Group, Info, ProbedMessage, Rank, Result, Tag, error};

use super::{Arg, Check, HandleOut};
use crate::abi::{Handle, HandlePtr, StoredHandle, abi};
use crate::error::handlers::Errhandler;
use crate::handles::{Borrowed, HandleKind, predefined};
use crate::objects::datatypes::{self, TypeDefinition, TypeMetadata};
use crate::objects::info::{INFOS, InfoObject};
use crate::objects::messages::{self, MessageEntry};
use crate::objects::operations::Operation;
use crate::objects::{Communicator, Session, groups};
use crate::process;
use crate::process::environment::INFO_ENV;

/// The program's variable that holds the handle of an object that exists.
pub struct HandleInOut {
    pub handle: Arg<usize>,
    pub variable: HandleOut,
}

/// The program's variable that holds a message to receive.
pub struct MessageIn(HandleInOut);

/// Where a matched probe puts its message.
pub struct MessageOut(HandleOut);

/// The arguments of `MPI_Intercomm_create` that are significant only at a group's leader.
pub struct BridgeIn(Arg<Handle>, Arg<c_int>, Arg<c_int>);

/// The other group and its leader, which are significant only at this group's leader.
pub struct RemoteGroup(Arg<Handle>, Arg<c_int>);

#[expect(clippy::undocumented_unsafe_blocks, reason = "each rests on the module's comment")]
impl Check {
    #[inline(always)]
    pub fn comm(comm: Arg<Handle>) -> Result<Borrowed<Communicator>> {
        let handle = comm.value.word();
        Communicator::find(handle).ok_or_else(|| no_comm(comm.name, handle))
    }

    pub unsafe fn comm_inout(comm: Arg<*mut StoredHandle>) -> Result<HandleInOut> {
        unsafe { Self::handle_inout(comm, Self::comm) }
    }

    pub fn comm_or_null(comm: Arg<Handle>) -> Result<Option<Borrowed<Communicator>>> {
        (comm.value.word() != abi().COMM_NULL).then(|| Self::comm(comm)).transpose()
    }

    /// For a call that must go ahead whatever it is given.
    pub fn any_comm(_: Arg<Handle>) -> Result<()> {
        Ok(())
    }

    pub fn bridge(comm: Arg<Handle>, leader: Arg<c_int>, tag: Arg<c_int>) -> Result<BridgeIn> {
        Ok(BridgeIn(comm, leader, tag))
    }

    pub fn remote_group(group: Arg<Handle>, leader: Arg<c_int>) -> Result<RemoteGroup> {
        Ok(RemoteGroup(group, leader))
    }

    pub fn group(group: Arg<Handle>) -> Result<Group> {
        group.find(groups::find, Class::Group, "MPI_Group")
    }

    pub unsafe fn group_inout(group: Arg<*mut StoredHandle>) -> Result<HandleInOut> {
        unsafe { Self::handle_inout(group, Self::group) }
    }

    /// A type to ask about, which need not be committed.
    pub fn datatype(datatype: Arg<Handle>) -> Result<Datatype> {
        let (name, handle) = (datatype.name, datatype.value.word());
        let found = datatypes::find(handle).ok_or_else(|| no_datatype(name, handle));
        found.map(|(datatype, _)| datatype)
    }

    /// A type to communicate with.
    #[inline(always)]
    pub(super) fn committed(datatype: Arg<Handle>) -> Result<Datatype> {
        match predefined::basic(datatype.value.word()) {
            Some(basic) => Ok(basic.clone_basic()),
            None => committed(datatype.name, datatype.value.word()),
        }
    }

    /// As [`committed`](Self::committed), for `count` elements. Programs leave the type of no data null.
    #[inline(always)]
    pub(super) fn committed_for(count: usize, datatype: Arg<Handle>) -> Result<Datatype> {
        match predefined::basic(datatype.value.word()) {
            Some(basic) => Ok(basic.clone_basic()),
            None if count == 0 && datatype.value.word() == abi().DATATYPE_NULL => {
                Ok(Datatype::BYTE)
            }
            None => committed(datatype.name, datatype.value.word()),
        }
    }

    pub fn oldtype(datatype: Arg<Handle>) -> Result<Arc<TypeDefinition>> {
        let (name, handle) = (datatype.name, datatype.value.word());
        TypeDefinition::find(handle).ok_or_else(|| no_datatype(name, handle))
    }

    pub fn type_handle(datatype: Arg<Handle>) -> Result<TypeHandle> {
        Self::datatype(datatype).map(|_| TypeHandle(datatype.value.word()))
    }

    pub fn type_or_null(datatype: Arg<Handle>) -> Result<usize> {
        match datatype.value.word() {
            null if null == abi().DATATYPE_NULL => Ok(null),
            handle => Self::datatype(datatype).map(|_| handle),
        }
    }

    pub unsafe fn type_inout(datatype: Arg<*mut StoredHandle>) -> Result<HandleInOut> {
        unsafe { Self::handle_inout(datatype, Self::datatype) }
    }

    #[inline(always)]
    pub fn op(op: Arg<Handle>) -> Result<Operation> {
        op.find(Operation::find, Class::Op, "MPI_Op")
    }

    pub unsafe fn op_inout(op: Arg<*mut StoredHandle>) -> Result<HandleInOut> {
        unsafe { Self::handle_inout(op, Self::op) }
    }

    pub fn info(info: Arg<Handle>) -> Result<InfoObject> {
        let find = |handle| {
            if handle == abi().INFO_ENV { Some(INFO_ENV.clone()) } else { INFOS.get(handle) }
        };
        info.find(find, Class::Info, "MPI_Info")
    }

    pub fn info_or_null(info: Arg<Handle>) -> Result<Option<InfoObject>> {
        (info.value.word() != abi().INFO_NULL).then(|| Self::info(info)).transpose()
    }

    /// A copy of an info object's entries. `MPI_INFO_NULL` has none.
    pub fn hints(info: Arg<Handle>) -> Result<Info> {
        Ok(Self::info_or_null(info)?.map(|info| info.lock().clone()).unwrap_or_default())
    }

    pub unsafe fn info_inout(info: Arg<*mut StoredHandle>) -> Result<HandleInOut> {
        unsafe { Self::handle_inout(info, Self::info) }
    }

    pub fn session(session: Arg<Handle>) -> Result<Arc<Session>> {
        session.find(Session::find, Class::Session, "MPI_Session")
    }

    pub unsafe fn session_inout(
        session: Arg<*mut StoredHandle>,
    ) -> Result<(Arc<Session>, HandleOut)> {
        let HandleInOut { handle, variable } = unsafe { Self::handle_inout(session, Ok) }?;
        Ok((Self::session(handle.map(Handle::from_word))?, variable))
    }

    pub fn comm_handler(handler: Arg<Handle>) -> Result<Errhandler> {
        Self::handler_for(handler, HandleKind::Comm, "MPI_Comm_create_errhandler")
    }

    pub fn session_handler(handler: Arg<Handle>) -> Result<Errhandler> {
        Self::handler_for(handler, HandleKind::Session, "MPI_Session_create_errhandler")
    }

    pub(super) fn handler_for(
        handler: Arg<Handle>,
        object_kind: HandleKind,
        maker: &str,
    ) -> Result<Errhandler> {
        let found = Self::errhandler(handler)?;
        if found.object_kind().is_some_and(|its_own| its_own != object_kind) {
            let handler = handler.map(|_| "for another kind of object");
            return Err(handler.refuse(Class::Errhandler, &format!("make it with {maker}")));
        }
        Ok(found)
    }

    fn errhandler(handler: Arg<Handle>) -> Result<Errhandler> {
        handler.find(Errhandler::find, Class::Errhandler, "MPI_Errhandler")
    }

    pub unsafe fn errhandler_inout(
        handler: Arg<*mut StoredHandle>,
    ) -> Result<(Errhandler, HandleOut)> {
        let HandleInOut { handle, variable } = unsafe { Self::handle_inout(handler, Ok) }?;
        Ok((Self::errhandler(handle.map(Handle::from_word))?, variable))
    }

    pub unsafe fn message(message: Arg<*mut StoredHandle>) -> Result<MessageIn> {
        unsafe { Self::handle_inout(message, Ok) }.map(MessageIn)
    }

    pub unsafe fn message_out(message: Arg<*mut StoredHandle>) -> Result<MessageOut> {
        unsafe { Self::handle_out(message) }.map(MessageOut)
    }

    pub(super) unsafe fn handle_inout<T>(
        variable: Arg<*mut StoredHandle>,
        check: fn(Arg<Handle>) -> Result<T>,
    ) -> Result<HandleInOut> {
        let stored = unsafe { HandlePtr::new(variable.non_null()?) };
        let handle = variable.map(|_| Handle::from_word(stored.get()));
        check(handle)?;
        Ok(HandleInOut {
            handle: handle.map(Handle::word),
            variable: unsafe { Self::handle_out(variable) }?,
        })
    }
}

impl Arg<Handle> {
    #[inline(always)]
    pub(super) fn find<T>(
        self,
        find: fn(usize) -> Option<T>,
        class: Class,
        c_type: &str,
    ) -> Result<T> {
        let advice = "pass one that exists and is not freed";
        find(self.value.word())
            .ok_or_else(|| self.map(Handle::word).refuse_handle(class, c_type, advice))
    }
}

/// The handle of a type that exists.
#[derive(Clone, Copy)]
pub struct TypeHandle(pub usize);

impl TypeHandle {
    pub fn metadata(self) -> Arc<TypeMetadata> {
        TypeMetadata::of(self.0)
    }
}

impl HandleInOut {
    /// The error for freeing a predefined object.
    pub fn refuse_predefined(&self, class: Class, c_type: &str) -> Error {
        self.handle.refuse_handle(class, c_type, "free only what the program has made")
    }
}

impl BridgeIn {
    pub fn check(self) -> Result<(Borrowed<Communicator>, Rank, Tag)> {
        Ok((Check::comm(self.0)?, Check::rank(self.1)?, Check::tag(self.2)?))
    }
}

impl RemoteGroup {
    pub fn is_empty(&self) -> bool {
        self.0.value.word() == abi().GROUP_EMPTY
    }

    pub fn check(self) -> Result<(Group, Rank)> {
        Ok((Check::group(self.0)?, Check::rank(self.1)?))
    }
}

impl MessageIn {
    /// Takes the message and leaves a null handle. A body calls this last, so that a refused call loses no message.
    pub fn take(self) -> Result<MessageEntry> {
        let HandleInOut { handle, variable } = self.0;
        let advice = "pass a message from a matched probe, once";
        let taken = messages::remove(handle.value)
            .ok_or_else(|| handle.refuse_handle(Class::Request, "MPI_Message", advice))?;
        variable.set(abi().MESSAGE_NULL);
        Ok(taken)
    }
}

impl MessageOut {
    pub fn set(self, message: Option<ProbedMessage>, comm: &Communicator) -> Result<()> {
        let insert =
            |message| messages::insert(MessageEntry { message, error_target: comm.error_target() });
        self.0.set(message.map_or(Ok(abi().MESSAGE_NULL), insert)?);
        Ok(())
    }
}

#[inline(never)]
fn committed(name: &'static str, handle: usize) -> Result<Datatype> {
    match datatypes::find(handle) {
        Some((datatype, true)) => Ok(datatype),
        Some(_) => Err(error!(Type, "{name} is not committed: call MPI_Type_commit on it first")),
        None => Err(no_datatype(name, handle)),
    }
}

#[cold]
#[inline(never)]
fn no_comm(name: &'static str, handle: usize) -> Error {
    if process::running().is_none() || [abi().COMM_WORLD, abi().COMM_SELF].contains(&handle) {
        return process::no_world();
    }
    let advice = "pass a communicator that is not freed";
    Arg::new(name, handle).refuse_handle(Class::Comm, "MPI_Comm", advice)
}

#[cold]
#[inline(never)]
fn no_datatype(name: &'static str, handle: usize) -> Error {
    let advice = "pass a datatype that is not freed";
    Arg::new(name, handle).refuse_handle(Class::Type, "MPI_Datatype", advice)
}
