//! The two halves join. One split makes intercommunicators of the even ranks and of the odd, with
//! the second half in reverse, and numbers are swapped over each.

use weft_exercises::{input, pass, ranks, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, half) = (world.rank(), world.size() / 2);
    let side = rank / half;

    let group = world.group().include(side * half..(side + 1) * half)?;
    let ours = world.create(&group)?.expect("this rank is in its half");
    assert_eq!(ours.rank(), rank % half);
    let both = ours.join(&world, (1 - side) * half)?;

    let key = if side == 0 { 0 } else { -(rank as isize) };
    let alike = both.split(rank % 2, key)?.expect("each half has both parities");
    let mut groups = [0, 1].map(|side| ranks(&world, |it| it / half == side && it % 2 == rank % 2));
    groups[1].reverse();
    assert_eq!(groups[side][alike.rank()], rank);

    let number = |rank| f64::from(input(rank)) / 4.0;
    assert_eq!(swap(&alike, number(rank))?, number(groups[1 - side][alike.rank()]));
    pass(&world)
}
