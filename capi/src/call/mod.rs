//! What every function's entry runs in: the way from an error to its code, its message and its handler.

pub mod collective;

use std::cell::Cell;
use std::ffi::c_int;

use weft_comm::{Error, error};

use crate::abi::{SUCCESS, abi};
use crate::error::codes::{self, Code};
use crate::error::handlers::{self, BoundErrhandler, Errhandler};
use crate::error::{Cause, ErrorTarget, Failure};
use crate::objects::{Communicator, File, Session, Window};
use crate::process;

thread_local! {
    static REPLACEMENT: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Runs the function `name`, and raises its error. Every function that can fail passes through here.
#[inline(always)]
pub fn call(
    name: &'static str,
    target: ErrorTarget,
    work: impl FnOnce() -> Result<(), Failure>,
) -> c_int {
    match work() {
        Ok(()) => SUCCESS,
        Err(failure) => raise(name, target, failure),
    }
}

/// If this thread's next call fails, it raises `error` instead of its own error. The Fortran layer uses this when
/// it has spoilt an argument on purpose, and knows the true cause.
pub fn replace_next_error(error: Option<Error>) {
    REPLACEMENT.set(error);
}

/// The whole of each extension that `table/libraries/` lists as `missing`. Its caller may not look at the result,
/// so an error handler is called.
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
fn raise(name: &'static str, target: ErrorTarget, failure: Failure) -> c_int {
    let (cause, own_target) = failure.into_parts();
    // An exit handler may call MPI after the thread's variables are gone.
    let cause = REPLACEMENT.try_with(Cell::take).ok().flatten().map_or(cause, Cause::Error);
    let (code, message) = match cause {
        Cause::Error(error) => {
            let (class, message) = (error.class(), message(error, name));
            (codes::issue(class, &message), message)
        }
        Cause::Callback(code, Some(error)) => (code, message(error, name)),
        Cause::Callback(code, None) => (code, message_of_code(code, name)),
    };
    let of_comm = |handle| Communicator::find(handle).map(|comm| comm.errhandler());
    let errhandler = match own_target.unwrap_or(target) {
        ErrorTarget::Comm(handle) => of_comm(handle),
        ErrorTarget::Win(handle) => Window::find(handle).map(|it| it.errhandler()),
        ErrorTarget::Session(handle) => Session::find(handle).map(|it| it.errhandler()),
        ErrorTarget::File(handle) => Some(File::errhandler_of(File::find(handle).as_deref())),
        ErrorTarget::Errhandler(handle) => Errhandler::without_object(handle),
        ErrorTarget::None => None,
    };
    invoke(errhandler.or_else(|| of_comm(handlers::default_comm())), code, &message)
}

/// Calls an error handler on a code of the program's choice, for the function `call`.
pub fn call_errhandler(errhandler: BoundErrhandler, code: c_int, call: &str) {
    invoke(Some(errhandler), code, &message_of_code(code, call));
}

/// Returns the code as the handler leaves it, or ends the job. With no handler, as before `MPI_Init`, every error
/// is fatal.
fn invoke(errhandler: Option<BoundErrhandler>, code: c_int, message: &str) -> c_int {
    if let Some(code) = errhandler.and_then(|(handler, object)| handler.run(object, code)) {
        return code;
    }
    let class = Code::find(code).map(|code| code.class).filter(|&class| class != SUCCESS);
    process::runtime().iter().for_each(|runtime| runtime.yield_to_a_death());
    let checker = process::runtime().ok().filter(|it| it.settings().check).map(|it| it.findings());
    let origin = checker.map(|it| it.origin_of(it.site())).unwrap_or_default();
    process::abort(class.unwrap_or(abi().ERR_UNKNOWN), &format!("{message}{origin}"))
}

/// As [`message`], for a code that the program gave.
fn message_of_code(code: c_int, call: &str) -> String {
    let text = Code::find(code).map(Code::text).filter(|text| !text.is_empty());
    let text =
        text.map_or_else(|| format!("error code {code}"), |it| String::from_utf8_lossy(&it).into());
    let rank = process::rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    format!("{rank}{call}: {text}")
}

/// The error's text, with the call and the class. It has the rank too, once the process has one.
pub fn message(error: Error, call: &'static str) -> String {
    let class = codes::name_of(error.class());
    match process::rank() {
        Some(rank) => format!("{} ({class})", error.at(rank, call)),
        None if error.place().is_some() => format!("{error} ({class})"),
        None => format!("{call}: {error} ({class})"),
    }
}
