//! The operations of reductions.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use weft_comm::{Builtin, Data, Op, error};

use crate::derived::Combine;
use crate::element::units_in;
use crate::{Any, Element, Flag, WithRank};

/// An operation that reduces elements of type `T`. The predefined ones reduce arrays position by
/// position, and structs field by field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "a `bool` takes `weft::All` and `weft::Any`. Wrap a function of your own in `weft::Commutative` or `weft::InOrder`"
)]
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
        user_op(self.0, true, 1)
    }
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Operation<T> for InOrder<F> {
    fn into_op(self) -> Op {
        user_op(self.0, false, 1)
    }
}

/// Wraps a user's function. The operation must be given whole elements, each of so many `units` of `T`, laid out as in
/// a slice.
fn user_op<T: Element>(
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
    commutes: bool,
    units: usize,
) -> Op {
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
        contain(|| (0..right.count() * units).for_each(combine_at))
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
}

macro_rules! operations {
    ($($(#[$doc:meta])* $Name:ident => $builtin:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $Name;

        operation!($Name => $builtin);
    )*};
}

macro_rules! operation {
    ($Name:ident => $builtin:ident) => {
        impl kinds::Sealed for $Name {}

        #[diagnostic::do_not_recommend]
        impl<T: Element<Unit: Combine<$Name>>> Operation<T> for $Name {
            #[inline]
            fn into_op(self) -> Op {
                match <T::Unit as Combine<$Name>>::HAS_KERNEL {
                    true => Op::Builtin(Builtin::$builtin),
                    false => user_op(<T::Unit as Combine<$Name>>::combine, true, units_in::<T>()),
                }
            }
        }
    };
}

operations! {
    /// Adds numbers. Integers wrap.
    Sum => Sum,
    /// Multiplies numbers. Integers wrap.
    Product => Prod,
    /// Takes the least number.
    Min => Min,
    /// Takes the greatest number.
    Max => Max,
    /// Takes the bits that are set in every integer.
    BitAnd => BitAnd,
    /// Takes the bits that are set in any integer.
    BitOr => BitOr,
    /// Takes the bits that are set in an odd number of the integers.
    BitXor => BitXor,
    /// Whether all truth values are true. [`Any`] says whether any is.
    All => LogicalAnd,
}

operation!(Any => LogicalOr);

/// Says how an operation combines two values of each of some types, and whether the library has a kernel for that.
macro_rules! combine {
    ($has_kernel:literal, [$($T:ty),*], $Name:ty => |$a:ident, $b:ident| $result:expr) => {$(
        impl $crate::derived::Combine<$Name> for $T {
            const HAS_KERNEL: bool = $has_kernel;

            #[inline]
            fn combine($a: Self, $b: Self) -> Self {
                $result
            }
        }
    )*};
}

macro_rules! floats {
    ($has_kernel:literal, $types:tt) => {
        $crate::op::combine!($has_kernel, $types, $crate::Sum => |a, b| a + b);
        $crate::op::combine!($has_kernel, $types, $crate::Product => |a, b| a * b);
        $crate::op::combine!($has_kernel, $types, $crate::Min => |a, b| a.min(b));
        $crate::op::combine!($has_kernel, $types, $crate::Max => |a, b| a.max(b));
    };
}

macro_rules! integers {
    ($types:tt) => {
        combine!(true, $types, Sum => |a, b| a.wrapping_add(b));
        combine!(true, $types, Product => |a, b| a.wrapping_mul(b));
        combine!(true, $types, Min => |a, b| a.min(b));
        combine!(true, $types, Max => |a, b| a.max(b));
        combine!(true, $types, BitAnd => |a, b| a & b);
        combine!(true, $types, BitOr => |a, b| a | b);
        combine!(true, $types, BitXor => |a, b| a ^ b);
    };
}

pub(crate) use combine;
#[cfg(feature = "half")]
pub(crate) use floats;

floats!(true, [f32, f64]);
integers!([i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize]);
combine!(true, [Flag], All => |a, b| (a.into() && b.into()).into());
combine!(true, [Flag], Any => |a, b| (a.into() || b.into()).into());

impl<T: Element + PartialOrd> Combine<Max> for WithRank<T> {
    fn combine(a: Self, b: Self) -> Self {
        choose(a, b, Ordering::Greater)
    }
}

impl<T: Element + PartialOrd> Combine<Min> for WithRank<T> {
    fn combine(a: Self, b: Self) -> Self {
        choose(a, b, Ordering::Less)
    }
}

/// The one whose value is `wanted` against the other's. A NaN wins, so that it is noticed in any order of the operands.
fn choose<T: PartialOrd>(a: WithRank<T>, b: WithRank<T>, wanted: Ordering) -> WithRank<T> {
    let [a_is_nan, b_is_nan] = [&a.value, &b.value].map(|it| it.partial_cmp(it).is_none());
    match a.value.partial_cmp(&b.value) {
        None if a_is_nan != b_is_nan => {
            if a_is_nan {
                a
            } else {
                b
            }
        }
        None | Some(Ordering::Equal) => std::cmp::min_by_key(a, b, |it| it.rank),
        Some(order) => {
            if order == wanted {
                a
            } else {
                b
            }
        }
    }
}
