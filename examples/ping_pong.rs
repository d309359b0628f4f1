//! Prints the microseconds that 8 bytes take between two ranks. `ping_pong.c` does the same from C.

use std::time::Instant;

const ROUND_TRIPS: u32 = 1_000_000;

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (peer, mut value) = (world.next_rank(), 0.0_f64);
    world.barrier()?;
    let start = Instant::now();
    for _ in 0..ROUND_TRIPS {
        if world.rank() == 0 {
            world.send(peer, &value)?;
        }
        value = world.recv::<f64>(peer)? + 1.0;
        if world.rank() == 1 {
            world.send(peer, &value)?;
        }
    }
    if world.rank() == 0 {
        println!("{:.4}", start.elapsed().as_secs_f64() * 1e6 / f64::from(2 * ROUND_TRIPS));
    }
    Ok(())
}
