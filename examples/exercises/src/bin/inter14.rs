//! Two teams join, the second in reverse order. In one call, every process gives each of the other
//! team its own element of an array.

use weft_exercises::{input, pass, ranks, team_of};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, team) = (world.rank(), team_of(&world, world.rank()));
    let mut teams = [0, 1, 2].map(|team| ranks(&world, |rank| team_of(&world, rank) == team));
    teams[2].reverse();

    let key = if team == 2 { -(rank as isize) } else { 0 };
    if let Some(ours) = world.split_some((team > 0).then_some(team), key)? {
        assert_eq!(teams[team][ours.rank()], rank);
        let others = &teams[3 - team];
        let both = ours.join(&world, others[0])?;

        let element = |owner, index: usize| 100 * input(owner) + index as i32;
        let array: Vec<_> = (0..others.len()).map(|index| element(rank, index)).collect();
        let due: Vec<_> = others.iter().map(|&owner| element(owner, ours.rank())).collect();
        assert_eq!(both.all_to_all(&array)?, due);
    }
    pass(&world)
}
