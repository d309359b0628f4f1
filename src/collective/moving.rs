//! The collectives that move data between buffers that the caller has.

use weft_comm::{Blocks, Call, Collective};

use super::{BorrowedSlice, Root, Shares};
use crate::{Communicator, Element, Elements, Fillable, Result};

/// A slice, and how it divides among the peers.
type Shared<'a> = (BorrowedSlice, Shares<'a>);

impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.operation("barrier", || self.inner.barrier().run())
    }

    /// Gives every rank the `data` of `root`. All pass as many elements.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let mut steps = if world.rank() == 0 { 500 } else { 0 };
    /// world.broadcast(0, &mut steps)?;
    /// assert_eq!(steps, 500);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn broadcast(
        &self,
        root: impl Into<Root>,
        data: &mut (impl Fillable + ?Sized),
    ) -> Result<()> {
        // SAFETY: the call ends before the borrow does.
        self.broadcast_lent(root.into(), unsafe { data.lend_mut() })
    }

    fn broadcast_lent(&self, root: Root, data: weft_comm::Data) -> Result<()> {
        self.operation("broadcast", || self.inner.bcast(data, root.resolve())?.run())
    }

    /// Puts what each peer has in its share of the root's slice.
    pub fn gather_into<B: Elements + ?Sized>(
        &self,
        root: impl Into<Root>,
        mine: &B,
        (all, shares): (&mut [B::Element], Shares<'_>),
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (mine, all) =
            unsafe { (BorrowedSlice::shared(mine.as_elements()), BorrowedSlice::exclusive(all)) };
        self.operation("gather_into", || self.gathering(root.into(), mine, (all, shares))?.run())
    }

    /// Gives each peer its share of the root's slice.
    pub fn scatter_into<B: Elements + ?Sized>(
        &self,
        root: impl Into<Root>,
        (all, shares): (&[B::Element], Shares<'_>),
        mine: &mut B,
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (all, mine) = unsafe {
            (BorrowedSlice::shared(all), BorrowedSlice::exclusive(mine.as_elements_mut()))
        };
        self.operation("scatter_into", || self.scattering(root.into(), (all, shares), mine)?.run())
    }

    /// Puts what each peer has in its share of every rank's slice.
    ///
    /// ```
    /// # weft::with_ranks(2, |world| {
    /// let (counts, mut all) = ([1, 3], [0; 4]);
    /// let mine = vec![world.rank(); counts[world.rank()]];
    /// world.all_gather_into(&mine, (&mut all, weft::Shares::Counts(&counts)))?;
    /// assert_eq!(all, [0, 1, 1, 1]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn all_gather_into<B: Elements + ?Sized>(
        &self,
        mine: &B,
        (all, shares): (&mut [B::Element], Shares<'_>),
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (mine, all) =
            unsafe { (BorrowedSlice::shared(mine.as_elements()), BorrowedSlice::exclusive(all)) };
        self.operation("all_gather_into", || self.all_gathering(mine, (all, shares))?.run())
    }

    /// Gives each peer its share of `outgoing`, and puts what each gives in its share of `incoming`.
    pub fn all_to_all_into<T: Element>(
        &self,
        (outgoing, sent): (&[T], Shares<'_>),
        (incoming, received): (&mut [T], Shares<'_>),
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (outgoing, incoming) =
            unsafe { (BorrowedSlice::shared(outgoing), BorrowedSlice::exclusive(incoming)) };
        self.operation("all_to_all_into", || {
            self.exchanging((outgoing, sent), (incoming, received))?.run()
        })
    }

    pub(super) fn gathering(
        &self,
        root: Root,
        mine: BorrowedSlice,
        all: Shared<'_>,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let sizes = all.1.sizes();
        self.rooted(root, all, |all| self.inner.gather(Some(mine.data), all, sizes, root.resolve()))
    }

    pub(super) fn scattering(
        &self,
        root: Root,
        all: Shared<'_>,
        mine: BorrowedSlice,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let sizes = all.1.sizes();
        self.rooted(root, all, |all| {
            self.inner.scatter(all, Some(mine.data), sizes, root.resolve())
        })
    }

    pub(super) fn all_gathering(
        &self,
        mine: BorrowedSlice,
        (all, shares): Shared<'_>,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        self.inner.allgather(Some(mine.data), all.blocks(shares, self.peers())?)
    }

    pub(super) fn exchanging(
        &self,
        (outgoing, sent): Shared<'_>,
        (incoming, received): Shared<'_>,
    ) -> Result<Call<'_, impl Collective + use<>>> {
        let sizes = if matches!(sent, Shares::Even) { received.sizes() } else { sent.sizes() };
        let outgoing = outgoing.blocks(sent, self.peers())?;
        self.inner.alltoall(Some(outgoing), incoming.blocks(received, self.peers())?, sizes)
    }

    /// Passes `make` the blocks of `all` at the root, and no blocks on other ranks.
    fn rooted<C>(
        &self,
        root: Root,
        (all, shares): Shared<'_>,
        make: impl FnOnce(Blocks) -> Result<C>,
    ) -> Result<C> {
        let blocks =
            if self.is_root(root)? { all.blocks(shares, self.peers()) } else { Ok(Blocks::NONE) };
        blocks.and_then(make)
    }

    pub(super) fn is_root(&self, root: Root) -> Result<bool> {
        self.inner.role(root.resolve()).map(|role| role.is_root)
    }
}
