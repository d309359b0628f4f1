//! In one reduction, the first team gets the least number of the second, and the second the
//! greatest of the first.

use weft_exercises::{Teams, input, inputs, pass, teams};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    if let Some(Teams { both, is_first, others }) = teams(&world)? {
        // All must pass one operation, so the first team negates: the least of -X is minus the
        // greatest of X.
        let sign = if is_first { -1 } else { 1 };
        let got = -sign * both.all_reduce(sign * input(world.rank()), weft::Min)?;
        let theirs = inputs(&others).into_iter();
        assert_eq!(Some(got), if is_first { theirs.min() } else { theirs.max() });
    }
    pass(&world)
}
