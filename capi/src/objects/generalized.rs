//! The callbacks of a generalized request. They are never run inside a guard.

use std::ffi::{c_int, c_void};

use weft_comm::Length;

use crate::abi::{Abi, Layout};

pub type QueryFn = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
pub type FreeFn = unsafe extern "C" fn(*mut c_void) -> c_int;
pub type CancelFn = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;

/// Each method returns its callback's code. One that is absent succeeds.
#[derive(Clone, Copy)]
pub struct Callbacks {
    pub query: Option<QueryFn>,
    pub free: Option<FreeFn>,
    pub cancel: Option<CancelFn>,
    pub extra_state: *mut c_void,
}

// SAFETY: the pointer is the program's, which may call from any thread that its level allows.
unsafe impl Send for Callbacks {}

/// What is left to do for a generalized request that has been found complete.
pub struct Ending {
    pub callbacks: Callbacks,
    /// Whether the request is gone, and was not only looked at.
    pub is_collected: bool,
}

impl Callbacks {
    pub fn free<A: Abi>(self) -> c_int {
        // SAFETY: the program gave this function and its state together.
        self.free.map_or(A::SUCCESS, |free| unsafe { free(self.extra_state) })
    }

    pub fn cancel<A: Abi>(self, is_complete: bool) -> c_int {
        // SAFETY: as in `free`.
        self.cancel.map_or(A::SUCCESS, |it| unsafe { it(self.extra_state, is_complete.into()) })
    }
}

impl Ending {
    /// Returns the request's status, and the code of the last callback that failed.
    pub fn run<A: Abi>(self) -> (A::Status, c_int) {
        let Self { callbacks, is_collected } = self;
        let mut status = A::Status::default();
        status.set(A::ANY_SOURCE, A::ANY_TAG, Length::new(0), false);
        // SAFETY: as in `free`, and the status is of the program's ABI.
        let query =
            |query: QueryFn| unsafe { query(callbacks.extra_state, (&raw mut status).cast()) };
        let queried = callbacks.query.map_or(A::SUCCESS, query);
        let freed = if is_collected { callbacks.free::<A>() } else { A::SUCCESS };
        (status, if freed == A::SUCCESS { queried } else { freed })
    }
}
