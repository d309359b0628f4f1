//! Elements and data beyond numbers and slices: truth values, shared slices, and a value with its rank.

use std::sync::Arc;

use weft_comm::{Data, Datatype, Predefined};

use crate::derived::{self, Hash};
use crate::element::lend;
use crate::{Communicator, Element, Holds, Sendable};

/// A `bool` as an [`Element`], for a struct, a window or a file. Any byte but 0 is true, whereas a `bool` with such a
/// byte would be undefined behaviour. Sends, [`recv`](Communicator::recv) and reductions take a plain `bool` too.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Flag(u8);

// SAFETY: any byte is a value.
unsafe impl Element for Flag {
    type Unit = Self;

    const HASH: u32 = Predefined::CBool as u32 + 1;

    fn datatype() -> Datatype {
        Datatype::new(Predefined::CBool)
    }
}

impl From<bool> for Flag {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Flag> for bool {
    fn from(flag: Flag) -> Self {
        flag.0 != 0
    }
}

impl PartialEq for Flag {
    fn eq(&self, other: &Self) -> bool {
        bool::from(*self) == bool::from(*other)
    }
}

macro_rules! sendable_as_flags {
    ($([$($generics:tt)*] $Bools:ty => |$it:ident| $slice:expr,)*) => {$(
        impl<$($generics)*> Sendable for $Bools {
            unsafe fn lend(&self) -> Data {
                let $it = self;
                let bools: *const [bool] = $slice;
                // SAFETY: a `bool` is a flag, which a send only reads. The caller vouches for the rest.
                unsafe { lend(bools as *const [Flag]) }
            }
        }
    )*};
}

sendable_as_flags! {
    [] bool => |it| std::slice::from_ref(it),
    [] [bool] => |it| it,
    [] Vec<bool> => |it| it.as_slice(),
    [const N: usize] [bool; N] => |it| it.as_slice(),
}

impl<T: Element> Holds<T> for Arc<[T]> {}

impl<T: Element> Sendable for Arc<[T]> {
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { lend(&**self) }
    }
}

/// A value with the rank that has it. [`Max`](crate::Max) and [`Min`](crate::Min) choose by the value, and among equal
/// values take the lowest rank.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// let worst = world.all_reduce(world.with_rank([0.5, 2.0, 2.0][world.rank()]), weft::Max)?;
/// assert_eq!((worst.value, worst.rank), (2.0, 1));
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WithRank<T> {
    /// What is compared.
    pub value: T,
    /// Where it comes from.
    pub rank: usize,
}

// SAFETY: both fields are elements, and the datatype has them at their offsets.
unsafe impl<T: Element> Element for WithRank<T> {
    type Unit = Self;

    const HASH: u32 = Hash::of("WithRank").field::<T>("value").finish();

    fn datatype() -> Datatype {
        let value = derived::field::<T>(std::mem::offset_of!(Self, value));
        derived::structure::<Self>(&[
            value,
            derived::field::<usize>(std::mem::offset_of!(Self, rank)),
        ])
    }
}

impl Communicator {
    /// `value`, with this process's rank.
    pub fn with_rank<T>(&self, value: T) -> WithRank<T> {
        WithRank { value, rank: self.rank() }
    }
}
