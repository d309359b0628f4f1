//! The collectives that move data and return it, working out the counts themselves.

use std::ops::Range;

use weft_comm::CallKind::TwoOperations;
use weft_comm::{BlockBounds, error};

use super::{Root, Shares};
use crate::element::zeroed_vec;
use crate::{Communicator, Element, Elements, Result};

impl Communicator {
    /// Returns, at `root`, what all the peers have, in rank order, and elsewhere nothing. All pass
    /// as many elements, the root too.
    ///
    /// ```
    /// let gathered = weft::with_ranks(3, |world| world.gather(0, &world.rank()))?;
    /// assert_eq!(gathered, [vec![0, 1, 2], vec![], vec![]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn gather<B: Elements + ?Sized>(
        &self,
        root: impl Into<Root>,
        mine: &B,
    ) -> Result<Vec<B::Element>> {
        let root = root.into();
        self.operation("gather", || {
            let peers = if self.is_root(root)? { self.peers() } else { 0 };
            let mut all = zeroed_vec(Shares::Even.total(mine.as_elements().len(), peers))?;
            self.gather_into(root, mine, (&mut all, Shares::Even)).map(|()| all)
        })
    }

    /// As [`gather`](Self::gather), but the lengths may differ. They are gathered first.
    pub fn gather_v<B: Elements + ?Sized>(
        &self,
        root: impl Into<Root>,
        mine: &B,
    ) -> Result<Vec<B::Element>> {
        let root = root.into();
        self.collective(TwoOperations, "gather_v", || {
            let counts = self.gather(root, &mine.as_elements().len())?;
            let mut all = zeroed_vec(counts.iter().sum())?;
            self.gather_into(root, mine, (&mut all, Shares::Counts(&counts))).map(|()| all)
        })
    }

    /// Returns what all the peers have, in rank order. All pass as many elements.
    pub fn all_gather<B: Elements + ?Sized>(&self, mine: &B) -> Result<Vec<B::Element>> {
        self.operation("all_gather", || {
            let mut all = zeroed_vec(Shares::Even.total(mine.as_elements().len(), self.peers()))?;
            self.all_gather_into(mine, (&mut all, Shares::Even)).map(|()| all)
        })
    }

    /// As [`all_gather`](Self::all_gather), but the lengths may differ. They are gathered first.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let mine = vec![world.rank(); world.rank()];
    /// assert_eq!(world.all_gather_v(&mine)?, [1, 2, 2]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn all_gather_v<B: Elements + ?Sized>(&self, mine: &B) -> Result<Vec<B::Element>> {
        self.collective(TwoOperations, "all_gather_v", || {
            let counts = self.all_gather(&mine.as_elements().len())?;
            let mut all = zeroed_vec(counts.iter().sum())?;
            self.all_gather_into(mine, (&mut all, Shares::Counts(&counts))).map(|()| all)
        })
    }

    /// Returns this rank's even share of the root's `all`. Its length is broadcast first.
    ///
    /// ```
    /// let shares = weft::with_ranks(2, |world| world.scatter(0, &[1, 2, 3, 4]))?;
    /// assert_eq!(shares, [[1, 2], [3, 4]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scatter<T: Element>(&self, root: impl Into<Root>, all: &[T]) -> Result<Vec<T>> {
        let root = root.into();
        self.collective(TwoOperations, "scatter", || {
            self.check_at(root, all, Shares::Even)?;
            let mut each = all.len() / self.peers();
            self.broadcast(root, &mut each)?;
            self.scatter_known(root, (all, Shares::Even), each)
        })
    }

    /// Returns this rank's share of the root's `all`, by the root's `counts`, which are scattered
    /// first.
    pub fn scatter_v<T: Element>(
        &self,
        root: impl Into<Root>,
        all: &[T],
        counts: &[usize],
    ) -> Result<Vec<T>> {
        let (root, shares) = (root.into(), Shares::Counts(counts));
        self.collective(TwoOperations, "scatter_v", || {
            self.check_at(root, all, shares)?;
            let mut mine = 0;
            self.scatter_into(root, (counts, Shares::Even), &mut mine)?;
            self.scatter_known(root, (all, shares), mine)
        })
    }

    /// Deals the root's `all` to the ranks in `to`, in consecutive shares that are as even as can
    /// be, and returns this rank's. The first ranks get any that are left over.
    ///
    /// ```
    /// let hands = weft::with_ranks(4, |world| world.deal(0, &[1, 2, 3, 4, 5, 6], 1..4))?;
    /// assert_eq!(hands, [vec![], vec![1, 2], vec![3, 4], vec![5, 6]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn deal<T: Element>(
        &self,
        root: impl Into<Root>,
        all: &[T],
        to: Range<usize>,
    ) -> Result<Vec<T>> {
        let root = root.into();
        self.collective(TwoOperations, "deal", || {
            let role = self.inner.role(root.resolve())?;
            let size = if role.is_leaf { self.size() } else { self.peers() };
            if to.is_empty() || to.end > size {
                return Err(error!(Rank, "the ranks to deal to are {to:?}: use some of 0..{size}"));
            }
            let (cuts, mut counts) = (BlockBounds::even(all.len(), to.len()), vec![0; size]);
            (0..).zip(&mut counts[to]).for_each(|(at, count)| *count = cuts.of(at..at + 1).len());
            self.scatter_v(root, all, &counts)
        })
    }

    /// Gives each peer its even share of `outgoing`, and returns what each gives, in rank order.
    /// The shares of all ranks are equal.
    ///
    /// ```
    /// let rows = [[1, 2], [3, 4]];
    /// let columns = weft::with_ranks(2, |world| world.all_to_all(&rows[world.rank()]))?;
    /// assert_eq!(columns, [[1, 3], [2, 4]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn all_to_all<T: Element>(&self, outgoing: &[T]) -> Result<Vec<T>> {
        self.operation("all_to_all", || {
            let mut incoming = zeroed_vec(outgoing.len())?;
            self.all_to_all_into((outgoing, Shares::Even), (&mut incoming, Shares::Even))?;
            Ok(incoming)
        })
    }

    /// Gives each peer its part, and returns the part from each. The lengths are exchanged first.
    pub fn all_to_all_v<T: Element>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        self.collective(TwoOperations, "all_to_all_v", || {
            let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
            let (outgoing, sent): (_, Vec<_>) =
                (parts.concat(), parts.iter().map(|it| it.len()).collect());
            Shares::Counts(&sent).check(outgoing.len(), self.peers())?;
            let received = self.all_to_all(&sent)?;
            let mut incoming = zeroed_vec(received.iter().sum())?;
            let (sent, shares) = (Shares::Counts(&sent), Shares::Counts(&received));
            self.all_to_all_into((&outgoing, sent), (&mut incoming, shares))?;
            let mut rest = incoming.into_iter();
            Ok(received.iter().map(|&count| rest.by_ref().take(count).collect()).collect())
        })
    }

    fn check_at<T>(&self, root: Root, all: &[T], shares: Shares<'_>) -> Result<()> {
        if self.is_root(root)? { shares.check(all.len(), self.peers()) } else { Ok(()) }
    }

    fn scatter_known<T: Element>(
        &self,
        root: Root,
        all: (&[T], Shares<'_>),
        count: usize,
    ) -> Result<Vec<T>> {
        let mut mine =
            zeroed_vec(if self.inner.role(root.resolve())?.is_leaf { count } else { 0 })?;
        self.scatter_into(root, all, &mut mine).map(|()| mine)
    }
}
