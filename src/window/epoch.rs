//! The accesses of an epoch.

use std::marker::PhantomData;
use std::slice;

use weft_comm::{Builtin, Data, Op, error};
use weft_rma::{self as window, Completed, Races, RmaOperation, TargetBuffer};

use crate::address::narrow_rank;
use crate::element::{lend, lend_mut, zeroed_vec};
use crate::{Communicator, Element, Fillable, Holds, Layout, Operation, Result, Sendable};

/// Where in a window an access goes: `(rank, index)` for consecutive elements from that one on, or
/// `(rank, index, &layout)` for those that a [`Layout`] chooses from there.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a, T> {
    rank: usize,
    index: usize,
    layout: Option<&'a Layout<T>>,
}

impl<T> From<(usize, usize)> for Place<'_, T> {
    fn from((rank, index): (usize, usize)) -> Self {
        Self { rank, index, layout: None }
    }
}

impl<'a, T> From<(usize, usize, &'a Layout<T>)> for Place<'a, T> {
    fn from((rank, index, layout): (usize, usize, &'a Layout<T>)) -> Self {
        Self { rank, index, layout: Some(layout) }
    }
}

/// Accesses a [`Window`](super::Window). A call that borrows a buffer keeps it until the epoch ends, and
/// one that returns values waits for them.
///
/// Accesses that meet on the same elements give any mix of their bytes, unless all are atomic: that is,
/// other than `put`, `get` and the reads. That is safe, since any bytes are an [`Element`]. A rank's atomic
/// accesses keep their order.
///
/// ```compile_fail,E0277
/// weft::init().unwrap().window::<char>(1);
/// ```
///
/// A buffer outlives the epoch:
///
/// ```compile_fail,E0597
/// # let mut window = weft::init().unwrap().window::<u8>(1).unwrap();
/// window.fence(|epoch| {
///     let short_lived = 7;
///     epoch.put((0, 0), &short_lived)
/// });
/// ```
pub struct Epoch<'env, T> {
    window: &'env window::Window,
    comm: &'env Communicator,
    /// Keeps `'env` from shrinking to something that ends inside the epoch.
    env: PhantomData<&'env mut &'env T>,
}

impl<'env, T: Element> Epoch<'env, T> {
    pub(super) fn run<R>(
        window: &'env window::Window,
        comm: &'env Communicator,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let epoch = Self { window, comm, env: PhantomData };
        let value = body(&epoch)?;
        comm.call("flush", || window.complete_all()).map(|()| value)
    }

