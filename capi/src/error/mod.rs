//! What becomes of an error: a code that remembers its message, and a call to a handler.

pub mod codes;
pub mod handlers;
pub mod user_codes;

use std::cell::Cell;
use std::ffi::c_int;

use weft_comm::{Error, error};

use self::codes::Code;
use self::handlers::Errhandler;
use crate::abi::{SUCCESS, abi};
use crate::objects::{Communicator, File, Session, Window};
use crate::process;

thread_local! {
    static REPLACEMENT: Cell<Option<Error>> = const { Cell::new(None) };
}

/// The object whose handler gets an error, by its handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorTarget {
    None,
    Comm(usize),
    Win(usize),
    Session(usize),
    /// That of `MPI_FILE_NULL` serves for any handle that names no file.
    File(usize),
    /// The handler itself, of an object that is not yet made or was freed with a request on it.
    Errhandler(usize),
}

/// An error, which may belong to an object that is not among the call's arguments.
pub struct Failure(Box<(Cause, Option<ErrorTarget>)>);

enum Cause {
    Error(Error),
    /// What a callback of the program's returned.
    Code(c_int),
}

impl Failure {
    #[cold]
    pub fn of(error_target: ErrorTarget, error: Error) -> Self {
        Self(Box::new((Cause::Error(error), Some(error_target))))
    }

    /// Passes on what a callback returned, unless that is success.
    pub fn unless_success(code: c_int) -> Result<(), Self> {
        if code == SUCCESS { Ok(()) } else { Err(Self(Box::new((Cause::Code(code), None)))) }
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self(Box::new((Cause::Error(error), None)))
    }
}

/// Runs the function `name`. Every function that can fail passes through here.
#[inline(always)]
pub fn call(
    name: &'static str,
    error_target: ErrorTarget,
    work: impl FnOnce() -> Result<(), Failure>,
) -> c_int {
    match work() {
        Ok(()) => SUCCESS,
        Err(failure) => raise(name, error_target, failure),
    }
}

/// Makes this thread's next call fail with `error`, if it fails at all. It is for a caller that has spoilt an
/// argument on purpose, and knows the true cause.
pub fn replace_next(error: Option<Error>) {
    REPLACEMENT.set(error);
}

/// All that the function `name` does, of a `chapter` that is not built.
#[cold]
#[inline(never)]
pub fn unsupported(name: &'static str, chapter: &str) -> c_int {
    let error = error!(
        UnsupportedOperation,
        "weft lacks this function and all others for {chapter}: run the program without them"
    );
    // The standard keeps the tool interface from every handler.
    codes::issue(error.class(), &message(error, name))
}

/// All that another library's extension `name` does. Its caller may not look at the result, so a handler is called.
#[cold]
#[inline(never)]
pub fn unsupported_extension(name: &'static str) -> c_int {
    let error = error!(
        UnsupportedOperation,
        "weft lacks this extension of the {} ABI: run the program without it, or on its own MPI",
        abi().family.name
    );
    raise(name, ErrorTarget::None, error.into())
}

#[cold]
#[inline(never)]
fn raise(name: &'static str, error_target: ErrorTarget, failure: Failure) -> c_int {
    let (cause, own_target) = *failure.0;
    // An exit handler may call MPI after the thread's variables are gone.
    let cause = REPLACEMENT.try_with(Cell::take).ok().flatten().map_or(cause, Cause::Error);
    let (code, message) = match cause {
        Cause::Error(error) => {
            let (class, code, message) = (error.class(), error.code(), message(error, name));
            (code.unwrap_or_else(|| codes::issue(class, &message)), message)
        }
        Cause::Code(code) => (code, message_of_code(code, name)),
    };
    let of_comm = |handle| Communicator::find(handle).map(|comm| comm.errhandler());
    let errhandler = match own_target.unwrap_or(error_target) {
        ErrorTarget::Comm(handle) => of_comm(handle),
        ErrorTarget::Win(handle) => Window::find(handle).map(|it| it.errhandler()),
        ErrorTarget::Session(handle) => Session::find(handle).map(|it| it.errhandler()),
        ErrorTarget::File(handle) => Some(File::errhandler_of(File::find(handle).as_deref())),
        ErrorTarget::Errhandler(handle) => Errhandler::without_object(handle),
        ErrorTarget::None => None,
    };
    handlers::invoke(errhandler.or_else(|| of_comm(handlers::default_comm())), code, &message)
}

/// As [`message`], for a code that the program gave.
pub fn message_of_code(code: c_int, call: &str) -> String {
    let text = Code::find(code).map(Code::text).filter(|text| !text.is_empty());
    let text =
        text.map_or_else(|| format!("error code {code}"), |it| String::from_utf8_lossy(&it).into());
    let rank = process::rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    format!("{rank}{call}: {text}")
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
