//! Memory on a GPU, from Rust. `scripts/test-gpu` runs this, on the stand-in for the driver or on a real one.

use weft::Shares::{Counts, Even};
use weft::gpu::Gpu;
use weft::{Class, Max, Sum, with_ranks};

const LONG: usize = 300_000;

#[test]
fn parts_of_a_buffer_are_sent_and_received_at_once() {
    with_ranks(3, |world| {
        let values = |rank| Vec::from_iter((0..2 * LONG).map(|it| [it, rank]));
        let mut grid = Gpu::new(0)?.upload(&values(world.rank()))?;
        let (edge, halo) = grid.split_at_mut(LONG);
        world.scope(|scope| {
            _ = scope.irecv_into(world.prev_rank(), halo)?;
            scope.isend(world.next_rank(), edge).map(drop)
        })?;
        let expected = [&values(world.rank())[..LONG], &values(world.prev_rank())[..LONG]].concat();
        assert!(grid.to_vec()? == expected);
        let got: Vec<[usize; 2]> =
            world.send_recv(world.next_rank(), &grid[1..=2], world.prev_rank())?;
        assert_eq!(got, values(world.prev_rank())[1..=2]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn collectives_give_what_they_give_on_the_host() {
    with_ranks(3, |world| {
        let (gpu, device, rank) = (Gpu::new(0)?, world.on_device(), world.rank() as u32);
        let values = [rank, 10 + rank, 20 + rank];
        let (mut mine, mut three, mut nine) =
            (gpu.upload(&values)?, gpu.zeroed(3)?, gpu.zeroed(9)?);
        device.all_reduce_into(&mine, &mut three, Sum)?;
        assert_eq!(three.to_vec()?, [3, 33, 63]);
        device.scan_into(&mine, &mut three, Max)?;
        assert_eq!(three.to_vec()?, values);
        device.all_to_all_into((&mine, Even), (&mut three, Counts(&[1, 1, 1])))?;
        assert_eq!(three.to_vec()?, [0, 1, 2].map(|from| 10 * rank + from));
        device.reduce_scatter_into((&mine, Even), &mut three[..1], Sum)?;
        assert_eq!(three[..1].to_vec()?, [3 + 30 * rank]);
        device.gather_into(1, &mine, (&mut nine, Even))?;
        device.scatter_into(1, (&nine, Even), &mut three)?;
        assert_eq!(three.to_vec()?, values);
        device.all_gather_into(&mine, (&mut nine, Even))?;
        assert_eq!(nine.to_vec()?, [0, 10, 20, 1, 11, 21, 2, 12, 22]);
        device.reduce_into(2, &mine, &mut three, Sum)?;
        device.broadcast(2, if rank == 2 { &mut three } else { &mut mine })?;
        assert_eq!(if rank == 2 { three } else { mine }.to_vec()?, [3, 33, 63]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn receive_that_is_dropped_leaves_its_message() {
    with_ranks(1, |world| {
        let mut room = Gpu::new(0)?.zeroed::<u8>(4)?;
        world.send(0, b"kept")?;
        let failed = world.scope(|scope| {
            let receiving = scope.irecv_into(0, &mut room)?;
            while !receiving.is_ready() {}
            world.send(9, &0_u8)
        });
        assert!(failed.is_err());
        assert_eq!(world.recv::<Vec<u8>>(0)?, b"kept");
        Ok(())
    })
    .unwrap();
}

#[test]
fn gpu_that_is_not_there_and_a_wrong_length_are_errors() {
    assert_eq!(Gpu::new(1000).unwrap_err().class(), Class::Arg);
    let mut two = Gpu::new(0).unwrap().zeroed::<f64>(2).unwrap();
    assert_eq!(two.copy_from_host(&[1.0]).unwrap_err().class(), Class::Count);
}

#[test]
#[should_panic = "out of range"]
fn range_beyond_the_end_panics_as_for_a_slice() {
    _ = &Gpu::new(0).unwrap().zeroed::<f64>(2).unwrap()[1..3];
}
