//! Cuts a grid into equal blocks, which fill the hosts. The order is a formula, so no rank needs a table of it.

use std::collections::BTreeMap;

use weft_collectives::Groups;
use weft_core::{Axis, PROC_NULL, Rank};

use crate::topology::{Dimension, Grid};

/// The lattice that gives each place of `grid` a position among the ranks sorted by host, if fewer edges then
/// cross between hosts. All `hosts` have as many ranks, or they are consecutive and only the last has fewer.
pub fn better_tiling(grid: &Grid, hosts: &Groups) -> Option<Vec<Axis>> {
    let per_host = hosts.size(0) as usize;
    // If the last host is short, each host gets several blocks, and fewer edges cross than are counted here.
    let divides_both = |it: &usize| per_host.is_multiple_of(*it) && grid.size().is_multiple_of(*it);
    let volume = (1..=per_host).rfind(divides_both)?;
    let (crossing, block) = best_block(grid, volume);
    let (mut axes, mut within, mut between) = (Vec::new(), 1, volume);
    for (dimension, side) in grid.dimensions().iter().zip(block).rev() {
        let blocks = dimension.length / side;
        axes.push(Axis::new(side as u32, within as i32));
        axes.push(Axis::new(blocks as u32, between as i32));
        (within, between) = (within * side, between * blocks);
    }
    (crossing < crossing_in_rank_order(grid, hosts)).then_some(axes)
}

/// The fewest edges between blocks of `volume` places, and the sides of such a block. There always is a block,
/// since the volume divides the grid's size.
fn best_block(grid: &Grid, volume: usize) -> (usize, Vec<usize>) {
    // For each volume that is left for the later dimensions, the best sides in the earlier ones.
    let mut best = BTreeMap::from([(volume, (0, Vec::new()))]);
    for &dimension in grid.dimensions() {
        for (left, (crossing, sides)) in std::mem::take(&mut best) {
            let fits =
                |side: &usize| left.is_multiple_of(*side) && dimension.length.is_multiple_of(*side);
            for side in (1..=left.min(dimension.length)).filter(fits) {
                let crossing = crossing + cuts(dimension, side) * (grid.size() / dimension.length);
                if best.get(&(left / side)).is_none_or(|(least, _)| crossing < *least) {
                    best.insert(left / side, (crossing, [&sides[..], &[side]].concat()));
                }
            }
        }
    }
    best.remove(&1).expect("each prime factor of the volume divides a dimension")
}

/// How often a line along `dimension` passes from one block to another.
fn cuts(dimension: Dimension, side: usize) -> usize {
    match dimension.length / side {
        1 => 0,
        blocks => blocks - usize::from(!dimension.is_periodic),
    }
}

/// How many edges cross between `hosts` if the ranks keep their order.
fn crossing_in_rank_order(grid: &Grid, hosts: &Groups) -> usize {
    let (size, per_host) = (grid.size(), hosts.size(0) as usize);
    let along = |(at, &dimension): (usize, &Dimension)| {
        let slab = grid.step(at) * dimension.length;
        // The count repeats as soon as a slab and a host end together.
        let period = match hosts.are_consecutive() {
            true if grid.step(at) >= per_host => {
                return cuts(dimension, 1) * (size / dimension.length);
            }
            true => {
                (slab..size).step_by(slab).find(|it| it.is_multiple_of(per_host)).unwrap_or(size)
            }
            false => size,
        };
        let crosses = |&rank: &Rank| match grid.moved(rank, at, 1) {
            PROC_NULL => false,
            next => hosts.locate(next).0 != hosts.locate(rank).0,
        };
        let among_first = |ranks: usize| (0..ranks as Rank).filter(crosses).count();
        among_first(period) * (size / period) + among_first(size % period)
    };
    grid.dimensions().iter().enumerate().map(along).sum()
}
