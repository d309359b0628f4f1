//! Sending and receiving some of a slice's elements, where they lie.

use std::marker::PhantomData;
use std::ops::Range;

use weft_comm::datatype::Order;
use weft_comm::{Data, Datatype, error};

use crate::element::{Fillable, Holds, Sendable, hash_of, whole_datatype};
use crate::{Element, Result};

/// A choice of positions in a slice. A message holds just the elements at those positions, in order, and the other
/// rank may keep them in any layout.
///
/// ```
/// # weft::with_ranks(2, |world| {
/// let matrix = [1, 2, 3, 4, 5, 6];
/// let column = weft::Layout::strided(2, 1, 3)?;
/// match world.rank() {
///     0 => world.send(1, &column.of(&matrix[1..])?)?,
///     _ => assert_eq!(world.recv::<Vec<i32>>(0)?, [2, 5]),
/// }
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T> {
    pub(crate) datatype: Datatype,
    /// The same positions in a file, whose elements have no padding.
    stored: Datatype,
    element: PhantomData<T>,
}

/// The elements of a slice that a [`Layout`] chooses.
#[derive(Debug)]
pub struct View<S> {
    slice: S,
    datatype: Datatype,
}

impl<T: Element> Layout<T> {
    /// `count` blocks of `length` elements, whose starts are `stride` elements apart.
    pub fn strided(count: usize, length: usize, stride: usize) -> Result<Self> {
        Self::new(|element| element.strided(count, length, element.extents(stride)?))
    }

    /// The given ranges, in the given order.
    pub fn ranges(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let ranges: Vec<_> = ranges.into_iter().collect();
        Self::new(|element| {
            let block = |range: &Range<usize>| Ok((range.len(), element.extents(range.start)?));
            element.indexed(ranges.iter().map(block).collect::<Result<Vec<_>>>()?)
        })
    }

    /// A box within a row-major array. Each dimension is its size and the indices in the box.
    pub fn subarray(dimensions: &[(usize, Range<usize>)]) -> Result<Self> {
        Self::new(|element| element.subarray(dimensions, Order::C))
    }

    /// The layout's elements of `slice`, to send. Fails if the slice is too short.
    pub fn of<'a>(&self, slice: &'a [T]) -> Result<View<&'a [T]>> {
        self.view(slice.len(), slice)
    }

    /// The layout's elements of `slice`, to send or to receive into. Fails if the slice is too short.
    pub fn of_mut<'a>(&self, slice: &'a mut [T]) -> Result<View<&'a mut [T]>> {
        self.view(slice.len(), slice)
    }

    pub(crate) fn stored(&self) -> &Datatype {
        &self.stored
    }

    fn new(arrange: impl Fn(&Datatype) -> Result<Datatype>) -> Result<Self> {
        let element = whole_datatype::<T>();
        let datatype = arrange(&element)?;
        let is_padded = element.size() < size_of::<T>();
        let stored = if is_padded { arrange(&element.packed())? } else { datatype.clone() };
        Ok(Self { datatype, stored, element: PhantomData })
    }

    fn view<S>(&self, len: usize, slice: S) -> Result<View<S>> {
        let (first, reach) = self.datatype.true_bounds();
        let needed = (first + reach).cast_unsigned().div_ceil(size_of::<T>().max(1));
        if needed > len {
            let remedy = "pass a longer slice";
            return Err(error!(
                Buffer,
                "the layout reaches over {needed} elements, but there are {len}: {remedy}"
            ));
        }
        // SAFETY: this data is not used; making it checks that a view's can be made.
        unsafe { Data::from_raw(std::ptr::dangling(), 1, self.datatype.clone()) }?;
        Ok(View { slice, datatype: self.datatype.clone() })
    }
}

impl<S> View<S> {
    /// # Safety
    /// As for [`Sendable::lend`], with `start` that of the slice.
    unsafe fn lend_at<T: Element>(&self, start: *const T) -> Data {
        // SAFETY: the layout lies within the slice, and the caller vouches for the rest.
        let data = unsafe { Data::from_raw(start.cast(), 1, self.datatype.clone()) };
        data.expect("it was checked when the view was made").typed(hash_of::<T>())
    }
}

impl<T: Element> Holds<T> for View<&[T]> {}
impl<T: Element> Holds<T> for View<&mut [T]> {}

impl<T: Element> Sendable for View<&[T]> {
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { self.lend_at(self.slice.as_ptr()) }
    }
}

impl<T: Element> Sendable for View<&mut [T]> {
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { self.lend_at(self.slice.as_ptr()) }
    }
}

impl<T: Element> Fillable for View<&mut [T]> {
    unsafe fn lend_mut(&mut self) -> Data {
        let start = self.slice.as_mut_ptr();
        // SAFETY: the caller makes the same promise.
        unsafe { self.lend_at(start) }
    }
}
