//! The operations of reductions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use weft_comm::{Builtin, Data, Op, error};

use crate::Element;

/// An operation that reduces elements of type `T`. The predefined ones reduce arrays position by
/// position.
pub trait Operation<T: Element> {
    #[doc(hidden)]
    fn into_op(self) -> Op;
}

/// A function of your own, which is associative and whose operands may change places.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// #[derive(Clone, Copy, weft::Element)]
/// struct Bid { price: f64, rank: usize }
///
/// let mine = Bid { price: [2.5, 1.5, 4.0][world.rank()], rank: world.rank() };
/// let lower = |a: Bid, b: Bid| if (a.price, a.rank) < (b.price, b.rank) { a } else { b };
/// assert_eq!(world.all_reduce(mine, weft::Commutative(lower))?.rank, 1);
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

/// A function of your own, which is associative. Its first operand comes from the lower ranks.
#[derive(Clone, Copy, Debug)]
pub struct InOrder<F>(pub F);

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Operation<T> for Commutative<F> {
    fn into_op(self) -> Op {
        user_op(self.0, true)
    }
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Operation<T> for InOrder<F> {
    fn into_op(self) -> Op {
        user_op(self.0, false)
    }
}

/// The data that it is given must be whole elements of `T`, laid out as in a slice.
fn user_op<T: Element>(combine: impl Fn(T, T) -> T + Send + Sync + 'static, commutes: bool) -> Op {
    let function = Arc::new(move |left: &Data, right: &Data| {
        let (lefts, rights) = (left.start().cast::<T>(), right.start().cast::<T>());
        let combine_at = |at| {
            // SAFETY: both have that many elements, and any bytes are one. Scratch may be less
            // aligned than `T` asks.
            unsafe {
                let value =
                    combine(lefts.add(at).read_unaligned(), rights.add(at).read_unaligned());
                rights.add(at).write_unaligned(value);
            }
        };
        // It may run inside the wait of another operation, whose buffers must not be unwound.
        catch_unwind(AssertUnwindSafe(|| (0..right.count()).for_each(combine_at)))
            .map_err(|_| error!(Op, "the reduction's function panicked: see its message"))
    });
    Op::User { function, commutes }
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
