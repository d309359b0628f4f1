//! The operations of reductions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use weft_comm::{Builtin, Data, Op, error};

use crate::Element;

/// An operation that reduces elements of type `T`. The predefined ones reduce arrays position by
/// position.
pub trait Operation<T: Element>: kinds::Sealed {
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

/// Wraps a user's function. The operation must be given whole elements of `T`, laid out as in a slice.
fn user_op<T: Element>(combine: impl Fn(T, T) -> T + Send + Sync + 'static, commutes: bool) -> Op {
    let combine = Contained(Some(combine));
    let function = Arc::new(move |left: &Data, right: &Data| {
        let (lefts, rights) = (left.start().cast::<T>(), right.start().cast::<T>());
        let combine = combine.get();
        let combine_at = |at| {
            // SAFETY: both have that many elements, and any bytes are one. Scratch may be less
            // aligned than `T` asks.
            unsafe {
                let value =
                    combine(lefts.add(at).read_unaligned(), rights.add(at).read_unaligned());
                rights.add(at).write_unaligned(value);
            }
        };
        contain(|| (0..right.count()).for_each(combine_at))
            .ok_or_else(|| error!(Op, "the reduction's function panicked: see its message"))
    });
    Op::User { function, commutes }
}

/// Runs `work` and catches its panic. A user's code may run inside the wait of another operation, which must not be
/// unwound while its buffers are in flight. The panic's payload is leaked, since dropping it could panic again.
fn contain(work: impl FnOnce()) -> Option<()> {
    catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).ok()
}

/// A user's value, whose destructor runs inside [`contain`].
struct Contained<F>(Option<F>);

impl<F> Contained<F> {
    fn get(&self) -> &F {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<F> Drop for Contained<F> {
    fn drop(&mut self) {
        contain(|| self.0 = None);
    }
}

mod kinds {
    /// Keeps other crates from adding an operation, which might be written for elements of another size.
    pub trait Sealed {}
    impl<F> Sealed for super::Commutative<F> {}
    impl<F> Sealed for super::InOrder<F> {}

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

        impl kinds::Sealed for $Name {}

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
