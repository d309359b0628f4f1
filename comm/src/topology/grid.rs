//! Cartesian topologies.

use weft_core::{Axis, PROC_NULL, Rank, Result, error};

use super::{Neighbors, Order, Shape, parts};
use crate::Comm;

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// How many ranks lie along the dimension.
    pub length: usize,
    /// Whether the dimension's two ends are neighbours.
    pub is_periodic: bool,
}

/// A Cartesian grid, whose ranks are in row-major order.
#[derive(Debug)]
pub struct Grid {
    dimensions: Vec<Dimension>,
    size: usize,
}

impl Grid {
    /// Fails if a dimension is empty.
    pub fn new(dimensions: Vec<Dimension>) -> Result<Self> {
        if let Some(at) = dimensions.iter().position(|dimension| dimension.length == 0) {
            return Err(error!(Dims, "dimension {at} of the grid has length 0: use 1 or more"));
        }
        let size = dimensions.iter().fold(1_usize, |size, it| size.saturating_mul(it.length));
        Ok(Self { dimensions, size })
    }

    /// The grid's dimensions.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// How many ranks the grid has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The coordinates of `rank`.
    pub fn coordinates(&self, rank: Rank) -> Result<Vec<usize>> {
        if rank as usize >= self.size {
            let (rank, last) = (rank.cast_signed(), self.size - 1);
            return Err(error!(Rank, "the grid has no rank {rank}: use one from 0 to {last}"));
        }
        Ok((0..self.dimensions.len()).map(|at| self.coordinate(rank, at)).collect())
    }

    /// The rank at `coordinates`, which wrap in the dimensions that are periodic.
    pub fn rank_at(&self, coordinates: &[i64]) -> Result<Rank> {
        self.require_one_each(coordinates.len(), "coordinates")?;
        (0..).zip(&self.dimensions).zip(coordinates).try_fold(
            0,
            |rank, ((at, dimension), &given)| {
                let coordinate = dimension.wrap(given.into()).ok_or_else(|| {
                    let last = dimension.length - 1;
                    error!(Arg, "coordinate {at} is {given}, and is not periodic: use 0 to {last}")
                })?;
                Ok(rank * dimension.length as Rank + coordinate as Rank)
            },
        )
    }

    /// The source and the destination of `rank` when data moves `by` along a dimension. Past an
    /// edge of the grid they are [`PROC_NULL`].
    pub fn shift(&self, rank: Rank, dimension: usize, by: i64) -> Result<[Rank; 2]> {
        if dimension >= self.dimensions.len() {
            let count = self.dimensions.len();
            return Err(error!(
                Arg,
                "the grid has no dimension {dimension}: use one below {count}"
            ));
        }
        Ok([-i128::from(by), by.into()].map(|by| self.moved(rank, dimension, by)))
    }

    pub(super) fn moved(&self, rank: Rank, dimension: usize, by: i128) -> Rank {
        let (from, step) = (self.coordinate(rank, dimension), self.step(dimension));
        let to = self.dimensions[dimension].wrap(from as i128 + by);
        to.map_or(PROC_NULL, |to| (rank as usize - from * step + to * step) as Rank)
    }

    pub(super) fn coordinate(&self, rank: Rank, dimension: usize) -> usize {
        rank as usize / self.step(dimension) % self.dimensions[dimension].length
    }

    /// How far apart in rank the neighbours along a dimension are.
    pub(super) fn step(&self, dimension: usize) -> usize {
        self.dimensions[dimension + 1..].iter().map(|later| later.length).product()
    }

    fn around(self, rank: Rank) -> (Shape, Neighbors) {
        let both_ways = |dimension| [-1, 1].map(|by| self.moved(rank, dimension, by));
        let sources: Vec<_> = (0..self.dimensions.len()).flat_map(both_ways).collect();
        (Shape::Grid(self), Neighbors { destinations: sources.clone(), sources, are_paired: true })
    }

    fn require_one_each(&self, given: usize, what: &str) -> Result<()> {
        match self.dimensions.len() {
            count if count == given => Ok(()),
            count => Err(error!(
                Dims,
                "there are {given} {what} for {count} dimensions: pass one for each"
            )),
        }
    }
}

impl Dimension {
    fn wrap(&self, coordinate: i128) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.length as i128);
        (self.is_periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

impl Comm {
    /// A communicator of the first ranks, arranged in `grid`. It takes no message.
    pub fn create_grid(&self, grid: Grid, order: Order) -> Result<Option<Self>> {
        let members = self.members_for((grid.size, order), || self.order_for_grid(&grid))?;
        Ok(self.arranged(members, |rank| grid.around(rank)))
    }

    /// The rank that this process has in `grid` under [`Order::ByHost`], if it has one.
    pub fn place_in_grid(&self, grid: &Grid) -> Result<Option<Rank>> {
        let members = self.members_for((grid.size, Order::ByHost), || self.order_for_grid(grid))?;
        Ok(members.rank_of(self.runtime().rank()))
    }

    /// Cuts the communicator's grid into grids that have only the dimensions to `keep`. It takes no
    /// message.
    pub fn sub_grid(&self, keep: &[bool]) -> Result<Self> {
        let (grid, own) = (self.grid()?, self.rank());
        grid.require_one_each(keep.len(), "flags")?;
        let (kept, dropped): (Vec<_>, Vec<_>) = (0..keep.len()).partition(|&at| keep[at]);
        let start_along = |&at: &usize| (grid.coordinate(own, at) * grid.step(at)) as Rank;
        let axis = |&at: &usize| Axis::new(grid.dimensions[at].length as u32, grid.step(at) as i32);
        let axes = Vec::from_iter(kept.iter().rev().map(axis));
        let members = self.team().members().select(dropped.iter().map(start_along).sum(), &axes);
        let descend =
            |rank, &at: &usize| rank * grid.dimensions[at].length + grid.coordinate(own, at);
        let rank = kept.iter().fold(0, descend) as Rank;
        let slice = Grid::new(kept.into_iter().map(|at| grid.dimensions[at]).collect())?;
        Ok(self.child(parts(members, rank, slice.around(rank))))
    }
}
