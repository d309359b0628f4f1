//! Handles as a program holds them: an `int` or a pointer. Inside this library a handle is a plain word.

use std::ptr::NonNull;

use super::abi;

/// A handle that is passed by value, in a register. In an ABI whose handles are `int`s, the register's upper half is
/// undefined.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    #[inline(always)]
    pub fn word(self) -> usize {
        self.0 & abi().family.handle_mask
    }

    #[inline(always)]
    pub fn from_word(word: usize) -> Self {
        Self(word)
    }
}

/// A handle in memory. In an ABI whose handles are `int`s, the program's variable has only four bytes.
#[repr(C)]
pub union StoredHandle {
    narrow: u32,
    wide: usize,
}

impl StoredHandle {
    #[inline(always)]
    pub fn new(word: usize) -> Self {
        if is_narrow() { Self { narrow: word as u32 } } else { Self { wide: word } }
    }
}

/// Whether the ABI's handles are `int`s.
#[inline(always)]
pub fn is_narrow() -> bool {
    abi().family.handle_mask != usize::MAX
}

/// A pointer to the program's variable that holds a handle.
#[derive(Clone, Copy)]
pub struct HandlePtr {
    address: NonNull<StoredHandle>,
    /// A copy of [`is_narrow`], so that a loop need not load the ABI again after each store.
    is_narrow: bool,
}

impl HandlePtr {
    /// # Safety
    /// `address` is that of a handle for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(address: NonNull<StoredHandle>) -> Self {
        Self { address, is_narrow: is_narrow() }
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        let Self { address, is_narrow } = self;
        // SAFETY: the caller of `new` vouched for the address.
        unsafe {
            if is_narrow { address.cast::<u32>().read() as usize } else { address.cast().read() }
        }
    }

    #[inline(always)]
    pub fn set(self, word: usize) {
        let Self { address, is_narrow } = self;
        // SAFETY: as in `get`.
        unsafe {
            if is_narrow { address.cast().write(word as u32) } else { address.cast().write(word) }
        }
    }

    /// # Safety
    /// This is the first of more than `index` handles.
    #[inline(always)]
    unsafe fn add(self, index: usize) -> Self {
        let stride = if self.is_narrow { size_of::<u32>() } else { size_of::<usize>() };
        // SAFETY: the caller vouches for the array.
        Self { address: unsafe { self.address.byte_add(index * stride) }, ..self }
    }
}

/// The program's array of handles.
#[derive(Clone, Copy)]
pub struct HandleSlice {
    first: NonNull<StoredHandle>,
    len: usize,
}

impl HandleSlice {
    pub const NONE: Self = Self { first: NonNull::dangling(), len: 0 };

    /// # Safety
    /// `first` is the address of `len` handles for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(first: NonNull<StoredHandle>, len: usize) -> Self {
        Self { first, len }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> Option<HandlePtr> {
        // SAFETY: it is inside the array.
        (index < self.len).then(|| unsafe { HandlePtr::new(self.first).add(index) })
    }

    /// The handles from index `first` on, with their indices.
    #[inline(always)]
    pub fn starting_at(self, first: usize) -> impl Iterator<Item = (usize, HandlePtr)> {
        self.of_width(first, is_narrow())
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = HandlePtr> {
        self.starting_at(0).map(|(_, variable)| variable)
    }

    /// The first index from `first` on for which `is_it` is true. The loop is compiled once for each width of
    /// handle, since `MPI_Waitall` spends its time there.
    #[inline(always)]
    pub fn position(
        self,
        first: usize,
        is_it: impl FnMut(usize, HandlePtr) -> bool,
    ) -> Option<usize> {
        #[inline(always)]
        fn search(
            all: impl Iterator<Item = (usize, HandlePtr)>,
            mut is_it: impl FnMut(usize, HandlePtr) -> bool,
        ) -> Option<usize> {
            for (index, variable) in all {
                if is_it(index, variable) {
                    return Some(index);
                }
            }
            None
        }
        match is_narrow() {
            true => search(self.of_width(first, true), is_it),
            false => search(self.of_width(first, false), is_it),
        }
    }

    #[inline(always)]
    fn of_width(self, first: usize, is_narrow: bool) -> impl Iterator<Item = (usize, HandlePtr)> {
        let start = HandlePtr { address: self.first, is_narrow };
        // SAFETY: each is inside the array.
        (first..self.len).map(move |index| (index, unsafe { start.add(index) }))
    }
}

impl From<HandlePtr> for HandleSlice {
    #[inline(always)]
    fn from(variable: HandlePtr) -> Self {
        Self { first: variable.address, len: 1 }
    }
}
