//! Collectives that do not block, and those that are run many times.

use std::ptr;

use weft_comm::{Call, Collective};

use super::reducing::Operands;
use super::{BorrowedSlice, Root, Shares};
use crate::element::zeroed_vec;
use crate::{Communicator, Element, Operation, Persistent, Request, Result};

/// Sets up collectives. Each method does what the blocking method of the same name does, but copies its data into a
/// [`Plan`], and takes any counts as arguments. Every rank makes its plans in the same order.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// let summing = world.plan().all_reduce(&[world.rank(), 1], weft::Sum)?.start()?;
/// // Other work goes here.
/// assert_eq!(summing.wait()?, [3, 3]);
///
/// let mut greatest = world.plan().all_reduce(&[0], weft::Max)?.persist();
/// for step in 0..10 {
///     greatest.data_mut()?[0] = step * world.rank();
///     greatest.start()?;
///     greatest.wait()?;
///     assert_eq!(greatest.result()?, [step * 2]);
/// }
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Planner<'a>(&'a Communicator);

/// A collective that is set up, with its buffers.
#[must_use = "start it or make it persistent"]
pub struct Plan<'a, T: Element> {
    comm: &'a Communicator,
    call: &'static str,
    operation: weft_comm::Persistent,
    /// The result, followed by the input. A broadcast has one range for both.
    buffer: Vec<T>,
    result_len: usize,
    data_start: usize,
}

impl Communicator {
    /// The nonblocking and persistent collectives.
    pub fn plan(&self) -> Planner<'_> {
        Planner(self)
    }
}

impl<'a, T: Element> Plan<'a, T> {
    /// Starts the collective. The request gives the result.
    pub fn start(self) -> Result<Request<'a, Vec<T>>> {
        let Self { comm, call, operation, mut buffer, result_len, .. } = self;
        // SAFETY: the vector only gets shorter. The input stays untouched, in what is now spare capacity.
        unsafe { buffer.set_len(result_len) };
        let started = comm.call(call, || operation.start_once())?;
        Ok(Request::owning(comm, call, started, buffer, |result, _| result.shrink_to_fit()))
    }

    /// Makes the collective an operation that can be started again and again.
    pub fn persist(self) -> Persistent<T> {
        Persistent::new(self.comm, self.operation, self.buffer, self.result_len, self.data_start)
    }
}

