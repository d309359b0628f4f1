//! Collectives on a GPU's memory.

use super::reducing::Operands;
use super::{BorrowedSlice, Root, Shares};
use crate::gpu::DeviceSlice;
use crate::{Communicator, Element, Operation, Result};

/// The collectives for [`DeviceSlice`]s. Each does what the method of the same name does for slices. The other ranks may
/// call either.
#[derive(Clone, Copy, Debug)]
pub struct OnDevice<'a>(&'a Communicator);

impl Communicator {
    /// The collectives for memory on a GPU.
    pub fn on_device(&self) -> OnDevice<'_> {
        OnDevice(self)
    }
}

/// Every caller's operation ends within the call, and writes only what it has borrowed exclusively.
fn borrowed<T: Element>(slice: &DeviceSlice<T>) -> BorrowedSlice {
    // SAFETY: see above.
    unsafe { BorrowedSlice::from_raw(slice.elements()) }
}

fn operands<T: Element>(
    mine: &DeviceSlice<T>,
    result: &mut DeviceSlice<T>,
    op: impl Operation<T>,
) -> Operands {
    Operands::new(Some(borrowed(mine)), borrowed(result), op)
}

impl OnDevice<'_> {
    /// See [`Communicator::broadcast`].
    pub fn broadcast<T: Element>(
        self,
        root: impl Into<Root>,
        data: &mut DeviceSlice<T>,
    ) -> Result<()> {
        let root = root.into().resolve();
        self.0.operation("broadcast", || self.0.inner.bcast(borrowed(data).data, root)?.run())
    }

    /// See [`Communicator::gather_into`].
    pub fn gather_into<T: Element>(
        self,
        root: impl Into<Root>,
        mine: &DeviceSlice<T>,
        (all, shares): (&mut DeviceSlice<T>, Shares<'_>),
    ) -> Result<()> {
        let (root, all) = (root.into(), (borrowed(all), shares));
        self.0.operation("gather_into", || self.0.gathering(root, borrowed(mine), all)?.run())
    }

    /// See [`Communicator::scatter_into`].
    pub fn scatter_into<T: Element>(
        self,
        root: impl Into<Root>,
        (all, shares): (&DeviceSlice<T>, Shares<'_>),
        mine: &mut DeviceSlice<T>,
    ) -> Result<()> {
        let (root, all) = (root.into(), (borrowed(all), shares));
        self.0.operation("scatter_into", || self.0.scattering(root, all, borrowed(mine))?.run())
    }

    /// See [`Communicator::all_gather_into`].
    pub fn all_gather_into<T: Element>(
        self,
        mine: &DeviceSlice<T>,
        (all, shares): (&mut DeviceSlice<T>, Shares<'_>),
    ) -> Result<()> {
        let all = (borrowed(all), shares);
        self.0.operation("all_gather_into", || self.0.all_gathering(borrowed(mine), all)?.run())
    }

    /// See [`Communicator::all_to_all_into`].
    pub fn all_to_all_into<T: Element>(
        self,
        (outgoing, sent): (&DeviceSlice<T>, Shares<'_>),
        (incoming, received): (&mut DeviceSlice<T>, Shares<'_>),
    ) -> Result<()> {
        let (outgoing, incoming) = ((borrowed(outgoing), sent), (borrowed(incoming), received));
        self.0.operation("all_to_all_into", || self.0.exchanging(outgoing, incoming)?.run())
    }

    /// See [`Communicator::reduce_into`].
    pub fn reduce_into<T: Element>(
        self,
        root: impl Into<Root>,
        mine: &DeviceSlice<T>,
        result: &mut DeviceSlice<T>,
        op: impl Operation<T>,
    ) -> Result<()> {
        let (root, operands) = (root.into(), operands(mine, result, op));
        self.0.operation("reduce_into", || self.0.reducing(root, operands)?.run())
    }

    /// See [`Communicator::all_reduce_into`].
    pub fn all_reduce_into<T: Element>(
        self,
        mine: &DeviceSlice<T>,
        result: &mut DeviceSlice<T>,
        op: impl Operation<T>,
    ) -> Result<()> {
        let operands = operands(mine, result, op);
        self.0.operation("all_reduce_into", || self.0.all_reducing(operands)?.run())
    }

    /// See [`Communicator::reduce_scatter_into`].
    pub fn reduce_scatter_into<T: Element>(
        self,
        (mine, shares): (&DeviceSlice<T>, Shares<'_>),
        result: &mut DeviceSlice<T>,
        op: impl Operation<T>,
    ) -> Result<()> {
        let operands = operands(mine, result, op);
        self.0
            .operation("reduce_scatter_into", || self.0.reduce_scattering(operands, shares)?.run())
    }

    /// See [`Comm::scan_into`](crate::Comm::scan_into). It fails between two groups.
    pub fn scan_into<T: Element>(
        self,
        mine: &DeviceSlice<T>,
        result: &mut DeviceSlice<T>,
        op: impl Operation<T>,
    ) -> Result<()> {
        let operands = operands(mine, result, op);
        self.0.operation("scan_into", || self.0.scanning(operands, true)?.run())
    }
}
