//! What the code from `#[derive(Element)]` calls. It is no part of the API.

pub use weft_comm::Datatype;

use crate::Element;
use crate::element::units_in;

/// A field's units, its offset, and their type.
pub type Field = (usize, isize, Datatype);

pub fn field<T: Element>(offset: usize) -> Field {
    (units_in::<T>(), offset as isize, T::datatype())
}

pub fn structure<T>(fields: &[Field]) -> Datatype {
    Datatype::structure(fields.iter().map(|(units, offset, datatype)| (*units, *offset, datatype)))
        .and_then(|datatype| datatype.resized(0, size_of::<T>() as isize))
        .expect("a Rust type fits in memory")
}

/// What the predefined operation `O` makes of two values.
pub trait Combine<O>: Element {
    /// Whether the library reduces this type by itself.
    const HAS_KERNEL: bool = false;

    fn combine(a: Self, b: Self) -> Self;
}

impl<O, T: Combine<O>, const N: usize> Combine<O> for [T; N] {
    fn combine(a: Self, b: Self) -> Self {
        std::array::from_fn(|at| T::combine(a[at], b[at]))
    }
}

/// FNV-1a, over the names of a struct and of its fields, and the fields' types.
#[derive(Clone, Copy)]
pub struct Hash(u32);

impl Hash {
    pub const fn of(name: &str) -> Self {
        Self(0x811c_9dc5).and(name.as_bytes())
    }

    pub const fn field<T: Element>(self, name: &str) -> Self {
        let units = units_in::<T>() as u64;
        self.and(name.as_bytes()).and(&T::HASH.to_le_bytes()).and(&units.to_le_bytes())
    }

    pub(crate) const fn number(self, number: usize) -> Self {
        self.and(&(number as u64).to_le_bytes())
    }

    /// The hash. Its top bits keep it apart from the hashes of numbers, from 0, and from the checker's signatures.
    pub const fn finish(self) -> u32 {
        self.0 >> 2 | 1 << 30
    }

    const fn and(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            (self.0, bytes) = ((self.0 ^ *byte as u32).wrapping_mul(0x0100_0193), rest);
        }
        self
    }
}
