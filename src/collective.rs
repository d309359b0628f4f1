//! Calls that every rank of a communicator makes together.

use crate::address::narrow_rank;
use crate::element::{lend, lend_mut};
use crate::{Comm, Elements, Operation, Result};

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.call("barrier", || self.inner.barrier().run())
    }

    /// Gives every rank the `data` of `root`. All pass as many elements.
    pub fn broadcast(&self, root: usize, data: &mut (impl Elements + ?Sized)) -> Result<()> {
        // SAFETY: the call ends before the borrow does.
        let data = unsafe { lend_mut(data.as_elements_mut()) };
        self.call("broadcast", || self.inner.bcast(data, narrow_rank(root)?)?.run())
    }

    /// Reduces the `data` of all ranks, position by position, and returns the result on each.
    pub fn all_reduce<B: Elements>(
        &self,
        mut data: B,
        op: impl Operation<B::Element>,
    ) -> Result<B> {
        // SAFETY: the call ends before the borrow does.
        let result = unsafe { lend_mut(data.as_elements_mut()) };
        self.call("all_reduce", || self.inner.allreduce(None, result, &op.into_op())?.run())?;
        Ok(data)
    }

    /// As [`all_reduce`](Self::all_reduce), from `mine` into `result`.
    pub fn all_reduce_into<B: Elements + ?Sized>(
        &self,
        mine: &B,
        result: &mut B,
        op: impl Operation<B::Element>,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (mine, result) =
            unsafe { (lend(mine.as_elements()), lend_mut(result.as_elements_mut())) };
        self.call("all_reduce_into", || {
            self.inner.allreduce(Some(mine), result, &op.into_op())?.run()
        })
    }
}
