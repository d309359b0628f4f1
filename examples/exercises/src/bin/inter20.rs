//! The job spawns enough processes to make the total a multiple of 4. All merge into a grid of width 4, and
//! shift their numbers one step back along its periodic dimension.

use weft::Dimension::{Open, Periodic};
use weft_exercises::{grown_by, input, pass};

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let all = grown_by(&world, 4 - world.size() % 4)?;
    let first_ones = all.all_reduce(usize::from(weft::parents()?.is_none()), weft::Sum)?;
    let number_of =
        |rank: usize| rank.checked_sub(first_ones).map_or(input(rank), |new| -(new as i32) - 1);

    let grid = all.grid(&[Open(all.size() / 4), Periodic(4)])?.expect("the grid holds all");
    let (row, column) = (all.rank() / 4, all.rank() % 4);
    assert_eq!(grid.coordinates(), [row, column]);
    let ((from, to), mut number) = (grid.shift(1, -1)?, number_of(all.rank()));
    grid.send_recv_replace(to, &mut number, from)?;
    assert_eq!(number, number_of(4 * row + (column + 1) % 4));
    pass(&world)
}
