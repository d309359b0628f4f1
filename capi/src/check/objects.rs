//! Handles, other than those of requests.

use std::ffi::c_void;
use std::ptr::NonNull;

use weft_comm::{Class, Datatype, Error, Message, Op, Result, error};

use super::{Arg, Check, HandleOut};
use crate::abi::{Abi, Handle, name_of};
use crate::error::handlers::{Callback, Handler};
use crate::objects::messages::{self, Taken};
use crate::objects::{Communicator, predefined, process};

/// The program's variable that holds a message to receive.
pub struct MessageIn<A: Abi>(Arg<usize>, HandleOut<A>);

/// Where a matched probe puts its message.
pub struct MessageOut<A: Abi>(HandleOut<A>);

impl<A: Abi> Check<A> {
    #[inline(always)]
    pub fn comm(comm: Arg<A::Handle>) -> Result<&'static Communicator> {
        let handle = comm.value.word();
        Communicator::find::<A>(handle).ok_or_else(|| no_comm::<A>(comm.name, handle))
    }

    /// For a call that must go ahead whatever it is given.
    pub fn any_comm(_: Arg<A::Handle>) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    pub fn datatype(datatype: Arg<A::Handle>) -> Result<&'static Datatype> {
        let handle = datatype.value.word();
        predefined::datatype::<A>(handle).ok_or_else(|| no_datatype::<A>(datatype.name, handle))
    }

    #[inline(always)]
    pub fn op(op: Arg<A::Handle>) -> Result<Op> {
        let op = op.map(Handle::word);
        let refusal = || op.refuse_handle::<A>(Class::Op, "MPI_Op", "pass an operation");
        predefined::operation::<A>(op.value).map(Op::Builtin).ok_or_else(refusal)
    }

    /// Hints may be ignored, and no call makes an info object, so there is nothing to translate.
    pub fn info(info: Arg<A::Handle>) -> Result<()> {
        let info = info.map(Handle::word);
        if [A::INFO_NULL, A::INFO_ENV].contains(&info.value) {
            return Ok(());
        }
        Err(info.refuse_handle::<A>(Class::Info, "MPI_Info", "pass MPI_INFO_NULL"))
    }

    pub fn errhandler(handler: Arg<A::Handle>) -> Result<Handler> {
        let (handler, advice) = (handler.map(Handle::word), "pass a handler that is not freed");
        Handler::find::<A>(handler.value)
            .ok_or_else(|| handler.refuse_handle::<A>(Class::Errhandler, "MPI_Errhandler", advice))
    }

    pub unsafe fn errhandler_inout(
        handler: Arg<*mut A::Handle>,
    ) -> Result<(Handler, HandleOut<A>)> {
        // SAFETY: see the module's comment.
        let (handle, variable) = unsafe { Self::handle_inout(handler) }?;
        Ok((Self::errhandler(handle)?, variable))
    }

    pub unsafe fn comm_errhandler_fn(function: Arg<*mut c_void>) -> Result<Callback> {
        // SAFETY: the C parameter's type is a pointer to such a function.
        Ok(unsafe { std::mem::transmute::<NonNull<c_void>, Callback>(function.non_null()?) })
    }

    pub unsafe fn message(message: Arg<*mut A::Handle>) -> Result<MessageIn<A>> {
        // SAFETY: see the module's comment.
        let (handle, variable) = unsafe { Self::handle_inout(message) }?;
        Ok(MessageIn(handle.map(Handle::word), variable))
    }

    pub unsafe fn message_out(message: Arg<*mut A::Handle>) -> Result<MessageOut<A>> {
        // SAFETY: see the module's comment.
        unsafe { Self::handle_out(message) }.map(MessageOut)
    }

    unsafe fn handle_inout(
        variable: Arg<*mut A::Handle>,
    ) -> Result<(Arg<A::Handle>, HandleOut<A>)> {
        let address = variable.non_null()?;
        // SAFETY: see the module's comment.
        unsafe { Ok((variable.map(|_| address.read()), Self::handle_out(variable)?)) }
    }
}

impl<A: Abi> MessageIn<A> {
    /// Takes the message and leaves a null handle. That waits until all other checks have passed.
    pub fn take(self) -> Result<Taken> {
        let Self(handle, variable) = self;
        let advice = "pass a message from a matched probe, once";
        let taken = messages::remove::<A>(handle.value)
            .ok_or_else(|| handle.refuse_handle::<A>(Class::Request, "MPI_Message", advice))?;
        variable.set(A::MESSAGE_NULL);
        Ok(taken)
    }
}

impl<A: Abi> MessageOut<A> {
    pub fn set(self, message: Option<Message>, comm: &Communicator) -> Result<()> {
        let insert = |message| messages::insert::<A>(Taken { message, subject: comm.subject() });
        self.0.set(message.map_or(Ok(A::MESSAGE_NULL), insert)?);
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn no_comm<A: Abi>(name: &'static str, handle: usize) -> Error {
    process::get().err().unwrap_or_else(|| {
        Arg::new(name, handle).refuse_handle::<A>(Class::Comm, "MPI_Comm", "pass a communicator")
    })
}

#[cold]
#[inline(never)]
fn no_datatype<A: Abi>(name: &'static str, handle: usize) -> Error {
    match name_of::<A>("MPI_Datatype", handle) {
        Some(known) if handle != A::DATATYPE_NULL => {
            error!(UnsupportedOperation, "{name} is {known}, which weft does not support")
        }
        _ => Arg::new(name, handle).refuse_handle::<A>(
            Class::Type,
            "MPI_Datatype",
            "pass a datatype",
        ),
    }
}
