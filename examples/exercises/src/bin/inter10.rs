//! A chosen process of each team broadcasts three numbers to the other team.

use weft::Root;
use weft_exercises::{Teams, input, pass, teams};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let numbers = |rank| [0, 1, 2].map(|index| input(rank) + index);
    if let Some(Teams { both, is_first, others }) = teams(&world)? {
        for (is_from_first, root) in [(true, 2), (false, 1)] {
            if is_first == is_from_first {
                both.broadcast(Root::local(&both, root), &mut numbers(world.rank()))?;
            } else {
                let mut received = [0; 3];
                both.broadcast(root, &mut received)?;
                assert_eq!(received, numbers(others[root]));
            }
        }
    }
    pass(&world)
}
