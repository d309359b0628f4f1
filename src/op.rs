//! The operations of reductions.

use weft_comm::{Builtin, Op};

use crate::Element;

/// An operation that reduces elements of type `T`. Arrays are reduced position by position.
pub trait Operation<T: Element> {
    #[doc(hidden)]
    fn into_op(self) -> Op;
}

mod kinds {
    pub trait Number {}
    pub trait Integer {}

    macro_rules! mark {
        ($Kind:ident: $($T:ty),*) => { $(impl $Kind for $T {})* };
    }

    mark!(Number: i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize, f32, f64);
    mark!(Integer: i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize);
}

macro_rules! operations {
    ($($(#[$doc:meta])* $Name:ident => $builtin:ident for $Kind:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $Name;

        impl<T: Element<Unit: kinds::$Kind>> Operation<T> for $Name {
            #[inline]
            fn into_op(self) -> Op {
                Op::Builtin(Builtin::$builtin)
            }
        }
    )*};
}

operations! {
    /// Adds numbers. Integers wrap.
    Sum => Sum for Number,
    /// Multiplies numbers. Integers wrap.
    Product => Prod for Number,
    /// Takes the least number.
    Min => Min for Number,
    /// Takes the greatest number.
    Max => Max for Number,
    /// Takes the bits that are set in every integer.
    BitAnd => BitAnd for Integer,
    /// Takes the bits that are set in any integer.
    BitOr => BitOr for Integer,
    /// Takes the bits that are set in an odd number of the integers.
    BitXor => BitXor for Integer,
}
