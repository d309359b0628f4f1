//! Three groups in a chain: the middle one, in reverse order, swaps X with the first and Y with the
//! last.

use weft_exercises::{input, pass, ranks, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, own) = (world.rank(), world.rank() % 3);
    let mut groups = [0, 1, 2].map(|group| ranks(&world, |rank| rank % 3 == group));
    groups[1].reverse();

    let group = world.group().include(groups[own].iter().copied())?;
    let ours = world.create(&group)?.expect("this rank is in its group");
    assert_eq!(groups[own][ours.rank()], rank);

    // X goes over the link to group 0, and Y over that to group 2.
    let number = |rank, link: usize| f64::from(input(rank)) + link as f64 / 4.0;
    for link in [0, 2].into_iter().filter(|&link| own == link || own == 1) {
        let others = &groups[if own == 1 { link } else { 1 }];
        let both = ours.join(&world, others[0])?;
        assert_eq!(swap(&both, number(rank, link))?, number(others[ours.rank()], link));
    }
    pass(&world)
}
