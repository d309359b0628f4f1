//! Checks and translates arguments. Each kind in `table/kinds.txt` is a method of [`Check`].
//!
//! # Safety
//! The unsafe methods trust what no library can test: that a pointer which is neither null nor one
//! of MPI's special values leads to as much memory as the standard says, for as long as it says.
//! What they return is safe to use during the call, so the functions' bodies need no `unsafe`.
//! Where an array's length depends on other arguments, a body gives the one that the standard does.

mod arrays;
mod attributes;
mod blocks;
mod buffers;
mod callbacks;
mod files;
mod fortran;
mod numbers;
mod objects;
mod outputs;
mod processes;
mod requests;
mod statuses;
mod texts;
mod tools;
mod windows;

use std::fmt::Display;
use std::ptr::NonNull;

use weft_comm::{Class, Error, Result, error};

pub use self::arrays::{Array, ArrayOut};
pub use self::attributes::AttributeOut;
pub use self::blocks::{PeerBlocks, Reduction, UniformBlocks};
pub use self::buffers::{LogicalOut, Packed, times};
pub use self::files::FileData;
pub use self::numbers::thread_levels;
pub use self::objects::{BridgeIn, HandleInOut, MessageIn, MessageOut, RemoteGroup, TypeHandle};
pub use self::outputs::{CountOut, Flag, HandleOut, Indices, LaterCommOut, Out};
pub use self::processes::AtRoot;
pub use self::requests::{PersistentOut, RequestOut};
pub use self::statuses::{StatusOut, Statuses};
pub use self::texts::{StringBuffer, TextOut};
pub use self::tools::{Optional, OptionalHandle, SizedText, ValueIn, ValueOut};
pub use self::windows::{Operand, RmaWindow, Swap};
use crate::error::invalid_handle;

/// Has one method for each kind of parameter.
pub struct Check;

/// An argument, with its parameter's name for an error to give.
///
/// Only cold code reads the name, so it costs a correct call nothing.
#[derive(Clone, Copy)]
pub struct Arg<T> {
    name: &'static str,
    value: T,
}

impl<T> Arg<T> {
    #[inline(always)]
    pub fn new(name: &'static str, value: T) -> Self {
        Self { name, value }
    }

    #[inline(always)]
    pub fn get(self) -> T {
        self.value
    }

    #[inline(always)]
    fn map<U>(self, change: impl FnOnce(T) -> U) -> Arg<U> {
        Arg::new(self.name, change(self.value))
    }
}

impl<T: Display> Arg<T> {
    /// The error for this argument: its name, its value and the `advice`.
    #[inline(always)]
    pub fn refuse(self, class: Class, advice: &str) -> Error {
        refusal(self.name, self.value, class, advice)
    }
}

/// Takes the name and the value apart, because a whole [`Arg`] would not be passed in registers.
#[cold]
#[inline(never)]
fn refusal(name: &str, value: impl Display, class: Class, advice: &str) -> Error {
    Error::new(class, format_args!("{name} is {value}: {advice}"))
}

impl Arg<usize> {
    /// The error for a handle of type `c_type`.
    #[cold]
    pub fn refuse_handle(self, class: Class, c_type: &str, advice: &str) -> Error {
        invalid_handle(self.name, self.value, class, c_type, advice)
    }
}

impl<T> Arg<*mut T> {
    #[inline(always)]
    fn non_null(self) -> Result<NonNull<T>> {
        NonNull::new(self.value).ok_or_else(|| null(self.name))
    }
}

#[cold]
fn null(name: &str) -> Error {
    error!(Arg, "{name} is NULL: pass a valid address")
}