    /// Starts to store `data` at `place`.
    pub fn put<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        data: &'env (impl Sendable + Holds<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the borrow outlasts the epoch, which outlasts the access.
        let data = &unsafe { data.lend() };
        self.comm.call("put", || self.start(RmaOperation::Put(data), place.into(), data))
    }

    /// Starts to fill `buffer` from `place`.
    pub fn get<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        buffer: &'env mut (impl Fillable + Holds<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: as in `put`.
        let data = &unsafe { buffer.lend_mut() };
        self.comm.call("get", || self.start(RmaOperation::Get(data), place.into(), data))
    }

    /// Starts to combine `data` into the elements at `place`, by a predefined operation.
    pub fn accumulate<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        data: &'env (impl Sendable + Holds<T> + ?Sized),
        op: impl Operation<T>,
    ) -> Result<()> {
        // SAFETY: as in `put`.
        let data = &unsafe { data.lend() };
        self.comm.call("accumulate", || {
            self.start(RmaOperation::Accumulate(data, builtin(op)?), place.into(), data)
        })
    }

    /// The `len` elements at `place`.
    pub fn read<'a>(&self, place: impl Into<Place<'a, T>>, len: usize) -> Result<Vec<T>> {
        let mut elements = zeroed_vec(len)?;
        // SAFETY: the access has ended before they are touched again.
        let data = &unsafe { lend_mut(&mut elements) };
        self.comm.call("read", || self.finish(RmaOperation::Get(data), place.into(), data))?;
        Ok(elements)
    }

    /// As [`read`](Self::read), into `buffer`.
    pub fn read_into<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        buffer: &mut (impl Fillable + Holds<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the access has ended before it is touched again.
        let data = &unsafe { buffer.lend_mut() };
        self.comm.call("read_into", || self.finish(RmaOperation::Get(data), place.into(), data))
    }

    /// Combines `value` into the element at `place`, and returns what was there.
    pub fn fetch_and_op<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        value: T,
        op: impl Operation<T>,
    ) -> Result<T> {
        self.comm.call("fetch_and_op", || self.fetch(place.into(), value, builtin(op)?))
    }

    /// Stores `value` at `place`, and returns what was there.
    pub fn swap<'a>(&self, place: impl Into<Place<'a, T>>, value: T) -> Result<T> {
        self.comm.call("swap", || self.fetch(place.into(), value, Builtin::Replace))
    }

    /// The element at `place`, read atomically.
    pub fn load<'a>(&self, place: impl Into<Place<'a, T>>) -> Result<T> {
        // SAFETY: any bytes are an element.
        self.comm
            .call("load", || self.fetch(place.into(), unsafe { std::mem::zeroed() }, Builtin::NoOp))
    }

    /// Stores `new` at `place` if the integer there is `expected`. Returns what was there.
    pub fn compare_and_swap<'a>(
        &self,
        place: impl Into<Place<'a, T>>,
        expected: T,
        new: T,
    ) -> Result<T>
    where
        T: Element<Unit = T>,
    {
        let mut old = expected;
        // SAFETY: the access has ended before they are touched again.
        let [new, expected, found] = &unsafe {
            [
                lend(slice::from_ref(&new)),
                lend(slice::from_ref(&expected)),
                lend_mut(slice::from_mut(&mut old)),
            ]
        };
        let access = RmaOperation::CompareAndSwap { new, expected, found };
        self.comm.call("compare_and_swap", || self.finish(access, place.into(), found))?;
        Ok(old)
    }

    /// Waits until every access that this rank has started is complete, at its target too.
    pub fn flush(&self) -> Result<()> {
        self.comm.call("flush", || self.window.complete_all().and(self.window.require_no_failure()))
    }

    fn fetch(&self, place: Place<'_, T>, value: T, op: Builtin) -> Result<T> {
        let mut old = value;
        // SAFETY: the access has ended before they are touched again.
        let [operand, found] =
            &unsafe { [lend(slice::from_ref(&value)), lend_mut(slice::from_mut(&mut old))] };
        self.finish(RmaOperation::Fetch(operand, op, found), place, found)?;
        Ok(old)
    }

    #[inline(always)]
    fn start(&self, access: RmaOperation<'_>, place: Place<'_, T>, data: &Data) -> Result<()> {
        self.window.start_as(Races::Tolerated, access, &place.resolve(data)?)
    }

    fn finish(&self, access: RmaOperation<'_>, place: Place<'_, T>, data: &Data) -> Result<()> {
        // The caller may be polling for a value from a rank that has given up.
        self.window.require_no_failure()?;
        let (target, completed) = (&place.resolve(data)?, Completed::AtTarget);
        let started =
            self.window.start_with_request_as(Races::Tolerated, access, target, completed)?;
        self.comm.runtime().wait(started).result().map(drop)
    }
}

/// If the body ends early, its buffers must still outlast its accesses.
impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        _ = self.window.complete_all();
    }
}

impl<T: Element> Place<'_, T> {
    /// With no layout, it has as many elements as `data`.
    fn resolve(self, data: &Data) -> Result<TargetBuffer> {
        let (count, datatype) = match (self.layout, T::datatype()) {
            (Some(layout), _) => (1, layout.datatype.clone()),
            (None, unit) => (data.bytes().checked_div(unit.size()).unwrap_or(0), unit),
        };
        let displacement = self.index.try_into().unwrap_or(isize::MAX);
        Ok(TargetBuffer { rank: narrow_rank(self.rank)?, displacement, count, datatype })
    }
}

fn builtin<T: Element>(op: impl Operation<T>) -> Result<Builtin> {
    match op.into_op() {
        Op::Builtin(builtin) => Ok(builtin),
        Op::User { .. } => {
            Err(error!(Op, "the operation is the program's own: use a predefined one"))
        }
    }
}
