//! Arrays whose length is another argument, or follows from one. The function's body passes the length.

use std::ffi::c_int;

use weft_comm::{Class, Error, Rank, Result};

use super::{Arg, Check};
use crate::abi::{Handle, HandleSlice, Number, StoredHandle, abi};

/// An array that the program has filled.
#[derive(Clone, Copy)]
pub struct Array<T>(Arg<*const T>);

/// An array for results.
pub struct ArrayOut<T>(Arg<*mut T>);

impl<T: Copy> Array<T> {
    /// The array's `len` values. An array of no values may have any address.
    pub fn values(&self, len: usize) -> Result<&[T]> {
        if len == 0 {
            return Ok(&[]);
        }
        let start = self.0.map(<*const T>::cast_mut).non_null()?;
        // SAFETY: see the module's comment.
        Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), len) })
    }

    /// The array's `len` values, each passed through `check`. An error gives the index at fault.
    pub fn each<U>(&self, len: usize, check: impl Fn(Arg<T>) -> Result<U>) -> Result<Vec<U>> {
        check_each(self.0.name, self.values(len)?.iter().copied(), check)
    }
}

impl Array<StoredHandle> {
    /// As [`each`](Self::each), for handles.
    pub fn handles<U>(
        &self,
        len: usize,
        check: impl Fn(Arg<Handle>) -> Result<U>,
    ) -> Result<Vec<U>> {
        let handles = variables(self.0.map(<*const _>::cast_mut), len)?;
        check_each(self.0.name, handles.iter().map(|it| Handle::from_word(it.get())), check)
    }
}

fn check_each<T, U>(
    name: &'static str,
    values: impl Iterator<Item = T>,
    check: impl Fn(Arg<T>) -> Result<U>,
) -> Result<Vec<U>> {
    let mut checked = Vec::with_capacity(values.size_hint().0);
    for (at, value) in values.enumerate() {
        let within = |error: Error| error.within(format_args!("at index {at}"));
        checked.push(check(Arg::new(name, value)).map_err(within)?);
    }
    Ok(checked)
}

fn variables(array: Arg<*mut StoredHandle>, len: usize) -> Result<HandleSlice> {
    if len == 0 {
        return Ok(HandleSlice::NONE);
    }
    // SAFETY: see the module's comment.
    Ok(unsafe { HandleSlice::new(array.non_null()?, len) })
}

impl ArrayOut<StoredHandle> {
    /// Stores `handles`. The caller has [required](Self::require) room for them.
    pub fn fill_handles(&self, handles: &[usize]) -> Result<()> {
        variables(self.0, handles.len())?
            .iter()
            .zip(handles)
            .for_each(|(it, &handle)| it.set(handle));
        Ok(())
    }
}

impl<N: Number> Array<N> {
    pub fn counts(&self, len: usize) -> Result<Vec<usize>> {
        self.each(len, Arg::count)
    }

    pub fn ranks(&self, len: usize) -> Result<Vec<Rank>> {
        self.each(len, |rank| rank.non_negative(Class::Rank).map(|rank| rank as Rank))
    }
}

impl<T> ArrayOut<T> {
    /// The values that the array holds before the call.
    pub fn before(&self) -> Array<T> {
        Array(self.0.map(<*mut T>::cast_const))
    }

    /// Fails unless the array can take `len` values. Its length is the argument `capacity`.
    pub fn require(&self, len: usize, capacity: Arg<impl Number>) -> Result<()> {
        if capacity.non_negative(Class::Arg)? < len {
            return Err(capacity.refuse(Class::Arg, &format!("make room for {len}")));
        }
        if len == 0 { Ok(()) } else { self.0.non_null().map(drop) }
    }

    /// Stores as many of `values` as `capacity` allows.
    pub fn fill(&self, capacity: usize, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().take(capacity).enumerate().try_for_each(|(at, value)| {
            // SAFETY: see the module's comment.
            self.0.non_null().map(|start| unsafe { start.add(at).write(value) })
        })
    }
}

impl Check {
    pub unsafe fn array<T>(array: Arg<*const T>) -> Result<Array<T>> {
        Ok(Array(array))
    }

    /// MPI-1 had no `const`.
    pub unsafe fn writable_array<T>(array: Arg<*mut T>) -> Result<Array<T>> {
        Ok(Array(array.map(<*mut T>::cast_const)))
    }

    pub unsafe fn array_out<T>(array: Arg<*mut T>) -> Result<ArrayOut<T>> {
        Ok(ArrayOut(array))
    }

    pub unsafe fn ranges(ranges: Arg<*mut c_int>) -> Result<Array<[c_int; 3]>> {
        Ok(Array(ranges.map(|first| first.cast_const().cast())))
    }

    /// `None` for `MPI_UNWEIGHTED`.
    pub unsafe fn weights(weights: Arg<*const c_int>) -> Result<Option<Array<c_int>>> {
        Ok(match weights.value.addr() {
            address if address == abi().UNWEIGHTED => None,
            address if address == abi().WEIGHTS_EMPTY => {
                Some(Array(weights.map(|_| std::ptr::null())))
            }
            _ => Some(Array(weights)),
        })
    }

    /// `None` if the program wants no weights.
    pub unsafe fn weights_out(weights: Arg<*mut c_int>) -> Result<Option<ArrayOut<c_int>>> {
        let is_wanted = ![abi().UNWEIGHTED, abi().WEIGHTS_EMPTY].contains(&weights.value.addr());
        Ok(is_wanted.then_some(ArrayOut(weights)))
    }
}
