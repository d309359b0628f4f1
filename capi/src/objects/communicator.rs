//! A communicator, with what only C attaches to one.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Comm, Guard, Result, Session};

use super::attributes::{Attributes, Bearer};
use super::info::Hints;
use super::table::{Kind, Object, Table};
use super::{Held, process, requests};
use crate::abi::Abi;
use crate::error::Subject;
use crate::error::handlers::{Handler, Handling};

pub(super) static COMMUNICATORS: Guard<Table<Arc<Communicator>>> = Guard::new(Table::new());

pub struct Communicator {
    comm: Comm,
    pub handle: usize,
    pub handler: Mutex<Handler>,
    name: Mutex<CString>,
    pub hints: Mutex<Hints>,
    attributes: Attributes,
}

impl Object for Arc<Communicator> {
    const KIND: Kind = Kind::Comm;
}

impl Communicator {
    pub fn new(comm: Comm, handle: usize, handler: Handler, name: &CStr) -> Self {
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
    pub fn adopt<A: Abi>(&self, comm: Comm) -> Result<Arc<Self>> {
        Self::insert::<A>(comm, self.handling().0)
    }

    /// Gives `comm` a handle.
    pub fn insert<A: Abi>(comm: Comm, handler: Handler) -> Result<Arc<Self>> {
        COMMUNICATORS.with(|table| {
            let child = Arc::new(Self::new(comm, table.next_handle::<A>(), handler, c""));
            table.insert::<A>(Arc::clone(&child)).map(|_| child)
        })
    }

    /// Runs its attributes' callbacks and takes its handle back. Operations on it go on.
    pub fn free<A: Abi>(&self) -> Result<()> {
        self.delete_attributes::<A>()?;
        requests::orphan(self);
        drop(COMMUNICATORS.with(|table| table.remove::<A>(self.handle)));
        Ok(())
    }

    #[inline(always)]
    pub fn find<A: Abi>(handle: usize) -> Option<Held> {
        if handle == A::COMM_WORLD {
            return Some(Held::forever(&process::with_world()?.world));
        }
        Self::find_other::<A>(handle)
    }

    #[inline(never)]
    fn find_other<A: Abi>(handle: usize) -> Option<Held> {
        if handle == A::COMM_SELF {
            return Some(Held::forever(&process::with_world()?.alone));
        }
        Held::find::<A>(&COMMUNICATORS, handle)
    }

    /// A communicator that the program made, to keep for longer than it has a handle.
    pub fn share<A: Abi>(handle: usize) -> Option<Arc<Self>> {
        COMMUNICATORS.with(|table| table.get::<A>(handle).cloned())
    }

    /// Those that descend from `session`.
    pub fn all_of(session: &Session) -> Vec<Arc<Self>> {
        COMMUNICATORS.with(|table| {
            table
                .objects()
                .filter(|it| it.session() == Some(session))
                .map(|it| it.clone())
                .collect()
        })
    }

    pub fn name(&self) -> CString {
        self.name.lock().clone()
    }

    pub fn rename(&self, name: &CStr) {
        self.comm.set_name(&name.to_string_lossy());
        *self.name.lock() = name.into();
    }

    pub fn handling(&self) -> Handling {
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
