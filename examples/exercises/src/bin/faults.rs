//! A job of three that goes wrong in the way that its argument names.

use weft::Any;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let way = std::env::args().nth(1).unwrap_or_default();
    match (way.as_str(), world.rank()) {
        ("panic", 2) => panic!("the mesh is inside out"),
        ("death", 2) => {
            std::thread::sleep(std::time::Duration::from_secs(1));
            std::process::abort()
        }
        ("death", 0) => {
            println!("{}", world.recv::<u32>(Any).expect_err("nothing was sent"));
            world.send(1, &0_u32)
        }
        ("death", _) => world.recv::<u32>(0).map(drop),
        (_, 0) => world.recv::<u32>(2).map(drop),
        _ => Ok(()),
    }
}
