//! A session, with what only C attaches to one.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::Result;

use super::Communicator;
use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::handles::{HandleKind, LockedTable, Object};
use crate::process::{self, init};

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
    /// Joins the job if this process has not yet, for the function `call`.
    pub fn open(handler: Errhandler, thread_level: c_int, call: &'static str) -> Result<Arc<Self>> {
        init::begin_session(thread_level, call)?;
        let (shared, handler) = (weft_comm::Session::default(), Mutex::new(handler));
        SESSIONS.insert_with(|handle| Arc::new(Self { shared, handle, handler, thread_level }))
    }

    pub fn find(handle: usize) -> Option<Arc<Self>> {
        SESSIONS.get(handle)
    }

    /// Waits until none of the program's buffers is in use, and frees the communicators that are left.
    pub fn close(&self) -> Result<()> {
        if !process::get()?.is_forked() {
            self.finish()?;
        }
        SESSIONS.remove(self.handle).map_or(Ok(()), |_| init::end_session())
    }

    fn finish(&self) -> Result<()> {
        self.shared.finish_sends(process::runtime()?)?;
        let comms = Communicator::all_of(&self.shared);
        // The callbacks of one may free another.
        let has_handle = |comm: &&Arc<Communicator>| {
            Communicator::find_owned(comm.handle).is_some_and(|it| Arc::ptr_eq(&it, comm))
        };
        comms.iter().filter(has_handle).try_for_each(|comm| comm.free())
    }

    pub fn errhandler(&self) -> BoundErrhandler {
        (*self.handler.lock(), self.handle)
    }
}
