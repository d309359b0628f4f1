//! Error codes and handlers.

use std::ffi::c_int;

use weft_comm::Result;

use crate::abi::Abi;
use crate::check::{HandleOut, Out, TextOut};
use crate::error::codes::Code;
use crate::error::handlers::{self, Callback, Handler};
use crate::objects::Communicator;

pub fn error_class(code: Code, class: Out<c_int>) -> Result<()> {
    class.set(code.class);
    Ok(())
}

pub fn error_string(code: Code, text: TextOut) -> Result<()> {
    text.set(code.text());
    Ok(())
}

pub fn comm_create_errhandler<A: Abi>(callback: Callback, handler: HandleOut<A>) -> Result<()> {
    handler.set(Handler::create::<A>(callback).lend::<A>());
    Ok(())
}

pub fn comm_set_errhandler(comm: &Communicator, handler: Handler) -> Result<()> {
    *comm.handler.lock() = handler;
    Ok(())
}

pub fn comm_get_errhandler<A: Abi>(comm: &Communicator, handler: HandleOut<A>) -> Result<()> {
    handler.set(comm.handler.lock().lend::<A>());
    Ok(())
}

pub fn comm_call_errhandler<A: Abi>(comm: &Communicator, code: c_int, call: &str) -> Result<()> {
    let text = Code::find::<A>(code).map_or_else(|| format!("error code {code}"), Code::text);
    let message = format!("rank {}: {call}: {text}", comm.runtime().rank());
    handlers::invoke::<A>(Some(comm.handling()), code, &message);
    Ok(())
}

pub fn errhandler_free<A: Abi>((handler, variable): (Handler, HandleOut<A>)) -> Result<()> {
    handler.release::<A>();
    variable.set(A::ERRHANDLER_NULL);
    Ok(())
}
