//! What a reduction can replace with its result.

use crate::{Element, Elements, Flag};

/// Data that a reduction takes by value or in place: [`Elements`], or `bool`s. With the Cargo feature `ndarray`, any
/// mutable array is too.
///
/// ```compile_fail,E0277
/// let mut sums = vec![1.0, 2.0];
/// weft::init()?.all_reduce(&mut sums, weft::Sum)?;
/// # Ok::<(), weft::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be reduced by this call",
    label = "pass an element or a vector of them by value",
    note = "`all_reduce(data, op)` takes its data and returns the result. To keep your buffer, call \
            `all_reduce_in_place(&mut data, op)` or `all_reduce_into(&mine, &mut result, op)`",
    note = "a struct needs `#[derive(weft::Element)]`"
)]
pub trait Reducible {
    /// What the operation combines.
    type Element: Element;

    /// Runs `reduce` on the elements, or on a copy that then replaces them.
    #[doc(hidden)]
    fn with_elements<R>(&mut self, reduce: impl FnOnce(&mut [Self::Element]) -> R) -> R;
}

#[diagnostic::do_not_recommend]
impl<B: Elements + ?Sized> Reducible for B {
    type Element = B::Element;

    #[inline]
    fn with_elements<R>(&mut self, reduce: impl FnOnce(&mut [B::Element]) -> R) -> R {
        reduce(self.as_elements_mut())
    }
}

macro_rules! reducible_as_flags {
    ($([$($generics:tt)*] $Bools:ty => |$it:ident| $slice:expr,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Reducible for $Bools {
            type Element = Flag;

            fn with_elements<R>(&mut self, reduce: impl FnOnce(&mut [Flag]) -> R) -> R {
                let $it = self;
                as_flags($slice, reduce)
            }
        }
    )*};
}

reducible_as_flags! {
    [] bool => |it| std::slice::from_mut(it),
    [] [bool] => |it| it,
    [] Vec<bool> => |it| it,
    [const N: usize] [bool; N] => |it| it,
}

fn as_flags<R>(bools: &mut [bool], reduce: impl FnOnce(&mut [Flag]) -> R) -> R {
    let mut flags = Vec::from_iter(bools.iter().map(|&it| Flag::from(it)));
    let outcome = reduce(&mut flags);
    bools.iter_mut().zip(flags).for_each(|(value, flag)| *value = flag.into());
    outcome
}
