//! Each rank passes a vector to the next, and then all add up what they got.

fn main() -> weft::Result<()> {
    let world = weft::init()?;
    let (rank, size) = (world.rank(), world.size());

    let got: Vec<u64> =
        world.send_recv(world.next_rank(), &vec![1_u64; rank + 1], world.prev_rank())?;
    let total = world.all_reduce(got.iter().sum::<u64>(), weft::Sum)?;

    let host = weft::host_name();
    println!("rank {rank} of {size} on {host} got {} of the {total} elements", got.len());
    Ok(())
}
