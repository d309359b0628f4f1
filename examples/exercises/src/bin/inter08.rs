//! The even ranks and the odd join, and split three ways by colour. In each part, every process
//! sends its number to all those of the other side.

use weft_exercises::{input, inputs, pass, ranks, swap_with_all};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, parity) = (world.rank(), world.rank() % 2);
    let color_of = |rank: usize| rank % 5 % 3;

    let ours = world.split(parity, 0)?;
    assert_eq!(ours.rank(), rank / 2);
    let both = ours.join(&world, 1 - parity)?;

    let alike = both.split(color_of(rank), 0)?.expect("each side has every colour");
    let side = |parity| ranks(&world, |it| it % 2 == parity && color_of(it) == color_of(rank));
    assert_eq!(side(parity)[alike.rank()], rank);
    assert_eq!(swap_with_all(&alike, input(rank))?, inputs(&side(1 - parity)));
    pass(&world)
}
