//! Values by small index, for the paths that every message takes.
//!
//! It is `slab::Slab` with one difference: a value is written and read where it lies. A slab copies
//! it through the stack, and such a load waits for every earlier store, those to a peer's cache
//! lines included.

use std::ops::{Index, IndexMut};

/// Values by an index that is reused once it is free.
pub struct Arena<T> {
    slots: Vec<Slot<T>>,
    /// The number of slots, if none is vacant.
    first_vacant: u32,
    len: u32,
}

struct Slot<T> {
    value: Option<T>,
    next_vacant: u32,
}

impl<T> Arena<T> {
    /// An empty one.
    pub const fn new() -> Self {
        Self { slots: Vec::new(), first_vacant: 0, len: 0 }
    }

    /// Whether it holds nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// The most values that it has held at once. To visit all takes as many steps.
    #[inline]
    pub fn peak(&self) -> usize {
        self.slots.len()
    }

    /// Returns the value's index.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> usize {
        let index = self.first_vacant as usize;
        if index >= self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[index];
        // A vacant slot holds nothing to drop.
        std::mem::forget(slot.value.replace(value));
        self.first_vacant = slot.next_vacant;
        self.len += 1;
        index
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot { value: None, next_vacant: self.first_vacant + 1 });
    }

    /// Takes the value at `index`, if there is one.
    #[inline(always)]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        self.remove_if(index, |_| true)
    }

    /// Takes the value at `index`, if there is one and it `is_wanted`.
    #[inline(always)]
    pub fn remove_if(&mut self, index: usize, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let slot = self.slots.get_mut(index)?;
        let value = slot.value.take_if(|value| is_wanted(value))?;
        slot.next_vacant = std::mem::replace(&mut self.first_vacant, index as u32);
        self.len -= 1;
        Some(value)
    }

    /// The value at `index`, if there is one.
    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.slots.get_mut(index)?.value.as_mut()
    }

    /// Each value, with its index.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.slots.iter().enumerate().filter_map(|(at, slot)| Some((at, slot.value.as_ref()?)))
    }
}

impl<T> Index<usize> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.slots[index].value.as_ref().expect("the index is in use")
    }
}

impl<T> IndexMut<usize> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}
