//! An error on its way from a function's body to an error handler.

use std::ffi::c_int;
use std::fmt::Display;

use weft_comm::{Class, Error};

use super::{codes, user_codes};
use crate::abi::{SUCCESS, abi};

/// The object whose error handler gets an error, by its handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorTarget {
    None,
    Comm(usize),
    Win(usize),
    Session(usize),
    /// If the handle names no file, the handler of `MPI_FILE_NULL` gets the error.
    File(usize),
    /// A handler itself, for an object that is not yet made, or that was freed while it had requests.
    Errhandler(usize),
}

/// The error of a call. It may name a target that is not among the call's arguments.
pub struct Failure(Box<(Cause, Option<ErrorTarget>)>);

pub enum Cause {
    /// An error of the library's, which gets a new code.
    Error(Error),
    /// A code that one of the program's callbacks returned, and that the program gets back as it is. With no error
    /// to describe it, the code's own string does.
    Callback(c_int, Option<Error>),
}

impl Failure {
    /// Sends `failure` to the handler of `target`.
    #[cold]
    pub fn of(target: ErrorTarget, failure: impl Into<Self>) -> Self {
        let mut failure = failure.into();
        failure.0.1 = Some(target);
        failure
    }

    /// Passes on the `code` that a generalized request's callback returned, unless that is success.
    pub fn unless_success(code: c_int) -> Result<(), Self> {
        if code == SUCCESS { Ok(()) } else { Err(Cause::Callback(code, None).into()) }
    }

    /// The failure of a call in which an attribute's callback returned `code`. It has that code's class, and it
    /// keeps the code itself if the program added that.
    pub fn of_attribute_callback(code: c_int, words: impl Display) -> Self {
        let error = Error::new(codes::class_of(code), words);
        match user_codes::find(code) {
            Some(_) => Cause::Callback(code, Some(error)).into(),
            None => error.into(),
        }
    }

    /// Whether the request that has given this error is still pending.
    pub fn leaves_pending(&self) -> bool {
        matches!(&self.0.0, Cause::Error(error) if error.class() == Class::ProcFailedPending)
    }

    pub fn into_parts(self) -> (Cause, Option<ErrorTarget>) {
        *self.0
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self(Box::new((cause, None)))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Cause::Error(error).into()
    }
}

/// The error for the argument `name`, a handle of type `c_type`. A predefined handle is shown by its name.
#[cold]
pub fn invalid_handle(
    name: &str,
    handle: usize,
    class: Class,
    c_type: &str,
    advice: &str,
) -> Error {
    let unnamed = || format!("{handle:#x}, which names no {c_type}");
    let value = abi().names_of(c_type, handle as i64).next().map_or_else(unnamed, Into::into);
    Error::new(class, format_args!("{name} is {value}: {advice}"))
}