impl<'a> Planner<'a> {
    /// Plans a [`barrier`](Communicator::barrier).
    pub fn barrier(self) -> Result<Plan<'a, u8>> {
        self.set_up("barrier", &[], 0, |_, _| Ok(self.0.inner.barrier()))
    }

    /// Plans a [`broadcast`](Communicator::broadcast).
    pub fn broadcast<T: Element>(self, root: impl Into<Root>, data: &[T]) -> Result<Plan<'a, T>> {
        let root = root.into().resolve();
        let plan = self.set_up("broadcast", data, 0, |it, _| self.0.inner.bcast(it.data, root))?;
        Ok(Plan { result_len: data.len(), ..plan })
    }

    /// Plans a [`gather`](Communicator::gather).
    pub fn gather<T: Element>(
        self,
        root: impl Into<Root>,
        mine: &[T],
        shares: Shares<'_>,
    ) -> Result<Plan<'a, T>> {
        let root = root.into();
        let len = if self.0.is_root(root) == Ok(true) {
            shares.total(mine.len(), self.0.peers())
        } else {
            0
        };
        self.set_up("gather", mine, len, |mine, all| self.0.gathering(root, mine, (all, shares)))
    }

    /// Plans a [`scatter`](Communicator::scatter). This rank's share has `len` elements.
    pub fn scatter<T: Element>(
        self,
        root: impl Into<Root>,
        (all, shares): (&[T], Shares<'_>),
        len: usize,
    ) -> Result<Plan<'a, T>> {
        self.set_up("scatter", all, len, |all, mine| {
            self.0.scattering(root.into(), (all, shares), mine)
        })
    }

    /// Plans an [`all_gather`](Communicator::all_gather).
    pub fn all_gather<T: Element>(self, mine: &[T], shares: Shares<'_>) -> Result<Plan<'a, T>> {
        let len = shares.total(mine.len(), self.0.peers());
        self.set_up("all_gather", mine, len, |mine, all| self.0.all_gathering(mine, (all, shares)))
    }

    /// Plans an [`all_to_all`](Communicator::all_to_all).
    pub fn all_to_all<T: Element>(
        self,
        (outgoing, sent): (&[T], Shares<'_>),
        received: Shares<'_>,
    ) -> Result<Plan<'a, T>> {
        let len = received.total(outgoing.len() / self.0.peers(), self.0.peers());
        self.set_up("all_to_all", outgoing, len, |outgoing, incoming| {
            self.0.exchanging((outgoing, sent), (incoming, received))
        })
    }

    /// Plans a [`reduce`](Communicator::reduce).
    pub fn reduce<T: Element>(
        self,
        root: impl Into<Root>,
        mine: &[T],
        op: impl Operation<T>,
    ) -> Result<Plan<'a, T>> {
        let root = root.into();
        let len = if self.0.is_root(root) == Ok(true) { mine.len() } else { 0 };
        self.reduction("reduce", mine, len, op, |operands| self.0.reducing(root, operands))
    }

    /// Plans an [`all_reduce`](Communicator::all_reduce).
    pub fn all_reduce<T: Element>(self, mine: &[T], op: impl Operation<T>) -> Result<Plan<'a, T>> {
        self.reduction("all_reduce", mine, mine.len(), op, |operands| self.0.all_reducing(operands))
    }

    /// Plans a [`reduce_scatter`](Communicator::reduce_scatter).
    pub fn reduce_scatter<T: Element>(
        self,
        (mine, shares): (&[T], Shares<'_>),
        op: impl Operation<T>,
    ) -> Result<Plan<'a, T>> {
        let len = shares.of(self.0.rank(), mine.len(), self.0.size()).unwrap_or(0);
        self.reduction("reduce_scatter", mine, len, op, |it| self.0.reduce_scattering(it, shares))
    }

    /// Plans a [`scan`](crate::Comm::scan).
    /// Fails between two groups.
    pub fn scan<T: Element>(self, mine: &[T], op: impl Operation<T>) -> Result<Plan<'a, T>> {
        self.reduction("scan", mine, mine.len(), op, |operands| self.0.scanning(operands, true))
    }

    /// Plans an [`exclusive_scan`](crate::Comm::exclusive_scan).
    /// The result of rank 0 is empty. Fails between two groups.
    pub fn exclusive_scan<T: Element>(
        self,
        mine: &[T],
        op: impl Operation<T>,
    ) -> Result<Plan<'a, T>> {
        let len = if self.0.rank() > 0 { mine.len() } else { 0 };
        self.reduction("exclusive_scan", mine, len, op, |operands| self.0.scanning(operands, false))
    }

    fn reduction<T: Element, C: Collective>(
        self,
        call: &'static str,
        mine: &[T],
        result_len: usize,
        op: impl Operation<T>,
        make: impl FnOnce(Operands) -> Result<Call<'a, C>>,
    ) -> Result<Plan<'a, T>> {
        self.set_up(call, mine, result_len, |mine, result| {
            make(Operands::new(Some(mine), result, op))
        })
    }

    /// Makes a plan. `make` is given a copy of `data`, and room for the result.
    pub(crate) fn set_up<T: Element, C: Collective>(
        self,
        call: &'static str,
        data: &[T],
        result_len: usize,
        make: impl FnOnce(BorrowedSlice, BorrowedSlice) -> Result<Call<'a, C>>,
    ) -> Result<Plan<'a, T>> {
        self.0.operation(call, || {
            let mut buffer = zeroed_vec(result_len.saturating_add(data.len()))?;
            buffer[result_len..].copy_from_slice(data);
            // Unlike pointers from a slice, these stay valid when the vector is borrowed between two runs.
            let start = buffer.as_mut_ptr();
            let result = ptr::slice_from_raw_parts_mut(start, result_len);
            let copy = ptr::slice_from_raw_parts_mut(start.wrapping_add(result_len), data.len());
            // SAFETY: a vector's elements do not move with it. Whatever the plan becomes keeps them,
            // out of anyone's reach, while the operation runs.
            let operation =
                unsafe { make(BorrowedSlice::from_raw(copy), BorrowedSlice::from_raw(result)) }?
                    .persist();
            Ok(Plan { comm: self.0, call, operation, buffer, result_len, data_start: result_len })
        })
    }
}
