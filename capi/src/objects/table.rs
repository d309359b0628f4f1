//! Handles of the objects that a program makes: an index into a table, under bits that name it.

use slab::Slab;
use weft_comm::{Error, Result, error};

use crate::abi::Abi;

const INDEX_BITS: u32 = 26;

/// The first index that no table gives out, which is therefore free for a special handle.
pub const SPARE_INDEX: usize = (1 << INDEX_BITS) - 1;

/// What a handle names. Four bits hold it, and where MPICH has a number for a kind, it is that.
#[derive(Clone, Copy)]
pub enum Kind {
    Errhandler = 0x5,
    Request = 0xb,
    Message = 0xc,
}

impl Kind {
    #[inline(always)]
    pub const fn handle<A: Abi>(self, index: usize) -> usize {
        (A::MADE_BITS | (self as usize) << INDEX_BITS) + index
    }

    /// For a handle of another kind, this is past the end of any table.
    #[inline(always)]
    pub fn index<A: Abi>(self, handle: usize) -> usize {
        handle.wrapping_sub(self.handle::<A>(0))
    }
}

/// An object that a table can hold.
pub trait Object {
    const KIND: Kind;
}

/// The live objects of one kind.
pub struct Table<T>(Slab<T>);

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self(Slab::new())
    }

    /// Returns the object's handle.
    #[inline(always)]
    pub fn insert<A: Abi>(&mut self, object: T) -> Result<usize> {
        if self.0.vacant_key() == SPARE_INDEX {
            return Err(full());
        }
        Ok(T::KIND.handle::<A>(self.0.insert(object)))
    }

    #[inline(always)]
    pub fn get<A: Abi>(&mut self, handle: usize) -> Option<&mut T> {
        self.0.get_mut(T::KIND.index::<A>(handle))
    }

    #[inline(always)]
    pub fn remove<A: Abi>(&mut self, handle: usize) -> Option<T> {
        self.0.try_remove(T::KIND.index::<A>(handle))
    }
}

#[cold]
fn full() -> Error {
    error!(NoMem, "{SPARE_INDEX} handles of one kind are in use, which is the limit: free some")
}
