//! Grids and graphs of ranks.

use weft_comm::CallKind::Construction;
use weft_comm::topology::{self, Edge, Neighbors, Order, balance};
use weft_comm::{Outgoing, PROC_NULL, Rank, Sizes};

use crate::address::narrow_rank;
use crate::collective::{BorrowedSlice, Shares};
use crate::communicator::kind;
use crate::element::zeroed_vec;
use crate::{Comm, Element, Elements, Plan, Result};

/// One dimension of a [`Grid`], with its length. A length of 0 is for weft to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// The dimension has two ends.
    Open(usize),
    /// The dimension wraps around, so its ends are neighbours.
    Periodic(usize),
}

kind! {
    /// A [`Comm`] in which each rank has neighbours.
    Graph: Comm
}

kind! {
    /// A [`Graph`] whose ranks lie in a grid, in row-major order. A rank's neighbours are the one
    /// below it and the one above it in each dimension.
    Grid: Graph
}

impl Comm {
    /// Arranges the first ranks in a grid. Any that are left over get `None`.
    ///
    /// ```
    /// # use weft::Dimension::{Open, Periodic};
    /// # weft::with_ranks(6, |world| {
    /// let grid = world.grid(&[Periodic(0), Open(0)])?.expect("all ranks have a place");
    /// assert_eq!(grid.dimensions(), [Periodic(3), Open(2)]);
    /// let (from, to) = grid.shift(0, 1)?;
    /// let above: usize = grid.send_recv(to, &grid.rank(), from)?;
    /// assert_eq!(above, (grid.rank() + 4) % 6);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn grid(&self, dimensions: &[Dimension]) -> Result<Option<Grid>> {
        self.grid_in(Order::Kept, "grid", dimensions)
    }

    /// As [`grid`](Self::grid), but ranks may change, so that each host has a compact block of the grid. Give
    /// each process its data by its coordinates in the grid, not by its old rank.
    ///
    /// ```
    /// # use weft::Dimension::Periodic;
    /// # weft::with_ranks(6, |world| {
    /// let grid = world.reordered_grid(&[Periodic(3), Periodic(2)])?.expect("all ranks have a place");
    /// assert_eq!(grid.coordinates(), [grid.rank() / 2, grid.rank() % 2]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn reordered_grid(&self, dimensions: &[Dimension]) -> Result<Option<Grid>> {
        self.grid_in(Order::ByHost, "reordered_grid", dimensions)
    }

    fn grid_in(
        &self,
        order: Order,
        call: &'static str,
        dimensions: &[Dimension],
    ) -> Result<Option<Grid>> {
        self.collective(Construction, call, || {
            let length = |&(Dimension::Open(length) | Dimension::Periodic(length))| length;
            let mut lengths: Vec<_> = dimensions.iter().map(length).collect();
            if lengths.contains(&0) {
                balance(self.inner.size(), &mut lengths)?;
            }
            let chosen = lengths.into_iter().zip(dimensions).map(|(length, dimension)| {
                topology::Dimension {
                    length,
                    is_periodic: matches!(dimension, Dimension::Periodic(_)),
                }
            });
            Ok(self
                .inner
                .create_grid(topology::Grid::new(chosen.collect())?, order)?
                .map(Grid::new))
        })
    }

    /// Makes a graph in which each rank says whom it receives from and whom it sends to.
    ///
    /// ```
    /// # weft::with_ranks(3, |world| {
    /// let ring = world.graph(&[world.prev_rank()], &[world.next_rank()])?;
    /// assert_eq!(ring.neighbor_all_gather(&world.rank())?, [world.prev_rank()]);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Graph> {
        let narrow =
            |ranks: &[usize]| ranks.iter().copied().map(narrow_rank).collect::<Result<_>>();
        self.collective(Construction, "graph", || {
            self.inner
                .create_adjacent(narrow(sources)?, narrow(destinations)?, None)
                .map(Graph::new)
        })
    }

    /// Makes a graph of all the `edges` that any rank passes. Each is a source and a destination.
    pub fn graph_of_edges(&self, edges: &[(usize, usize)]) -> Result<Graph> {
        self.graph_in(Order::Kept, "graph_of_edges", edges)
    }

    /// As [`graph_of_edges`](Self::graph_of_edges), but ranks may change, so that fewer edges cross between
    /// hosts. The edges name ranks of the new graph.
    pub fn reordered_graph_of_edges(&self, edges: &[(usize, usize)]) -> Result<Graph> {
        self.graph_in(Order::ByHost, "reordered_graph_of_edges", edges)
    }

    fn graph_in(
        &self,
        order: Order,
        call: &'static str,
        edges: &[(usize, usize)],
    ) -> Result<Graph> {
        let edge = |&(from, to)| {
            Ok(Edge { source: narrow_rank(from)?, destination: narrow_rank(to)?, weight: 0 })
        };
        self.construct(call, async {
            let edges = edges.iter().map(edge).collect::<Result<Vec<_>>>()?;
            self.inner.create_distributed(&edges, false, order).await.map(Graph::new)
        })
    }
}

