//! A spawned process gets the sum of its parents' numbers, and broadcasts it back to them.

use weft::{Program, Root, Sum};
use weft_exercises::{input, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    if let Some(parents) = weft::parents()? {
        let mut sum = parents.reduce(Root::Here, 0.0_f64, Sum)?.expect("the root has the result");
        return parents.broadcast(Root::Here, &mut sum);
    }
    let child = world.spawn(&Program::current()?)?;
    child.reduce(0, f64::from(input(world.rank())), Sum)?;
    let mut sum = 0.0;
    child.broadcast(0, &mut sum)?;
    assert_eq!(sum, f64::from((0..world.size()).map(input).sum::<i32>()));
    pass(&world)
}
