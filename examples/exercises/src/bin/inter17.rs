//! The even ranks and the odd ranks each spawn a process. That child receives the array of its group's first
//! rank, and scatters it over the group.

use weft::{Program, Root};
use weft_exercises::{element, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, side) = (world.rank(), world.rank() % 2);
    if let Some(parents) = weft::parents()? {
        let half = parents.split(side, 0)?.expect("both sides have each colour");
        let array: Vec<f64> = half.recv(0)?;
        return half.scatter(Root::Here, &array).map(drop);
    }
    let children = world.spawn(&Program::current()?.ranks(2))?;
    let child = children.split(side, 0)?.expect("both sides have each colour");
    if child.rank() == 0 {
        child.send(0, &Vec::from_iter((0..child.size()).map(|index| element(rank, index))))?;
    }
    assert_eq!(child.scatter::<f64>(0, &[])?, [element(side, rank / 2)]);
    pass(&world)
}
