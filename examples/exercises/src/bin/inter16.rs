//! The job spawns as many processes as it has. Child i gets the greatest element i of the parents' arrays,
//! and sends it to parent i.

use weft::Shares::Even;
use weft::{Max, Program};
use weft_exercises::{element, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, size) = (world.rank(), world.size());
    if let Some(parents) = weft::parents()? {
        // Both sides of this operation give an array, and the parents do not look at ours.
        let greatest = parents.reduce_scatter((&vec![0.0_f64; size], Even), Max)?;
        return parents.send(rank, &greatest);
    }
    let children = world.spawn(&Program::current()?.ranks(size))?;
    let array: Vec<_> = (0..size).map(|index| element(rank, index)).collect();
    children.reduce_scatter((&array, Even), Max)?;
    let due = (0..size).map(|owner| element(owner, rank)).reduce(f64::max);
    assert_eq!(Some(children.recv(rank)?), due);
    pass(&world)
}
