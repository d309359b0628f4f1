//! A communicator, with what only C attaches to one.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use weft_comm::{Comm, ObjectHints, Result, Session};

use super::attributes::{Attributes, HasAttributes};
use super::requests;
use crate::abi::abi;
use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::error::{ErrorTarget, Failure};
use crate::handles::{Borrowed, GuardedTable, HandleKind, InGuardedTable, Object};

pub static COMMUNICATORS: GuardedTable<Communicator> = GuardedTable::new();

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`. They are null except from `MPI_Init` to `MPI_Finalize`.
static PREDEFINED: [AtomicPtr<Communicator>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];

pub struct Communicator {
    comm: Comm,
    pub handle: usize,
    pub handler: Mutex<Errhandler>,
    name: Mutex<CString>,
    pub hints: ObjectHints,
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
            hints: ObjectHints::of_communicator(),
            attributes: Attributes::default(),
        }
    }

    /// Gives `comm`, which was made from this communicator, a handle and this communicator's error handler.
    pub fn insert_child(&self, comm: Comm) -> Result<Arc<Self>> {
        Self::insert(comm, self.errhandler().0)
    }

    /// Gives `comm` a handle.
    pub fn insert(comm: Comm, handler: Errhandler) -> Result<Arc<Self>> {
        let made = COMMUNICATORS
            .insert(comm.message_worker().id(), |handle| Self::new(comm, handle, handler, c""))?;
        requests::note_new_comm(made.handle);
        Ok(made)
    }

    /// Deletes the communicator's attributes and frees its handle. Operations on it go on.
    pub fn free(&self) -> Result<(), Failure> {
        self.delete_attributes()?;
        requests::note_freed_comm(
            self.handle,
            self.errhandler().0.error_target(),
            self.session().cloned(),
        );
        COMMUNICATORS.remove(self.handle);
        Ok(())
    }

    #[inline(always)]
    pub fn find(handle: usize) -> Option<Borrowed<Communicator>> {
        if handle == abi().COMM_WORLD {
            return Self::world().map(Borrowed::forever);
        } else if handle == abi().COMM_SELF {
            return Self::predefined(1).map(Borrowed::forever);
        }
        COMMUNICATORS.find(handle)
    }

    /// A reference that keeps a communicator alive even if its handle is freed. `None` for a predefined one.
    pub fn find_owned(handle: usize) -> Option<Arc<Self>> {
        COMMUNICATORS.find_owned(handle)
    }

    /// Sets `MPI_COMM_WORLD` and `MPI_COMM_SELF`, or makes their handles invalid.
    pub fn set_predefined(both: Option<[&'static Self; 2]>) {
        let both = both.map_or([ptr::null(); 2], |both| both.map(ptr::from_ref));
        PREDEFINED.iter().zip(both).for_each(|(it, comm)| it.store(comm.cast_mut(), Release));
    }

    /// `MPI_COMM_WORLD`, from `MPI_Init` to `MPI_Finalize`.
    #[inline(always)]
    pub fn world() -> Option<&'static Self> {
        Self::predefined(0)
    }

    #[inline(always)]
    fn predefined(index: usize) -> Option<&'static Self> {
        // SAFETY: the pointer is null, or came from a `'static` reference.
        unsafe { PREDEFINED[index].load(Acquire).as_ref() }
    }

    /// The session of the communicator that has `handle`.
    pub fn session_of(handle: usize) -> Option<Session> {
        Self::find(handle)?.session().cloned()
    }

    /// Frees the communicators that descend from `session`.
    pub fn free_all_of(session: &Session) -> Result<(), Failure> {
        let comms = COMMUNICATORS.find_all_owned(|it| it.session() == Some(session));
        // The attribute callbacks of one communicator may free another.
        let has_handle = |comm: &&Arc<Self>| {
            Self::find_owned(comm.handle).is_some_and(|it| Arc::ptr_eq(&it, comm))
        };
        comms.iter().filter(has_handle).try_for_each(|comm| comm.free())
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
