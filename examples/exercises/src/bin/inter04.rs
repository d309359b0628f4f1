//! Three groups in a ring: each joins the other two, and swaps a different number with each.

use weft_exercises::{input, pass, swap};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, own) = (world.rank(), world.rank() % 3);
    let ours = world.split(own, 0)?;
    assert_eq!(ours.rank(), rank / 3);

    // All take the links in one order, so that none waits for a group that is waiting itself.
    for (link, ends) in (0..).zip([[0, 1], [1, 2], [0, 2]]).filter(|(_, ends)| ends.contains(&own))
    {
        let other = ends[0] + ends[1] - own;
        let both = ours.join(&world, other)?;
        assert_eq!(swap(&both, input(rank) + link)?, input(3 * ours.rank() + other) + link);
    }
    pass(&world)
}
