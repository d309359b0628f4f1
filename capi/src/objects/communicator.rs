//! A communicator, with what only C attaches to one.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Comm, Guard, Result};

use super::attributes::{Attributes, Bearer};
use super::info::Hints;
use super::process::{self, Process};
use super::requests;
use super::table::{Kind, Object, Table};
use crate::abi::Abi;
use crate::error::Subject;
use crate::error::handlers::Handler;

pub(super) static COMMUNICATORS: Guard<Table<Arc<Communicator>>> = Guard::new(Table::new());

pub struct Communicator {
    comm: Comm,
    pub handle: usize,
    pub handler: Mutex<Handler>,
    pub name: Mutex<CString>,
    pub hints: Mutex<Hints>,
    attributes: Attributes,
}

impl Object for Arc<Communicator> {
    const KIND: Kind = Kind::Comm;
}

/// A communicator for the length of one call.
pub struct Held {
    communicator: NonNull<Communicator>,
    /// Only if another thread might free it meanwhile, since counting costs more than a send's checks.
    _share: Option<Arc<Communicator>>,
}

impl Communicator {
    pub fn new(comm: Comm, handle: usize, handler: Handler, name: &CStr) -> Self {
        let (handler, name) = (Mutex::new(handler), Mutex::new(name.into()));
        Self {
            comm,
            handle,
            handler,
            name,
            hints: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    /// Gives `comm`, which was made from this one, a handle and this one's error handler.
    pub fn adopt<A: Abi>(&self, comm: Comm) -> Result<Arc<Self>> {
        let handler = *self.handler.lock();
        COMMUNICATORS.with(|table| {
            let child = Arc::new(Self::new(comm, table.next_handle::<A>(), handler, c""));
            table.insert::<A>(Arc::clone(&child)).map(|_| child)
        })
    }

    /// Runs its attributes' callbacks and takes its handle back. Operations on it go on.
    pub fn free<A: Abi>(&self) -> Result<()> {
        self.delete_attributes::<A>()?;
        requests::reassign(self.subject(), Subject::FreedComm(*self.handler.lock()));
        drop(COMMUNICATORS.with(|table| table.remove::<A>(self.handle)));
        Ok(())
    }

    #[inline(always)]
    pub fn find<A: Abi>(handle: usize) -> Option<Held> {
        let process = process::running()?;
        if handle == A::COMM_WORLD {
            return Some(Held { communicator: NonNull::from(&process.world), _share: None });
        }
        Self::find_other::<A>(process, handle)
    }

    #[inline(never)]
    fn find_other<A: Abi>(process: &'static Process, handle: usize) -> Option<Held> {
        if handle == A::COMM_SELF {
            return Some(Held { communicator: NonNull::from(&process.alone), _share: None });
        }
        COMMUNICATORS.with(|table| {
            let found = &*table.get::<A>(handle)?;
            let share = (process.thread_level == A::THREAD_MULTIPLE).then(|| Arc::clone(found));
            Some(Held { communicator: NonNull::from(&**found), _share: share })
        })
    }

    /// A communicator that the program made, to keep for longer than it has a handle.
    pub fn share<A: Abi>(handle: usize) -> Option<Arc<Self>> {
        COMMUNICATORS.with(|table| table.get::<A>(handle).cloned())
    }

    /// Its error handler and its handle.
    pub fn handling(&self) -> (Handler, usize) {
        (*self.handler.lock(), self.handle)
    }

    #[inline(always)]
    pub fn subject(&self) -> Subject {
        Subject::Comm(self.handle)
    }
}

impl Bearer for Communicator {
    const KIND: Kind = Kind::Comm;

    fn handle(&self) -> usize {
        self.handle
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Deref for Held {
    type Target = Communicator;

    #[inline(always)]
    fn deref(&self) -> &Communicator {
        // SAFETY: it is static, or shared with us, or else only this thread calls MPI until the call
        // ends, and so nothing takes it from the table.
        unsafe { self.communicator.as_ref() }
    }
}
