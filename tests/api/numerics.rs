//! The types of numerical code: other crates' numbers and arrays, truth values, and structs that are summed.

use std::sync::Arc;

use half::{bf16, f16};
use ndarray::{Array, Array1, Array2, Array3, s};
use num_complex::Complex;
use weft::{All, Any, Class, Flag, Max, Min, Product, Sum, WithRank, with_ranks};

#[test]
fn complex_numbers_and_short_floats_are_reduced() {
    with_ranks(3, |world| {
        let (rank, unit) = (world.rank() as f32, Complex::<f64>::I);
        assert_eq!(world.all_reduce(Complex::new(rank, 1.0), Sum)?, Complex::new(3.0, 3.0));
        assert_eq!(world.all_reduce(vec![unit; 2], Product)?, [-unit; 2]);
        assert_eq!(world.all_reduce(f16::from_f32(rank + 0.5), Sum)?.to_f32(), 4.5);
        assert_eq!(
            world.all_reduce([bf16::from_f32(rank - 1.5); 3], Sum)?.map(bf16::to_f32),
            [-1.5; 3]
        );
        assert_eq!(world.all_reduce(bf16::from_f32(-rank), Min)?.to_f32(), -2.0);
        world.send(world.next_rank(), &bf16::ONE)?;
        assert_eq!(world.recv::<u16>(world.prev_rank()).unwrap_err().class(), Class::Type);
        world.recv::<bf16>(world.prev_rank()).map(drop)
    })
    .unwrap();
}

#[test]
fn views_of_any_strides_travel_in_logical_order() {
    with_ranks(2, |world| {
        let cube = Array3::from_shape_fn((4, 5, 6), |(i, j, k)| [i, 10 * j + k]);
        let row = cube.slice(s![1..2, 2..3, ..]);
        let views = [
            cube.view(),
            cube.t(),
            cube.slice(s![..;-1, 1..4, ..;2]),
            cube.slice(s![.., 2..3, ..;-3]).permuted_axes([2, 0, 1]),
            cube.slice(s![.., 0..0, ..;2]),
            row.broadcast((3, 2, 6)).unwrap(),
        ];
        for view in views {
            let got: Vec<[usize; 2]> =
                world.send_recv(world.next_rank(), &view, world.prev_rank())?;
            assert_eq!(got, Vec::from_iter(view.iter().copied()));
            let (i, j, k) = view.dim();
            let mut room = Array3::from_elem((2 * i, j, k), [7; 2]);
            world.send(world.next_rank(), &got)?;
            world.recv_into(world.prev_rank(), &mut room.slice_mut(s![..;-2, .., ..]))?;
            assert_eq!(room.slice(s![..;-2, .., ..]), view);
            assert!(room.slice(s![..;2, .., ..]).iter().all(|it| *it == [7; 2]));
        }
        let mut grid = Array2::from_elem((3, 3), world.rank() + 1);
        world.all_reduce_in_place(&mut grid.column_mut(1), Sum)?;
        assert_eq!(grid.row(2), Array1::from(vec![world.rank() + 1, 3, world.rank() + 1]));
        assert_eq!(
            world.all_reduce(Array::from_elem((2, 2), world.rank()), Max)?,
            Array2::<usize>::ones((2, 2))
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn truth_values_are_sent_and_reduced_and_any_byte_is_one() {
    with_ranks(3, |world| {
        let mine = [true, world.rank() == 1, false];
        assert_eq!(
            (world.all_reduce(mine, All)?, world.all_reduce(mine, Any)?),
            ([true, false, false], [true, true, false])
        );
        assert_eq!(world.scan(world.rank() == 1, Any)?, world.rank() > 0);
        assert_eq!(world.reduce(0, vec![true], All)?, (world.rank() == 0).then(|| vec![true]));
        assert!(world.send_recv::<bool>(world.next_rank(), &true, world.prev_rank())?);
        assert_eq!(world.send_recv::<Vec<bool>>(world.rank(), &mine, world.rank())?, mine);
        Ok(())
    })
    .unwrap();
    assert_eq!(weft::external32::unpack::<Flag>(&[7, 0]).unwrap(), [true.into(), false.into()]);
}

#[test]
fn structs_are_reduced_field_by_field() {
    #[derive(Clone, Copy, Debug, PartialEq, weft::Element)]
    struct Moments<T>(u8, [T; 2]);

    #[derive(Clone, Copy, Debug, PartialEq, weft::Element)]
    struct Totals {
        moments: Moments<f64>,
        wraps: i16,
    }

    with_ranks(5, |world| {
        let rank = world.rank();
        let mine = Totals { moments: Moments(1, [rank as f64, -1.0]), wraps: i16::MAX };
        let sums = Totals { moments: Moments(5, [10.0, -5.0]), wraps: i16::MAX.wrapping_mul(5) };
        assert_eq!(world.all_reduce(vec![[mine; 2]; 3000], Sum)?, vec![[sums; 2]; 3000]);
        assert_eq!(world.all_reduce(mine, Max)?.moments, Moments(1, [4.0, -1.0]));
        assert_eq!(
            world.all_reduce(world.with_rank([3, 1, 4, 1, 4][rank]), Min)?,
            WithRank { value: 1, rank: 1 }
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn shared_slice_goes_to_many_ranks_with_no_copy() {
    with_ranks(3, |world| {
        let shared: Arc<[usize]> = vec![world.rank(); 50_000].into();
        let sends = (0..3)
            .map(|to| world.isend_shared(to, Arc::clone(&shared)))
            .collect::<weft::Result<Vec<_>>>()?;
        for from in 0..3 {
            assert_eq!(*world.recv::<Arc<[usize]>>(from)?, vec![from; 50_000]);
        }
        drop(weft::wait_all(sends)?);
        assert_eq!(Arc::strong_count(&shared), 1);
        Ok(())
    })
    .unwrap();
}

#[test]
fn own_error_ends_a_scope_and_leaves_its_message() {
    with_ranks(1, |world| {
        let mut room = 0;
        let outcome: Result<u8, Box<dyn std::error::Error>> = world.try_scope(|scope| {
            _ = scope.irecv(0, &mut room)?;
            world.send(0, &5)?;
            Ok("many".parse()?)
        });
        assert!(outcome.unwrap_err().is::<std::num::ParseIntError>());
        assert_eq!(world.recv::<i32>(0)?, 5);
        Ok(())
    })
    .unwrap();
}
