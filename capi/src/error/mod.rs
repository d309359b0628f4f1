//! What becomes of an error: a code that remembers its message, and a call to a handler.

pub mod codes;
pub mod handlers;

use std::ffi::c_int;

use weft_comm::Error;

use self::handlers::Handler;
use crate::abi::Abi;
use crate::objects::{Communicator, process};

/// The object whose handler gets an error, by its handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    None,
    Comm(usize),
    /// A communicator that was freed while a request was on it, by the handler that it then had.
    FreedComm(Handler),
}

/// An error, which may belong to an object that is not among the call's arguments.
pub struct Failure(Box<(Error, Option<Subject>)>);

impl Failure {
    #[cold]
    pub fn of(subject: Subject, error: Error) -> Self {
        Self(Box::new((error, Some(subject))))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self(Box::new((error, None)))
    }
}

/// Runs the function `name`. Every function that can fail passes through here.
#[inline(always)]
pub fn call<A: Abi>(
    name: &'static str,
    subject: Subject,
    work: impl FnOnce() -> Result<(), Failure>,
) -> c_int {
    match work() {
        Ok(()) => A::SUCCESS,
        Err(failure) => raise::<A>(name, subject, failure),
    }
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(name: &'static str, subject: Subject, failure: Failure) -> c_int {
    let (error, own_subject) = *failure.0;
    let (class, message) = (error.class(), message(error, name));
    let code = codes::issue::<A>(class, &message);
    let of_comm = |handle| Communicator::find::<A>(handle).map(|comm| comm.handling());
    let handling = match own_subject.unwrap_or(subject) {
        Subject::Comm(handle) => of_comm(handle),
        Subject::FreedComm(handler) => Some((handler, A::COMM_NULL)),
        Subject::None => None,
    };
    handlers::invoke::<A>(handling.or_else(|| of_comm(A::COMM_SELF)), code, &message);
    code
}

/// The error's text, with the call and, once there is one, the rank.
pub fn message(error: Error, call: &'static str) -> String {
    let class = error.class().name();
    match process::rank() {
        Some(rank) => format!("{} ({class})", error.at(rank, call)),
        None if error.place().is_some() => format!("{error} ({class})"),
        None => format!("{call}: {error} ({class})"),
    }
}
