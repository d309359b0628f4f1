//! The job doubles itself and merges. Rank 0 scatters an array over all, and rank 1 gets its sum.

use weft::Sum;
use weft_exercises::{grown_by, input, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let all = grown_by(&world, world.size())?;
    let array: Vec<_> = (0..all.size()).map(input).collect();
    let mine = all.scatter(0, &array)?[0];
    assert_eq!(mine, input(all.rank()));
    assert_eq!(all.reduce(1, mine, Sum)?, (all.rank() == 1).then(|| array.iter().sum()));
    pass(&world)
}
