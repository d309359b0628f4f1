//! All that differs between the ABIs: constants, the width of a handle, and the status.
//!
//! A process has one ABI, which is data that is chosen as the libraries load.

mod fortran;
mod handle;
mod number;
mod status;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ops::Deref;

pub use fortran::{Characters, Language};
pub use handle::{Handle, HandlePtr, HandleSlice, StoredHandle, is_narrow};
pub use number::{Number, NumberType};
pub use status::{StatusRef, StoredStatus};

/// The same in every ABI.
pub const SUCCESS: c_int = 0;

/// The value of a constant that the ABI lacks. No program passes it, as a number or as an address.
const ABSENT: i64 = i32::MIN as i64;

static CURRENT: SetAtLoad<Abi> = SetAtLoad::new(Abi::new(0, &[]));

/// What `table/constants.txt` does not say of an ABI.
#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    /// The latest version of MPI whose constants it has. Programs that find functions at run time go by it.
    pub version: (c_int, c_int),
    /// The bits of a register that belong to the handle in it.
    handle_mask: usize,
    /// Set in the handle of every object that a program makes, to tell it from predefined ones.
    pub user_handle_bits: usize,
    status: StatusLayout,
    /// The ABIs disagree on whether `MPI_MAX_INFO_KEY` counts the closing zero.
    pub longest_info_key: usize,
    /// How much larger the keys of predefined attributes are in Fortran.
    pub fortran_key_offset: c_int,
}

/// Where the parts of a status are, counted in `int`s.
#[derive(Clone, Copy)]
struct StatusLayout {
    words: usize,
    /// The index of `MPI_SOURCE`. `MPI_TAG` and `MPI_ERROR` follow.
    source: usize,
    /// The index of two words: the low 32 bits of the count of bytes, and then the count's other bits above a bit
    /// that means "cancelled". Programs built for MPICH may read these words.
    received: usize,
}

/// In the order of the columns of `table/constants.txt`.
pub const FAMILIES: [Family; 3] = [
    Family {
        name: "standard",
        version: (5, 0),
        handle_mask: usize::MAX,
        user_handle_bits: 0,
        status: StatusLayout { words: 8, source: 0, received: 3 },
        longest_info_key: 255,
        fortran_key_offset: 0,
    },
    Family {
        name: "MPICH",
        version: (5, 0),
        handle_mask: u32::MAX as usize,
        user_handle_bits: 0xc000_0000,
        status: StatusLayout { words: 5, source: 2, received: 0 },
        longest_info_key: 255,
        fortran_key_offset: 1,
    },
    Family {
        name: "Open MPI",
        version: (4, 0),
        handle_mask: usize::MAX,
        // A program that is not position-independent has its copies of the predefined objects below this.
        user_handle_bits: 0x4000_0000,
        status: StatusLayout { words: 6, source: 0, received: 4 },
        longest_info_key: 35,
        fortran_key_offset: 0,
    },
];

/// A binary interface of MPI. Its constants are its fields: `abi().COMM_WORLD`.
pub struct Abi {
    pub family: Family,
    constants: Constants,
    pub column: usize,
    /// The value of each row of [`ROWS`].
    values: [i64; ROWS.len()],
}

/// A row of `table/constants.txt`.
struct Row {
    name: &'static str,
    c_type: &'static str,
    values: [Value; FAMILIES.len()],
}

enum Value {
    Absent,
    Number(i64),
    /// The address of the library's object `index`, which Fortran knows as `number`.
    Object {
        index: usize,
        number: c_int,
    },
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// The process's ABI.
#[inline(always)]
pub fn abi() -> &'static Abi {
    CURRENT.get()
}

impl Abi {
    /// The ABI of `column`, whose library has its predefined objects at `addresses`.
    const fn new(column: usize, addresses: &[usize]) -> Self {
        let (mut values, mut at) = ([ABSENT; ROWS.len()], 0);
        while at < ROWS.len() {
            match ROWS[at].values[column] {
                Value::Absent => {}
                Value::Number(value) => values[at] = value,
                Value::Object { index, .. } => values[at] = addresses[index] as i64,
            }
            at += 1;
        }
        Self { family: FAMILIES[column], constants: Constants::new(&values), column, values }
    }

    /// Makes the ABI of `column` the process's ABI.
    ///
    /// # Safety
    /// As for [`SetAtLoad::set`].
    pub unsafe fn choose(column: usize, addresses: &[usize]) {
        // SAFETY: the caller makes the same promise.
        unsafe { CURRENT.set(Self::new(column, addresses)) }
    }

    /// The row and the value of each constant that this ABI has.
    fn constants(&self) -> impl Iterator<Item = (&'static Row, i64)> {
        ROWS.iter().zip(self.values).filter(|&(_, value)| value != ABSENT)
    }

    /// The value of the constant `name`. The layers below know their types, operations and error
    /// classes by their C names, so no list here repeats theirs.
    pub fn value_of(&self, name: &str) -> Option<i64> {
        self.constants().find(|(row, _)| row.name == name).map(|(_, value)| value)
    }

    /// The predefined handle `name`. If the ABI lacks that handle, the result names no object.
    pub fn handle_of(&self, name: &str) -> usize {
        self.value_of(name).unwrap_or(ABSENT) as usize
    }

    /// The names of the constants of this C type and value.
    pub fn names_of(&self, c_type: &str, value: i64) -> impl Iterator<Item = &'static str> {
        let is_it = move |(row, it): &(&Row, i64)| *it == value && row.c_type == c_type;
        self.constants().filter(is_it).map(|(row, _)| row.name)
    }

    /// The C type, the number in Fortran and the handle of each predefined handle that is an address.
    pub fn numbered_handles(&self) -> impl Iterator<Item = (&'static str, c_int, usize)> {
        self.constants().filter_map(|(row, value)| match row.values[self.column] {
            Value::Object { number, .. } => Some((row.c_type, number, value as usize)),
            _ => None,
        })
    }
}

impl Deref for Abi {
    type Target = Constants;

    #[inline(always)]
    fn deref(&self) -> &Constants {
        &self.constants
    }
}

/// A static that is written as the libraries load, and afterwards read with no synchronization.
pub struct SetAtLoad<T>(UnsafeCell<T>);

// SAFETY: the value changes only while nothing else uses it.
unsafe impl<T: Sync> Sync for SetAtLoad<T> {}

impl<T> SetAtLoad<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> &T {
        // SAFETY: see `set`.
        unsafe { &*self.0.get() }
    }

    /// # Safety
    /// No MPI call that reads the value has begun.
    pub unsafe fn set(&self, value: T) {
        // SAFETY: no reference to it exists yet.
        unsafe { *self.0.get() = value }
    }
}
