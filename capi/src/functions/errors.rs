//! Error codes and handlers.

use std::ffi::{CStr, c_int};

use weft_comm::{Result, error};

use crate::abi::abi;
use crate::arguments::{HandleOut, Out, TextOut};
use crate::call::call_errhandler;
use crate::error::codes::Code;
use crate::error::handlers::{self, Errhandler, ErrhandlerCallback};
use crate::error::user_codes;
use crate::handles::HandleKind;
use crate::objects::{Communicator, Session, Window};

/// Implements `MPI_Error_class`.
pub fn error_class(code: Code, class: Out<c_int>) -> Result<()> {
    class.set(code.class);
    Ok(())
}

/// Implements `MPI_Error_string`.
pub fn error_string(code: Code, text: TextOut) -> Result<()> {
    text.set(code.text());
    Ok(())
}

/// Implements `MPI_Add_error_class`.
pub fn add_error_class(class: Out<c_int>) -> Result<()> {
    user_codes::add(None).map(|added| class.set(added))
}

/// Implements `MPI_Add_error_code`.
pub fn add_error_code(class: c_int, code: Out<c_int>) -> Result<()> {
    user_codes::add(Some(class)).map(|added| code.set(added))
}

/// Implements `MPI_Add_error_string`.
pub fn add_error_string(code: c_int, text: &CStr) -> Result<()> {
    let (bytes, most) = (text.count_bytes(), abi().MAX_ERROR_STRING as usize - 1);
    if bytes > most {
        return Err(error!(Arg, "string is {bytes} bytes long: use at most {most}"));
    }
    user_codes::set_text(code, Some(text.to_bytes().into())).map(drop)
}

/// Implements `MPI_Remove_error_class`.
pub fn remove_error_class(class: c_int) -> Result<()> {
    user_codes::remove(class, true)
}

/// Implements `MPI_Remove_error_code`.
pub fn remove_error_code(code: c_int) -> Result<()> {
    user_codes::remove(code, false)
}

/// Implements `MPI_Remove_error_string`.
pub fn remove_error_string(code: c_int) -> Result<()> {
    let had_one = user_codes::set_text(code, None)?;
    had_one.then_some(()).ok_or_else(|| error!(Arg, "error {code} has no string: add one first"))
}

/// Implements `MPI_Comm_create_errhandler`, `MPI_Win_create_errhandler`, `MPI_Session_create_errhandler`,
/// `MPI_File_create_errhandler` and `MPI_Errhandler_create`.
pub fn create_errhandler(
    callback: ErrhandlerCallback,
    new: HandleOut,
    object_kind: HandleKind,
) -> Result<()> {
    new.set(Errhandler::create(callback, object_kind).new_handle());
    Ok(())
}

/// Implements `MPI_Comm_set_errhandler` and `MPI_Errhandler_set`.
pub fn comm_set_errhandler(comm: &Communicator, handler: Errhandler) -> Result<()> {
    *comm.handler.lock() = handler;
    comm.set_errors_are_fatal(handler.is_fatal());
    handlers::note_set_on(comm.handle);
    Ok(())
}

/// Implements `MPI_Comm_get_errhandler` and `MPI_Errhandler_get`.
pub fn comm_get_errhandler(comm: &Communicator, handler: HandleOut) -> Result<()> {
    handler.set(comm.handler.lock().new_handle());
    Ok(())
}

/// Implements `MPI_Comm_call_errhandler`.
pub fn comm_call_errhandler(comm: &Communicator, code: c_int, call: &str) -> Result<()> {
    call_errhandler(comm.errhandler(), code, call);
    Ok(())
}

/// Implements `MPI_Win_set_errhandler`.
pub fn win_set_errhandler(window: &Window, handler: Errhandler) -> Result<()> {
    window.comm().set_errors_are_fatal(handler.is_fatal());
    *window.handler.lock() = handler;
    Ok(())
}

/// Implements `MPI_Win_get_errhandler`.
pub fn win_get_errhandler(window: &Window, handler: HandleOut) -> Result<()> {
    handler.set(window.handler.lock().new_handle());
    Ok(())
}

/// Implements `MPI_Win_call_errhandler`.
pub fn win_call_errhandler(window: &Window, code: c_int, call: &str) -> Result<()> {
    call_errhandler(window.errhandler(), code, call);
    Ok(())
}

/// Implements `MPI_Session_set_errhandler`.
pub fn session_set_errhandler(session: &Session, handler: Errhandler) -> Result<()> {
    *session.handler.lock() = handler;
    Ok(())
}

/// Implements `MPI_Session_get_errhandler`.
pub fn session_get_errhandler(session: &Session, handler: HandleOut) -> Result<()> {
    handler.set(session.handler.lock().new_handle());
    Ok(())
}

/// Implements `MPI_Session_call_errhandler`.
pub fn session_call_errhandler(session: &Session, code: c_int, call: &str) -> Result<()> {
    call_errhandler(session.errhandler(), code, call);
    Ok(())
}

/// Implements `MPI_Errhandler_free`.
pub fn errhandler_free((handler, variable): (Errhandler, HandleOut)) -> Result<()> {
    handler.release();
    variable.set(abi().ERRHANDLER_NULL);
    Ok(())
}
