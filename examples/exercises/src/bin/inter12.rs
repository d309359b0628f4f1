//! A chosen process of the second team gathers the numbers of the first.

use weft::Root;
use weft_exercises::{Teams, input, inputs, pass, teams};

const ROOT: usize = 1;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    if let Some(Teams { both, is_first, others }) = teams(&world)? {
        let root = if is_first { Root::Rank(ROOT) } else { Root::local(&both, ROOT) };
        let gathered = both.gather(root, &input(world.rank()))?;
        assert_eq!(gathered, if root == Root::Here { inputs(&others) } else { vec![] });
    }
    pass(&world)
}
