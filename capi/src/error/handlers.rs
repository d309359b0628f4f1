//! Error handlers.

use std::ffi::c_int;

use parking_lot::Mutex;

use super::codes::Code;
use crate::abi::{Abi, Handle};
use crate::objects::{Kind, process};

/// A program's handler, which takes the address of a handle and that of a code.
pub type Callback = unsafe extern "C" fn(*mut std::ffi::c_void, *mut c_int, ...);

/// The handlers that the program made, each with how many handles to it the program holds.
///
/// Those of one function share an entry, which stays for good. So an object that uses a handler
/// need not hold a reference, and the list is no longer than the program has functions.
static MADE: Mutex<Vec<(Callback, usize)>> = Mutex::new(Vec::new());

/// A handler, by its handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handler(usize);

impl Handler {
    pub fn fatal<A: Abi>() -> Self {
        Self(A::ERRORS_ARE_FATAL)
    }

    pub fn create<A: Abi>(callback: Callback) -> Self {
        let mut made = MADE.lock();
        let known = made.iter().position(|&(other, _)| std::ptr::fn_addr_eq(other, callback));
        let index = known.unwrap_or_else(|| {
            made.push((callback, 0));
            made.len() - 1
        });
        Self(Kind::Errhandler.handle::<A>(index))
    }

    /// The handler behind a handle that is predefined, or that the program still holds.
    pub fn find<A: Abi>(handle: usize) -> Option<Self> {
        let predefined = [A::ERRORS_ARE_FATAL, A::ERRORS_ABORT, A::ERRORS_RETURN];
        let is_held = Self(handle).with_entry::<A, _>(|&mut (_, handles)| handles > 0);
        is_held.unwrap_or(predefined.contains(&handle)).then_some(Self(handle))
    }

    /// A handle for the program, which is to [`release`](Self::release) it.
    pub fn lend<A: Abi>(self) -> usize {
        self.with_entry::<A, _>(|(_, handles)| *handles += 1);
        self.0
    }

    pub fn release<A: Abi>(self) {
        self.with_entry::<A, _>(|(_, handles)| *handles = handles.saturating_sub(1));
    }

    fn with_entry<A: Abi, R>(self, work: impl FnOnce(&mut (Callback, usize)) -> R) -> Option<R> {
        MADE.lock().get_mut(Kind::Errhandler.index::<A>(self.0)).map(work)
    }
}

/// Calls a handler with the handle of its communicator, which it may free. With no communicator, before `MPI_Init` or after `MPI_Finalize`,
/// every error is fatal.
pub fn invoke<A: Abi>(comm: Option<(Handler, usize)>, mut code: c_int, message: &str) {
    if let Some((handler, handle)) = comm {
        if handler.0 == A::ERRORS_RETURN {
            return;
        }
        if let Some(callback) = handler.with_entry::<A, _>(|&mut (callback, _)| callback) {
            let mut handle = A::Handle::from_word(handle);
            // SAFETY: the program gave this function as a communicator's handler.
            return unsafe { callback((&raw mut handle).cast(), &raw mut code) };
        }
    }
    let class = Code::find::<A>(code).map(|code| code.class).filter(|&class| class != A::SUCCESS);
    process::abort(class.unwrap_or(A::ERR_UNKNOWN), message)
}
