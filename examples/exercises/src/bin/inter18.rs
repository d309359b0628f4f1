//! New processes of even rank get the least of each element of the even ranks' arrays, and the odd
//! ones the greatest of the odd ranks'. The least or greatest of those goes back to rank 0 or 1.

use weft::Shares::Even;
use weft::{Intercomm, Max, Min, Operation, Program, Root};
use weft_exercises::{element, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (side, parents) = (world.rank() % 2, weft::parents()?);
    let is_child = parents.is_some();
    let both = parents.map_or_else(|| world.spawn(&Program::current()?.ranks(world.size())), Ok)?;
    let half = both.split(side, 0)?.expect("both sides have each colour");

    let array_of = |owner| Vec::from_iter((0..half.size()).map(|index| element(owner, index)));
    let array = array_of(world.rank());
    let found = match side {
        0 => extreme(&half, is_child, &array, Min)?,
        _ => extreme(&half, is_child, &array, Max)?,
    };
    if is_child {
        return Ok(());
    }
    let all = (side..world.size()).step_by(2).flat_map(array_of);
    assert_eq!(found, all.reduce([f64::min, f64::max][side]).filter(|_| world.rank() < 2));
    pass(&world)
}

fn extreme(
    half: &Intercomm,
    is_child: bool,
    array: &[f64],
    op: impl Operation<f64> + Copy,
) -> weft::Result<Option<f64>> {
    let mine = half.reduce_scatter((array, Even), op)?[0];
    half.reduce(if is_child { Root::Rank(0) } else { Root::local(half, 0) }, mine, op)
}
