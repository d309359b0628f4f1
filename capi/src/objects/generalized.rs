//! The callbacks of a generalized request. They are never run inside a guard.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use weft_comm::Length;

use crate::abi::{Language, SUCCESS, StatusRef, StoredStatus, abi};

pub type QueryFn = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
pub type FreeFn = unsafe extern "C" fn(*mut c_void) -> c_int;
pub type CancelFn = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;
type FortranFn = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int);
type FortranFreeFn = unsafe extern "C" fn(*mut c_void, *mut c_int);

/// Each method returns its callback's code. An absent callback counts as having succeeded.
#[derive(Clone, Copy)]
pub struct GrequestCallbacks {
    pub query: Option<QueryFn>,
    pub free: Option<FreeFn>,
    pub cancel: Option<CancelFn>,
    pub extra_state: *mut c_void,
    /// Fortran's functions have other signatures than the fields above say, and are transmuted for each call.
    pub language: Language,
}

// SAFETY: the pointer is the program's, which may call from any thread that its level allows.
unsafe impl Send for GrequestCallbacks {}

/// A generalized request that has been found complete, and whose callbacks have yet to run.
pub struct CompletedGrequest {
    pub callbacks: GrequestCallbacks,
    /// Whether a wait or a test has collected the request, so that the free callback is due too.
    pub is_collected: bool,
}

impl GrequestCallbacks {
    pub fn free(self) -> c_int {
        let mut code = SUCCESS;
        // SAFETY: the program gave this function and its state together, in this language.
        unsafe {
            match (self.free, self.language) {
                (None, _) => {}
                (Some(it), Language::C) => code = it(self.extra_state),
                (Some(it), Language::Fortran) => {
                    transmute::<FreeFn, FortranFreeFn>(it)(self.extra_state, &raw mut code)
                }
            }
        }
        code
    }

    pub fn cancel(self, is_complete: bool) -> c_int {
        let (mut code, mut is_complete) = (SUCCESS, c_int::from(is_complete));
        // SAFETY: as in `free`.
        unsafe {
            match (self.cancel, self.language) {
                (None, _) => {}
                (Some(it), Language::C) => code = it(self.extra_state, is_complete),
                (Some(it), Language::Fortran) => transmute::<CancelFn, FortranFn>(it)(
                    self.extra_state,
                    (&raw mut is_complete).cast(),
                    &raw mut code,
                ),
            }
        }
        code
    }

    fn query(self, status: NonNull<StoredStatus>) -> c_int {
        let (mut code, status) = (SUCCESS, status.as_ptr().cast());
        // SAFETY: as in `free`, and the status is of the program's ABI.
        unsafe {
            match (self.query, self.language) {
                (None, _) => {}
                (Some(it), Language::C) => code = it(self.extra_state, status),
                (Some(it), Language::Fortran) => {
                    transmute::<QueryFn, FortranFn>(it)(self.extra_state, status, &raw mut code)
                }
            }
        }
        code
    }
}

impl CompletedGrequest {
    /// Runs the callbacks, and passes the request's status to `give`. Returns the code of the last callback that
    /// failed, or success.
    pub fn run(self, give: impl FnOnce(StatusRef)) -> c_int {
        let Self { callbacks, is_collected } = self;
        let mut stored = StoredStatus::default();
        let address = NonNull::from(&mut stored);
        // SAFETY: it is not used past this function.
        let status = unsafe { StatusRef::new(address) };
        status.set(abi().ANY_SOURCE, abi().ANY_TAG, Length::new(0), false);
        let queried = callbacks.query(address);
        give(status);
        let freed = if is_collected { callbacks.free() } else { SUCCESS };
        if freed == SUCCESS { queried } else { freed }
    }
}
