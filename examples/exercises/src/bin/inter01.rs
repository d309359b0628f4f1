//! The even ranks and the odd each make a communicator from a group, join them, and swap numbers.

use weft_exercises::{input, pass, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, parity) = (world.rank(), world.rank() % 2);

    let group = world.group().include((parity..world.size()).step_by(2))?;
    let ours = world.create(&group)?.expect("this rank is in its group");
    assert_eq!(ours.rank(), rank / 2);

    let both = ours.join(&world, 1 - parity)?;
    assert_eq!(swap(&both, input(rank))?, input(rank ^ 1));
    pass(&world)
}
