//! A handle table behind a mutex, for a kind of object that no fast path looks up.

use parking_lot::Mutex;
use weft_comm::Result;

use super::{HandleTable, Object};

/// The table hands out clones, so no object is used or dropped under its lock.
pub struct LockedTable<T>(Mutex<HandleTable<T>>);

impl<T: Object + Clone> LockedTable<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(HandleTable::new()))
    }

    /// Returns the object's handle.
    pub fn insert(&self, object: T) -> Result<usize> {
        self.0.lock().insert(object)
    }

    /// Inserts the object that `make` returns when given the new handle, and returns that object.
    pub fn insert_with(&self, make: impl FnOnce(usize) -> T) -> Result<T> {
        let mut table = self.0.lock();
        let object = make(table.next_handle(weft_comm::WorkerId::DEFAULT)?);
        table.insert(object.clone()).map(|_| object)
    }

    pub fn get(&self, handle: usize) -> Option<T> {
        self.0.lock().get(handle).cloned()
    }

    pub fn remove(&self, handle: usize) -> Option<T> {
        self.0.lock().remove(handle)
    }
}
