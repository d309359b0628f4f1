//! A window, with what only C attaches to one.

use std::ffi::{CString, c_int};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{ObjectHints, Result};
use weft_rma::{self as window, Flavor};

use super::attributes::{Attributes, HasAttributes};
use crate::abi::abi;
use crate::error::handlers::{BoundErrhandler, Errhandler};
use crate::error::{ErrorTarget, Failure};
use crate::handles::{Borrowed, GuardedTable, HandleKind, InGuardedTable, Object};

pub static WINDOWS: GuardedTable<Window> = GuardedTable::new();

pub struct Window {
    window: window::Window,
    pub handle: usize,
    pub handler: Mutex<Errhandler>,
    pub name: Mutex<CString>,
    pub hints: ObjectHints,
    pub own: PredefinedAttributes,
    attributes: Attributes,
}

/// The predefined attributes, at addresses that the program may keep.
pub struct PredefinedAttributes {
    pub address: usize,
    pub bytes: isize,
    pub unit_bytes: c_int,
    pub flavor: c_int,
}

impl Object for Window {
    const KIND: HandleKind = HandleKind::Win;
}

impl InGuardedTable for Window {
    fn table() -> &'static GuardedTable<Self> {
        &WINDOWS
    }
}

impl Window {
    /// Gives `window` a handle. A new window's errors are fatal, whatever its communicator's handler is.
    pub fn insert(window: window::Window) -> Result<Arc<Self>> {
        window.comm().set_errors_are_fatal(true);
        let part = window.part(window.comm().rank())?;
        let own = PredefinedAttributes {
            address: window.own_start().expose_provenance(),
            bytes: part.bytes.cast_signed(),
            unit_bytes: part.unit_bytes.try_into().unwrap_or(abi().UNDEFINED),
            flavor: match window.flavor() {
                Flavor::Created => abi().WIN_FLAVOR_CREATE,
                Flavor::Allocated => abi().WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => abi().WIN_FLAVOR_SHARED,
                Flavor::Dynamic => abi().WIN_FLAVOR_DYNAMIC,
            },
        };
        let (handler, hints) = (Mutex::new(Errhandler::fatal()), ObjectHints::of_window());
        let (name, attributes) = Default::default();
        WINDOWS.insert(weft_comm::WorkerId::DEFAULT, |handle| Self {
            window,
            handle,
            handler,
            name,
            hints,
            own,
            attributes,
        })
    }

    #[inline(always)]
    pub fn find(handle: usize) -> Option<Borrowed<Self>> {
        WINDOWS.find(handle)
    }

    /// A reference that keeps a window alive even if its handle is freed.
    pub fn find_owned(handle: usize) -> Option<Arc<Self>> {
        WINDOWS.find_owned(handle)
    }

    /// Waits for all the window's ranks, deletes its attributes and frees its handle.
    pub fn free(&self) -> Result<(), Failure> {
        self.comm().runtime().block_on(self.window.free())?;
        self.delete_attributes()?;
        WINDOWS.remove(self.handle);
        Ok(())
    }

    pub fn errhandler(&self) -> BoundErrhandler {
        (*self.handler.lock(), self.handle)
    }

    #[inline(always)]
    pub fn error_target(&self) -> ErrorTarget {
        ErrorTarget::Win(self.handle)
    }
}

impl HasAttributes for Window {
    const KIND: HandleKind = HandleKind::Win;

    fn handle(&self) -> usize {
        self.handle
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Deref for Window {
    type Target = window::Window;

    #[inline(always)]
    fn deref(&self) -> &window::Window {
        &self.window
    }
}
