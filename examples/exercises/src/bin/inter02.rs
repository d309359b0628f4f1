//! One split makes two equal groups, the second in reverse order. They join, and swap numbers.

use weft_exercises::{input, pass, ranks, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, last) = (world.rank(), world.size() - 1);
    let color_of = |rank: usize| rank / 2 % 2;
    let mut groups = [0, 1].map(|color| ranks(&world, |rank| color_of(rank) == color));
    groups[1].reverse();

    let color = color_of(rank);
    let ours = world.split(color, if color == 0 { 0 } else { -(rank as isize) })?;
    assert_eq!(groups[color][ours.rank()], rank);

    let both = ours.join(&world, if color == 0 { last } else { 0 })?;
    let number = |rank| f64::from(input(rank)) / 4.0;
    assert_eq!(swap(&both, number(rank))?, number(groups[1 - color][ours.rank()]));
    pass(&world)
}
