//! The datatypes of parts of multidimensional arrays.

use std::ops::Range;

use crate::Datatype;
use crate::type_map::{TypeMap, overflow};
use crate::{Result, error};

/// Which index of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// How one dimension of an array is shared among the processes along it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// It is not divided, and so has one process. With more, it is shared as by `Block(None)`.
    Whole,
    /// Each gets one block, of this length or else of the least that will do.
    Block(Option<usize>),
    /// Blocks of this length are dealt round.
    Cyclic(usize),
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// Its length in the whole array.
    pub size: usize,
    /// How many processes lie along it.
    pub processes: usize,
    /// How they share it.
    pub distribution: Distribution,
}

/// The indices along one dimension that a type holds: from `first`, `length` out of each `period`.
struct Selection {
    size: usize,
    first: usize,
    length: usize,
    period: usize,
}

impl Datatype {
    /// A box within an array. Each dimension is its size and the indices that are in the box.
    pub fn subarray(&self, dimensions: &[(usize, Range<usize>)], order: Order) -> Result<Self> {
        let select = |(dimension, &(size, Range { start, end })): (usize, &(usize, _))| {
            if start > end || end > size {
                return Err(error!(
                    Arg,
                    "dimension {dimension} has size {size}, but the subarray runs from {start} to \
                     {end}: keep it inside the array"
                ));
            }
            Ok(Selection { size, first: start, length: end - start, period: size })
        };
        self.array(dimensions.iter().enumerate().map(select).collect::<Result<_>>()?, order)
    }

    /// The part of an array that process `rank` holds, of `size` in a grid in row-major order.
    pub fn darray(&self, size: usize, rank: usize, axes: &[Axis], order: Order) -> Result<Self> {
        let grid = axes.iter().try_fold(1_usize, |grid, axis| grid.checked_mul(axis.processes));
        if grid != Some(size) {
            let grid: Vec<_> = axes.iter().map(|axis| axis.processes).collect();
            let remedy = "make their product the number of processes";
            return Err(error!(Arg, "a grid of {grid:?} does not hold {size}: {remedy}"));
        } else if rank >= size {
            return Err(error!(Rank, "the rank is {rank}: use one below the size, {size}"));
        }
        let mut beyond = size;
        let select = |(dimension, axis): (usize, &Axis)| {
            beyond /= axis.processes;
            let length = axis.block_length(dimension)?;
            let first = (rank / beyond % axis.processes).saturating_mul(length).min(axis.size);
            let period = length.saturating_mul(axis.processes);
            Ok(Selection { size: axis.size, first, length, period })
        };
        self.array(axes.iter().enumerate().map(select).collect::<Result<_>>()?, order)
    }

    fn array(&self, mut selections: Vec<Selection>, order: Order) -> Result<Self> {
        if order == Order::C {
            selections.reverse();
        }
        let (mut map, mut step) = (self.map(), self.extent());
        for Selection { size, first, length, period } in selections {
            let whole = isize::try_from(size).ok().and_then(|size| size.checked_mul(step));
            let whole = whole.ok_or_else(overflow)?;
            // No index passes `size`, so no offset overflows.
            let blocks = |start: usize, count, length| {
                let block = map.repeated(length, step)?;
                block
                    .repeated(count, step * period.min(size) as isize)?
                    .shifted(step * start as isize)
            };
            let full = match (size - first).checked_sub(length) {
                Some(spare) if length > 0 => spare / period + 1,
                _ => 0,
            };
            let rest = first.saturating_add(full.saturating_mul(period)).min(size);
            let parts = [blocks(first, full, length), blocks(rest, 1, length.min(size - rest))];
            (map, step) = (TypeMap::joined(parts)?, whole);
        }
        self.derive(map.resized(0, step)?)
    }
}

impl Axis {
    fn block_length(&self, dimension: usize) -> Result<usize> {
        let Self { size, processes, distribution } = *self;
        let least = size.div_ceil(processes);
        match distribution {
            Distribution::Whole | Distribution::Block(None) => Ok(least),
            Distribution::Block(Some(length)) if length >= least => Ok(length),
            Distribution::Cyclic(length @ 1..) => Ok(length),
            Distribution::Block(Some(length)) | Distribution::Cyclic(length) => Err(error!(
                Arg,
                "in dimension {dimension}, blocks of {length} on {processes} processes do not \
                 cover {size} elements: use longer blocks"
            )),
        }
    }
}
