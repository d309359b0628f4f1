//! A chosen process of the first team scatters an array over the second.

use weft::Root;
use weft_exercises::{Teams, input, pass, teams};

const ROOT: usize = 2;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    match teams(&world)? {
        None => {}
        Some(Teams { both, is_first: true, .. }) => {
            let array: Vec<_> = (0..both.remote_size()).map(input).collect();
            assert_eq!(both.scatter(Root::local(&both, ROOT), &array)?, []);
        }
        Some(Teams { both, .. }) => {
            assert_eq!(both.scatter::<i32>(ROOT, &[])?, [input(both.rank())])
        }
    }
    pass(&world)
}
