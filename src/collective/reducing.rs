//! The collectives that reduce. Each combines the ranks' data position by position, in rank order.

use weft_comm::{Call, Collective, Data, Op};

use super::{BorrowedSlice, Root, Shares};
use crate::element::zeroed_vec;
use crate::{Comm, Communicator, Element, Elements, Operation, Reducible, Result};

/// The checked arguments of a reduction.
pub(super) struct Operands {
    mine: Option<BorrowedSlice>,
    result: BorrowedSlice,
    op: Op,
}

impl Operands {
    /// With no `mine`, this rank's data is in `result`. Both are slices of `T`.
    #[inline]
    pub fn new<T: Element>(
        mine: Option<BorrowedSlice>,
        result: BorrowedSlice,
        op: impl Operation<T>,
    ) -> Self {
        match op.into_op() {
            op @ Op::Builtin(_) => Self { mine, result, op },
            op => {
                Self { mine: mine.map(BorrowedSlice::whole::<T>), result: result.whole::<T>(), op }
            }
        }
    }

    fn into_parts(self) -> (Option<Data>, Data, Op) {
        (self.mine.map(|mine| mine.data), self.result.data, self.op)
    }
}

impl Communicator {
    /// Returns the reduction of all the peers' `data` at `root`, and elsewhere `None`.
    ///
    /// ```
    /// let sums = weft::with_ranks(3, |world| world.reduce(0, world.rank(), weft::Sum))?;
    /// assert_eq!(sums, [Some(3), None, None]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn reduce<B: Reducible>(
        &self,
        root: impl Into<Root>,
        mut data: B,
        op: impl Operation<B::Element>,
    ) -> Result<Option<B>> {
        let root = root.into();
        self.operation("reduce", || {
            if !self.is_root(root)? {
                return data
                    .with_elements(|mine| self.reduce_into(root, mine, &mut [], op))
                    .map(|()| None);
            }
            self.over(&mut data, op, |operands| self.reducing(root, operands)?.run())?;
            Ok(Some(data))
        })
    }

    /// As [`reduce`](Self::reduce), from `mine` into the root's `result`.
    pub fn reduce_into<T: Element>(
        &self,
        root: impl Into<Root>,
        mine: &[T],
        result: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let operands = unsafe {
            Operands::new(Some(BorrowedSlice::shared(mine)), BorrowedSlice::exclusive(result), op)
        };
        self.operation("reduce_into", || self.reducing(root.into(), operands)?.run())
    }

    /// Returns the reduction of all the peers' `data`. Every rank gets the same bits.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// assert_eq!(world.all_reduce(world.rank(), weft::Max)?, 2);
    /// assert_eq!(world.all_reduce(vec![0.5, 2.0], weft::Sum)?, [1.5, 6.0]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn all_reduce<B: Reducible>(
        &self,
        mut data: B,
        op: impl Operation<B::Element>,
    ) -> Result<B> {
        self.operation("all_reduce", || self.over(&mut data, op, |it| self.run_all_reduce(it)))?;
        Ok(data)
    }

    /// As [`all_reduce`](Self::all_reduce), but the result replaces `data`.
    pub fn all_reduce_in_place<B: Reducible + ?Sized>(
        &self,
        data: &mut B,
        op: impl Operation<B::Element>,
    ) -> Result<()> {
        self.operation("all_reduce_in_place", || self.over(data, op, |it| self.run_all_reduce(it)))
    }

    /// As [`all_reduce`](Self::all_reduce), from `mine` into `result`.
    pub fn all_reduce_into<B: Elements + ?Sized>(
        &self,
        mine: &B,
        result: &mut B,
        op: impl Operation<B::Element>,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (mine, result) = unsafe {
            (
                BorrowedSlice::shared(mine.as_elements()),
                BorrowedSlice::exclusive(result.as_elements_mut()),
            )
        };
        self.operation("all_reduce_into", || {
            self.run_all_reduce(Operands::new(Some(mine), result, op))
        })
    }

    /// Returns this rank's share of the reduction of all the peers' data. The shares are those of
    /// this rank's own group.
    pub fn reduce_scatter<T: Element>(
        &self,
        (mine, shares): (&[T], Shares<'_>),
        op: impl Operation<T>,
    ) -> Result<Vec<T>> {
        self.operation("reduce_scatter", || {
            let mut result = zeroed_vec(shares.of(self.rank(), mine.len(), self.size())?)?;
            self.reduce_scatter_into((mine, shares), &mut result, op).map(|()| result)
        })
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), into `result`.
    pub fn reduce_scatter_into<T: Element>(
        &self,
        (mine, shares): (&[T], Shares<'_>),
        result: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let operands = unsafe {
            Operands::new(Some(BorrowedSlice::shared(mine)), BorrowedSlice::exclusive(result), op)
        };
        self.operation("reduce_scatter_into", || self.reduce_scattering(operands, shares)?.run())
    }

    /// Runs a reduction whose result replaces `data`.
    #[inline]
    fn over<B: Reducible + ?Sized>(
        &self,
        data: &mut B,
        op: impl Operation<B::Element>,
        run: impl FnOnce(Operands) -> Result<()>,
    ) -> Result<()> {
        data.with_elements(|elements| {
            let copy = self.inner.is_inter().then(|| elements.to_vec());
            // SAFETY: the reduction ends before the copy and the borrow do.
            let (mine, result) = unsafe {
                (
                    copy.as_deref().map(|it| BorrowedSlice::shared(it)),
                    BorrowedSlice::exclusive(elements),
                )
            };
            run(Operands::new(mine, result, op))
        })
    }

    fn run_all_reduce(&self, operands: Operands) -> Result<()> {
        self.all_reducing(operands)?.run()
    }

    pub(super) fn reducing(
        &self,
        root: Root,
        operands: Operands,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let (mine, result, op) = operands.into_parts();
        self.inner.reduce(mine, result, op, root.resolve())
    }

    #[inline]
    pub(super) fn all_reducing(
        &self,
        operands: Operands,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let (mine, result, op) = operands.into_parts();
        self.inner.allreduce(mine, result, op)
    }

    pub(super) fn reduce_scattering(
        &self,
        operands: Operands,
        shares: Shares<'_>,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let cuts = operands.mine.as_ref().unwrap_or(&operands.result).cuts(shares, self.size())?;
        let (mine, result, op) = operands.into_parts();
        self.inner.reduce_scatter(mine, result, cuts, op)
    }

    pub(super) fn scanning(
        &self,
        operands: Operands,
        is_inclusive: bool,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let (mine, result, op) = operands.into_parts();
        self.inner.scan(mine, result, op, is_inclusive)
    }
}

impl Comm {
    /// Returns the reduction of the `data` of the ranks up to this one, and of its own.
    pub fn scan<B: Reducible>(&self, mut data: B, op: impl Operation<B::Element>) -> Result<B> {
        self.operation("scan", || self.over(&mut data, op, |it| self.scanning(it, true)?.run()))?;
        Ok(data)
    }

    /// As [`scan`](Self::scan), from `mine` into `result`.
    pub fn scan_into<T: Element>(
        &self,
        mine: &[T],
        result: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let operands = unsafe {
            Operands::new(Some(BorrowedSlice::shared(mine)), BorrowedSlice::exclusive(result), op)
        };
        self.operation("scan_into", || self.scanning(operands, true)?.run())
    }

    /// Returns the reduction of the `data` of the ranks before this one, or on rank 0, `None`.
    ///
    /// ```
    /// let lengths = [5, 2, 4];
    /// let starts = weft::with_ranks(3, |it| it.exclusive_scan(lengths[it.rank()], weft::Sum))?;
    /// assert_eq!(starts, [None, Some(5), Some(7)]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn exclusive_scan<B: Reducible>(
        &self,
        mut data: B,
        op: impl Operation<B::Element>,
    ) -> Result<Option<B>> {
        self.operation("exclusive_scan", || {
            self.over(&mut data, op, |it| self.scanning(it, false)?.run())
        })?;
        Ok((self.rank() > 0).then_some(data))
    }
}
