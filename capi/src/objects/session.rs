//! A session, with what only C attaches to one.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::Result;

use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::handles::{HandleKind, LockedTable, Object};

static SESSIONS: LockedTable<Arc<Session>> = LockedTable::new();

pub struct Session {
    pub shared: weft_comm::Session,
    pub handle: usize,
    pub handler: Mutex<Errhandler>,
    pub thread_level: c_int,
}

impl Object for Arc<Session> {
    const KIND: HandleKind = HandleKind::Session;
}

impl Session {
    /// Makes a session and gives it a handle.
    pub fn insert(handler: Errhandler, thread_level: c_int) -> Result<Arc<Self>> {
        let (shared, handler) = (weft_comm::Session::default(), Mutex::new(handler));
        SESSIONS.insert_with(|handle| Arc::new(Self { shared, handle, handler, thread_level }))
    }

    pub fn find(handle: usize) -> Option<Arc<Self>> {
        SESSIONS.get(handle)
    }

    /// Takes the session's handle back. Returns false if another call has already done so.
    pub fn release_handle(&self) -> bool {
        SESSIONS.remove(self.handle).is_some()
    }

    pub fn errhandler(&self) -> BoundErrhandler {
        (*self.handler.lock(), self.handle)
    }
}
