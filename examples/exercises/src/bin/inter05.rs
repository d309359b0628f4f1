//! The two halves join. From that they make an intercommunicator of the first's even ranks and the
//! second's odd ranks in reverse, and swap numbers over it.

use weft_exercises::{input, pass, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, half) = (world.rank(), world.size() / 2);
    let is_first = rank < half;

    let group = world.group().include(if is_first { 0..half } else { half..2 * half })?;
    let ours = world.create(&group)?.expect("this rank is in its half");
    assert_eq!(ours.rank(), rank % half);
    let both = ours.join(&world, if is_first { half } else { 0 })?;

    let chosen = match is_first {
        true => group.include((0..half).step_by(2))?,
        false => group.include((0..half).rev().step_by(2))?,
    };
    let some = both.create(&chosen)?;
    assert_eq!(some.is_some(), rank % 2 == usize::from(!is_first));
    if let Some(some) = some {
        let mirror = world.size() - 1 - rank;
        assert_eq!(some.rank(), rank.min(mirror) / 2);
        assert_eq!(swap(&some, input(rank))?, input(mirror));
    }
    pass(&world)
}
