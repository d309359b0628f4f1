//! Groups, communicators and topologies, from Rust.

use std::sync::Arc;

use weft::Dimension::{Open, Periodic};
use weft::Shares::Even;
use weft::{Class, Level, Similarity, Sum, with_ranks};

#[test]
fn groups_keep_the_order_that_the_standard_gives() {
    with_ranks(5, |world| {
        let all = world.group();
        let (some, others) = (all.include([4, 0, 3])?, all.exclude([0, 2])?);
        let in_world =
            |group: weft::Group| group.ranks_in(&all).into_iter().flatten().collect::<Vec<_>>();
        assert_eq!(in_world(some.union(&others)), [4, 0, 3, 1]);
        assert_eq!(in_world(some.intersection(&others)), [4, 3]);
        assert_eq!(in_world(others.difference(&some)), [1]);
        assert_eq!(some.rank(), [Some(1), None, None, Some(2), Some(0)][world.rank()]);
        assert_eq!(some.compare(&all.exclude([1, 2])?), Similarity::Similar);
        assert_eq!(all.include(0..).unwrap_err().class(), Class::Rank);

        if some.rank().is_some() {
            let theirs = world.create_among(&some, 3)?.unwrap();
            assert_eq!(theirs.all_gather(&world.rank())?, [4, 0, 3]);
        }
        assert_eq!(world.split_by(Level::Host)?.unwrap().compare(&world), Similarity::Congruent);
        Ok(())
    })
    .unwrap();
}

#[test]
fn threads_make_and_use_communicators_at_the_same_time() {
    with_ranks(3, |world| {
        let parents = [0, 1, 2].map(|_| world.duplicate());
        std::thread::scope(|threads| {
            for (number, parent) in parents.iter().enumerate() {
                threads.spawn(move || {
                    for round in 0..50 {
                        let child = parent.split(0, -(parent.rank() as isize)).unwrap().duplicate();
                        assert_eq!(
                            child.all_reduce([number, round], Sum).unwrap(),
                            [3 * number, 3 * round]
                        );
                    }
                });
            }
        });
        Ok(())
    })
    .unwrap();
}

#[test]
fn name_and_attributes_belong_to_a_communicator_and_end_with_it() {
    with_ranks(1, |world| {
        let (comm, token) = (world.duplicate(), Arc::new(()));
        comm.set_name("solver");
        comm.set_attribute(Arc::clone(&token));
        assert_eq!((comm.set_attribute(1_u8), comm.set_attribute(2_u8)), (None, Some(Arc::new(1))));
        assert_eq!(
            (comm.clone().name(), comm.clone().attribute()),
            ("solver".into(), Some(Arc::new(2_u8)))
        );
        assert_eq!(comm.duplicate().attribute::<u8>(), None);
        drop(comm);
        assert_eq!(Arc::strong_count(&token), 1);
        Ok(())
    })
    .unwrap();
}

#[test]
fn halo_reaches_both_sides_of_a_grid_even_where_they_are_one_rank() {
    with_ranks(7, |world| {
        let Some(grid) = world.grid(&[Periodic(2), Open(3)])? else {
            assert_eq!(world.rank(), 6);
            return Ok(());
        };
        let (rank, column, across) = (grid.rank(), grid.rank() % 3, (grid.rank() + 3) % 6);
        let (left, right) = ((column > 0).then(|| rank - 1), (column < 2).then_some(rank + 1));
        assert_eq!(grid.coordinates(), [rank / 3, column]);
        assert_eq!(grid.sources(), [Some(across), Some(across), left, right]);
        assert_eq!(grid.rank_at(&[-1, 2])?, 5);

        let (edges, mut halo) = ([0, 1, 2, 3].map(|edge| [rank, edge]), [[9; 2]; 4]);
        grid.neighbor_all_to_all_into((&edges, Even), (&mut halo, Even))?;
        let from = |rank: Option<usize>, edge| rank.map_or([9; 2], |rank| [rank, edge]);
        assert_eq!(halo, [[across, 1], [across, 0], from(left, 3), from(right, 2)]);
        let planned = grid.plan_neighbor_all_to_all((&edges, Even), (4, Even))?;
        assert_eq!(planned.start()?.wait()?[..2], halo[..2]);

        assert_eq!(grid.slice(&[true, false])?.all_gather(&rank)?, [column, column + 3]);
        assert_eq!(grid.slice(&[false, false])?.dimensions(), []);
        Ok(())
    })
    .unwrap();
}

#[test]
fn graph_is_given_by_its_ends_or_by_one_rank() {
    with_ranks(4, |world| {
        let (prev, next) = (world.prev_rank(), world.next_rank());
        assert_eq!(world.graph(&[prev], &[next])?.neighbor_all_gather(&world.rank())?, [prev]);
        let edges: &[_] = if world.rank() == 3 { &[(1, 0), (2, 0), (0, 2)] } else { &[] };
        let heard = world.graph_of_edges(edges)?.neighbor_all_gather(&world.rank())?;
        assert_eq!(heard, [&[1, 2][..], &[], &[0], &[]][world.rank()]);
        assert_eq!(world.grid(&[Open(3), Open(0)]).unwrap_err().class(), Class::Dims);
        Ok(())
    })
    .unwrap();
}
