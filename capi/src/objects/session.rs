//! A session, with what only C attaches to one.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::Result;

use super::registry::Registry;
use super::table::{Kind, Object};
use super::{Communicator, life, process};
use crate::abi::Abi;
use crate::error::handlers::{Handler, Handling};

static SESSIONS: Registry<Arc<Session>> = Registry::new();

pub struct Session {
    pub shared: weft_comm::Session,
    pub handle: usize,
    pub handler: Mutex<Handler>,
    pub thread_level: c_int,
}

impl Object for Arc<Session> {
    const KIND: Kind = Kind::Session;
}

impl Session {
    /// Joins the job if this process has not yet, for the function `call`.
    pub fn open<A: Abi>(
        handler: Handler,
        thread_level: c_int,
        call: &'static str,
    ) -> Result<Arc<Self>> {
        life::begin_session::<A>(thread_level, call)?;
        let (shared, handler) = (weft_comm::Session::default(), Mutex::new(handler));
        SESSIONS.insert_with::<A>(|handle| Arc::new(Self { shared, handle, handler, thread_level }))
    }

    pub fn find<A: Abi>(handle: usize) -> Option<Arc<Self>> {
        SESSIONS.get::<A>(handle)
    }

    /// Frees the communicators that it still has, once their other processes come to do the same.
    pub fn close<A: Abi>(&self) -> Result<()> {
        let (runtime, comms) = (process::runtime()?, Communicator::all_of(&self.shared));
        // Processes hold them in different orders, so none is waited for until all have started.
        let barriers: Vec<_> = comms.iter().map(|comm| comm.barrier().start()).collect();
        barriers.into_iter().try_for_each(|barrier| runtime.wait(barrier).result().map(drop))?;
        self.shared.send_buffer().detach(runtime);
        // The callbacks of one may free another.
        let has_handle = |comm: &&Arc<Communicator>| {
            Communicator::share::<A>(comm.handle).is_some_and(|it| Arc::ptr_eq(&it, comm))
        };
        comms.iter().filter(has_handle).try_for_each(|comm| comm.free::<A>())?;
        if SESSIONS.remove::<A>(self.handle).is_some() {
            life::end_session();
        }
        Ok(())
    }

    pub fn handling(&self) -> Handling {
        (*self.handler.lock(), self.handle)
    }
}
