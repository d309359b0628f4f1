//! A communicator, with what only C attaches to one.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Comm, Result, Session};

use super::attributes::{Attributes, HasAttributes};
use super::info::Hints;
use super::requests;
use crate::abi::abi;
use crate::error::ErrorTarget;
use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::handles::{Borrowed, GuardedTable, HandleKind, InGuardedTable, Object};
use crate::process;

pub static COMMUNICATORS: GuardedTable<Communicator> = GuardedTable::new();

pub struct Communicator {
    comm: Comm,
    pub handle: usize,
    pub handler: Mutex<Errhandler>,
    name: Mutex<CString>,
    pub hints: Mutex<Hints>,
    attributes: Attributes,
}

impl Object for Communicator {
    const KIND: HandleKind = HandleKind::Comm;
}

impl InGuardedTable for Communicator {
    fn table() -> &'static GuardedTable<Self> {
        &COMMUNICATORS
    }
}

impl Communicator {
    pub fn new(comm: Comm, handle: usize, handler: Errhandler, name: &CStr) -> Self {
        comm.set_errors_are_fatal(handler.is_fatal());
        comm.set_name(&name.to_string_lossy());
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
    pub fn adopt(&self, comm: Comm) -> Result<Arc<Self>> {
        Self::insert(comm, self.errhandler().0)
    }

    /// Gives `comm` a handle.
    pub fn insert(comm: Comm, handler: Errhandler) -> Result<Arc<Self>> {
        let made = COMMUNICATORS.insert(|handle| Self::new(comm, handle, handler, c""))?;
        requests::disown(made.handle);
        Ok(made)
    }

    /// Runs its attributes' callbacks and takes its handle back. Operations on it go on.
    pub fn free(&self) -> Result<()> {
        self.delete_attributes()?;
        requests::orphan(self);
        COMMUNICATORS.remove(self.handle);
        Ok(())
    }

    #[inline(always)]
    pub fn find(handle: usize) -> Option<Borrowed<Communicator>> {
        if handle == abi().COMM_WORLD {
            return Some(Borrowed::forever(&process::with_world()?.world));
        }
        Self::find_other(handle)
    }

    #[inline(never)]
    fn find_other(handle: usize) -> Option<Borrowed<Communicator>> {
        if handle == abi().COMM_SELF {
            return Some(Borrowed::forever(&process::with_world()?.alone));
        }
        COMMUNICATORS.find(handle)
    }

    /// A communicator that the program made, to keep for longer than it has a handle.
    pub fn find_owned(handle: usize) -> Option<Arc<Self>> {
        COMMUNICATORS.find_owned(handle)
    }

    /// Those that descend from `session`.
    pub fn all_of(session: &Session) -> Vec<Arc<Self>> {
        COMMUNICATORS.find_all_owned(|it| it.session() == Some(session))
    }

    pub fn name(&self) -> CString {
        self.name.lock().clone()
    }

    pub fn rename(&self, name: &CStr) {
        self.comm.set_name(&name.to_string_lossy());
        *self.name.lock() = name.into();
    }

    pub fn errhandler(&self) -> BoundErrhandler {
        (*self.handler.lock(), self.handle)
    }

    #[inline(always)]
    pub fn error_target(&self) -> ErrorTarget {
        ErrorTarget::Comm(self.handle)
    }
}

impl HasAttributes for Communicator {
    const KIND: HandleKind = HandleKind::Comm;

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
