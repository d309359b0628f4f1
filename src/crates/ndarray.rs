//! Arrays and views of any strides. Their elements travel in logical order, in which the last index changes fastest.

use ndarray::{ArrayBase, ArrayRef, DataMut, Dimension};
use weft_comm::Data;

use crate::element::{hash_of, lend, whole_datatype};
use crate::{Element, Fillable, Holds, Reducible, Sendable};

/// # Safety
/// As for [`lend`], with `start` the first element of `array`.
unsafe fn lend_at<T: Element, D: Dimension>(array: &ArrayRef<T, D>, start: *const T) -> Data {
    if array.is_standard_layout() {
        // SAFETY: the elements are consecutive.
        return unsafe { lend(std::ptr::slice_from_raw_parts(start, array.len())) };
    }
    let mut axes = array.shape().iter().zip(array.strides()).rev().filter(|&(&len, _)| len != 1);
    let datatype = axes.try_fold(whole_datatype::<T>(), |inner, (&len, &stride)| {
        inner.strided(len, 1, stride * size_of::<T>() as isize)
    });
    // SAFETY: the datatype has just the array's elements.
    let data = datatype.and_then(|datatype| unsafe { Data::from_raw(start.cast(), 1, datatype) });
    data.expect("an array's elements fit in memory").typed(hash_of::<T>())
}

impl<T: Element, D> Holds<T> for ArrayRef<T, D> {}
impl<T: Element, S: ndarray::Data<Elem = T>, D> Holds<T> for ArrayBase<S, D> {}

impl<T: Element, D: Dimension> Sendable for ArrayRef<T, D> {
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { lend_at(self, self.as_ptr()) }
    }
}

impl<T: Element, D: Dimension> Fillable for ArrayRef<T, D> {
    unsafe fn lend_mut(&mut self) -> Data {
        let start = self.as_mut_ptr();
        // SAFETY: the caller makes the same promise.
        unsafe { lend_at(self, start) }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element, D: Dimension> Reducible for ArrayRef<T, D> {
    type Element = T;

    fn with_elements<R>(&mut self, reduce: impl FnOnce(&mut [T]) -> R) -> R {
        if let Some(elements) = self.as_slice_mut() {
            return reduce(elements);
        }
        let mut copy = Vec::from_iter(self.iter().copied());
        let outcome = reduce(&mut copy);
        self.iter_mut().zip(copy).for_each(|(element, value)| *element = value);
        outcome
    }
}

impl<T: Element, S: ndarray::Data<Elem = T>, D: Dimension> Sendable for ArrayBase<S, D> {
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { ArrayRef::lend(self) }
    }
}

impl<T: Element, S: DataMut<Elem = T>, D: Dimension> Fillable for ArrayBase<S, D> {
    unsafe fn lend_mut(&mut self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { ArrayRef::lend_mut(self) }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element, S: DataMut<Elem = T>, D: Dimension> Reducible for ArrayBase<S, D> {
    type Element = T;

    fn with_elements<R>(&mut self, reduce: impl FnOnce(&mut [T]) -> R) -> R {
        ArrayRef::with_elements(self, reduce)
    }
}
