//! Two teams join, and every process sends its number to all those of the other.

use weft_exercises::{Teams, input, inputs, pass, swap_with_all, team_of, teams};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    match teams(&world)? {
        None => assert_eq!(team_of(&world, world.rank()), 0),
        Some(Teams { both, others, .. }) => {
            assert_eq!(swap_with_all(&both, input(world.rank()))?, inputs(&others));
        }
    }
    pass(&world)
}
