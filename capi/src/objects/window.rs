//! A window, with what only C attaches to one.

use std::ffi::{CString, c_int};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::Result;
use weft_rma::{self as window, Flavor};

use super::Held;
use super::attributes::{Attributes, Bearer};
use super::held::{Shelf, Shelved};
use super::info::Hints;
use super::table::{Kind, Object};
use crate::abi::abi;
use crate::error::Subject;
use crate::error::handlers::{Handler, Handling};

pub(super) static WINDOWS: Shelf<Window> = Shelf::new();

pub struct Window {
    window: window::Window,
    pub handle: usize,
    pub handler: Mutex<Handler>,
    pub name: Mutex<CString>,
    pub hints: Mutex<Hints>,
    pub own: OwnPart,
    attributes: Attributes,
}

/// The predefined attributes, at addresses that the program may keep.
pub struct OwnPart {
    pub address: usize,
    pub bytes: isize,
    pub unit_bytes: c_int,
    pub flavor: c_int,
}

impl Object for Window {
    const KIND: Kind = Kind::Win;
}

impl Shelved for Window {
    fn shelf() -> &'static Shelf<Self> {
        &WINDOWS
    }
}

impl Window {
    /// Gives `window` a handle. Its errors are fatal, whatever its communicator's are.
    pub fn insert(window: window::Window) -> Result<Arc<Self>> {
        window.comm().set_errors_are_fatal(true);
        let part = window.part(window.comm().rank())?;
        let own = OwnPart {
            address: part.start.expose_provenance(),
            bytes: part.bytes.cast_signed(),
            unit_bytes: part.unit_bytes.try_into().unwrap_or(abi().UNDEFINED),
            flavor: match window.flavor() {
                Flavor::Created => abi().WIN_FLAVOR_CREATE,
                Flavor::Allocated => abi().WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => abi().WIN_FLAVOR_SHARED,
                Flavor::Dynamic => abi().WIN_FLAVOR_DYNAMIC,
            },
        };
        let (handler, (name, hints, attributes)) =
            (Mutex::new(Handler::fatal()), Default::default());
        WINDOWS.insert(|handle| Self { window, handle, handler, name, hints, own, attributes })
    }

    #[inline(always)]
    pub fn find(handle: usize) -> Option<Held<Self>> {
        WINDOWS.find(handle)
    }

    /// One to keep for longer than it has a handle.
    pub fn share(handle: usize) -> Option<Arc<Self>> {
        WINDOWS.share(handle)
    }

    /// Waits for all its ranks, runs its attributes' callbacks and takes its handle back.
    pub fn free(&self) -> Result<()> {
        self.comm().runtime().block_on(self.window.free())?;
        self.delete_attributes()?;
        WINDOWS.remove(self.handle);
        Ok(())
    }

    pub fn handling(&self) -> Handling {
        (*self.handler.lock(), self.handle)
    }

    #[inline(always)]
    pub fn subject(&self) -> Subject {
        Subject::Win(self.handle)
    }
}

impl Bearer for Window {
    const KIND: Kind = Kind::Win;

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