impl Graph {
    /// Whom this rank receives from. Past the end of a grid there is `None`.
    pub fn sources(&self) -> Vec<Option<usize>> {
        self.neighbors().sources.iter().copied().map(widen).collect()
    }

    /// Whom this rank sends to.
    pub fn destinations(&self) -> Vec<Option<usize>> {
        self.neighbors().destinations.iter().copied().map(widen).collect()
    }

    /// Sends `mine` to each destination, and returns what each source sent, in turn. All pass as
    /// many elements. What would come from `None` is zeros.
    pub fn neighbor_all_gather<B: Elements + ?Sized>(&self, mine: &B) -> Result<Vec<B::Element>> {
        self.operation("neighbor_all_gather", || {
            let (mine, sources) = (mine.as_elements(), self.neighbors().sources.len());
            let mut all = zeroed_vec(mine.len().saturating_mul(sources))?;
            // SAFETY: the call ends before the borrows do.
            let (mine, incoming) =
                unsafe { (BorrowedSlice::shared(mine), BorrowedSlice::exclusive(&mut all)) };
            let incoming = incoming.blocks(Shares::Even, sources)?;
            self.inner
                .neighbor_exchange(Outgoing::Same(mine.data), incoming, Sizes::Equal)?
                .run()
                .map(|()| all)
        })
    }

    /// Sends each destination its share of `outgoing`, and puts what each source sends in its share
    /// of `incoming`.
    pub fn neighbor_all_to_all_into<T: Element>(
        &self,
        (outgoing, sent): (&[T], Shares<'_>),
        (incoming, received): (&mut [T], Shares<'_>),
    ) -> Result<()> {
        // SAFETY: the call ends before the borrows do.
        let (outgoing, incoming) =
            unsafe { (BorrowedSlice::shared(outgoing), BorrowedSlice::exclusive(incoming)) };
        self.operation("neighbor_all_to_all_into", || {
            self.exchange((outgoing, sent), (incoming, received))?.run()
        })
    }

    /// Plans a [`neighbor_all_to_all_into`](Self::neighbor_all_to_all_into), whose result has
    /// `incoming` elements.
    pub fn plan_neighbor_all_to_all<T: Element>(
        &self,
        (outgoing, sent): (&[T], Shares<'_>),
        (incoming, received): (usize, Shares<'_>),
    ) -> Result<Plan<'_, T>> {
        self.plan().set_up("neighbor_all_to_all", outgoing, incoming, |outgoing, incoming| {
            self.exchange((outgoing, sent), (incoming, received))
        })
    }

    fn exchange(
        &self,
        (outgoing, sent): (BorrowedSlice, Shares<'_>),
        (incoming, received): (BorrowedSlice, Shares<'_>),
    ) -> Result<weft_comm::Call<'_, impl weft_comm::Collective + use<>>> {
        let Neighbors { sources, destinations, .. } = self.neighbors();
        let outgoing = Outgoing::Each(outgoing.blocks(sent, destinations.len())?);
        self.inner.neighbor_exchange(
            outgoing,
            incoming.blocks(received, sources.len())?,
            Sizes::Varying,
        )
    }

    fn neighbors(&self) -> &Neighbors {
        self.inner.neighbors().expect("it has a topology")
    }
}

impl Grid {
    /// The grid's dimensions.
    pub fn dimensions(&self) -> Vec<Dimension> {
        let kind = |is_periodic| if is_periodic { Dimension::Periodic } else { Dimension::Open };
        self.shape().dimensions().iter().map(|it| kind(it.is_periodic)(it.length)).collect()
    }

    /// This rank's coordinates.
    pub fn coordinates(&self) -> Vec<usize> {
        self.coordinates_of(self.rank()).expect("this rank is in the grid")
    }

    /// The coordinates of `rank`.
    pub fn coordinates_of(&self, rank: usize) -> Result<Vec<usize>> {
        self.call("coordinates_of", || self.shape().coordinates(narrow_rank(rank)?))
    }

    /// The rank at `coordinates`, which wrap in the periodic dimensions.
    pub fn rank_at(&self, coordinates: &[isize]) -> Result<usize> {
        let coordinates: Vec<_> = coordinates.iter().map(|&coordinate| coordinate as i64).collect();
        self.call("rank_at", || Ok(self.shape().rank_at(&coordinates)? as usize))
    }

    /// Whom this rank receives from and whom it sends to, when data moves `by` along a dimension.
    pub fn shift(&self, dimension: usize, by: isize) -> Result<(Option<usize>, Option<usize>)> {
        let ends = || self.shape().shift(self.inner.rank(), dimension, by as i64);
        self.call("shift", ends).map(|ends| ends.map(widen).into())
    }

    /// The slice through this rank that has only the dimensions to `keep`. Every rank calls it.
    pub fn slice(&self, keep: &[bool]) -> Result<Self> {
        self.collective(Construction, "slice", || self.inner.sub_grid(keep).map(Self::new))
    }

    fn shape(&self) -> &topology::Grid {
        self.inner.grid().expect("it has a grid")
    }
}

fn widen(rank: Rank) -> Option<usize> {
    (rank != PROC_NULL).then_some(rank as usize)
}
