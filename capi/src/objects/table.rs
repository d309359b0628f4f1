//! Handles of the objects that a program makes: an index into a table, under bits that name it.

use weft_comm::{Result, error};

use crate::abi::Abi;

const INDEX_BITS: u32 = 26;

/// The first index that no table gives out, which is therefore free for a special handle.
pub const SPARE_INDEX: usize = (1 << INDEX_BITS) - 1;

/// What a handle names. Four bits hold it, and where MPICH has a number for a kind, it is that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Comm = 0x1,
    Group = 0x2,
    Datatype = 0x3,
    File = 0x4,
    Errhandler = 0x5,
    Op = 0x6,
    Info = 0x7,
    Win = 0x8,
    Keyval = 0x9,
    Request = 0xb,
    Message = 0xc,
    Session = 0xe,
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

/// The live objects of one kind. Unlike a `Slab`, it inserts and removes without a call.
pub struct Table<T> {
    slots: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }

    /// The handle that the next object will get.
    pub fn next_handle<A: Abi>(&self) -> usize {
        T::KIND.handle::<A>(self.vacant.last().copied().unwrap_or(self.slots.len()))
    }

    /// Returns the object's handle.
    #[inline(always)]
    pub fn insert<A: Abi>(&mut self, object: T) -> Result<usize> {
        self.insert_with::<A>(|| object)
    }

    /// Has the object made in its slot. One that is made first passes through the stack.
    #[inline(always)]
    pub fn insert_with<A: Abi>(&mut self, make: impl FnOnce() -> T) -> Result<usize> {
        let index = self.vacant.pop().map_or_else(|| self.grow(), Ok)?;
        let slot = &mut self.slots[index];
        // A vacant slot has nothing to drop.
        std::mem::forget(slot.replace(make()));
        Ok(T::KIND.handle::<A>(index))
    }

    #[inline(always)]
    pub fn get<A: Abi>(&mut self, handle: usize) -> Option<&mut T> {
        self.slots.get_mut(T::KIND.index::<A>(handle))?.as_mut()
    }

    pub fn objects(&mut self) -> impl Iterator<Item = &mut T> {
        let live = self.slots.len() - self.vacant.len();
        self.slots.iter_mut().flatten().take(live)
    }

    /// Frees the slot of an object that has nothing to drop, which is quicker than to take it out.
    #[inline(always)]
    pub fn forget<A: Abi>(&mut self, handle: usize) {
        let index = T::KIND.index::<A>(handle);
        std::mem::forget(self.slots[index].take());
        self.vacant.push(index);
    }

    pub fn remove<A: Abi>(&mut self, handle: usize) -> Option<T> {
        let index = T::KIND.index::<A>(handle);
        self.slots.get_mut(index)?.take().inspect(|_| self.vacant.push(index))
    }

    /// Adds a slot, and returns its index.
    #[cold]
    fn grow(&mut self) -> Result<usize> {
        let index = self.slots.len();
        if index == SPARE_INDEX {
            return Err(error!(NoMem, "{index} handles of one kind are the limit: free some"));
        }
        self.slots.push(None);
        Ok(index)
    }
}
