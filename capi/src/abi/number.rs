//! The three C integer types that counts, sizes and displacements come in.

use std::ffi::c_int;
use std::fmt::Display;

#[derive(Clone, Copy)]
pub enum NumberType {
    Int,
    Aint,
    Count,
}

/// `int`, `MPI_Aint` or `MPI_Count`.
pub trait Number: Copy + Display + TryFrom<usize> + Send + Sync + 'static {
    const TYPE: NumberType;

    fn wide(self) -> i64;

    /// Keeps the low bits of `value`.
    fn wrapping(value: i64) -> Self;
}

macro_rules! numbers {
    ($($T:ty => $Type:ident),*) => {$(
        impl Number for $T {
            const TYPE: NumberType = NumberType::$Type;

            #[inline(always)]
            fn wide(self) -> i64 {
                self as i64
            }

            #[inline(always)]
            fn wrapping(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

numbers!(c_int => Int, isize => Aint, i64 => Count);
