//! Collectives through the shared memory of a host.

use fastrand::Rng;
use weft_comm::select::Operation;
use weft_comm::sim::{Hardware, SharedCounts, seeds};
use weft_comm::{Builtin, CallKind, Class, Comm, Datatype, Op, Predefined, Result, Root, error};

use crate::algorithms::{Case, check};
use crate::rig::{Cluster, lend, lend_as, perform};
use crate::timing::Timed;

const SUM: Op = Op::Builtin(Builtin::Sum);

fn operations() -> Vec<&'static str> {
    let shared = Operation::ALL.iter().filter(|it| it.algorithms.contains(&"shared_memory"));
    shared.map(|operation| operation.name).collect()
}

/// Forcing the algorithms gives the first call a segment, however short it is.
fn forced(mut cluster: Cluster) -> Cluster {
    let choices = operations().into_iter().map(|name| (name.into(), "shared_memory".into()));
    cluster.settings.algorithm = Some(choices.collect());
    cluster
}

fn one_host(ranks: usize, seed: u64) -> Cluster {
    let mut cluster = Cluster::random(ranks, seed);
    cluster.model.hosts = vec![0; ranks];
    cluster
}

async fn check_any(world: &Comm, random: &mut Rng, count: usize) -> Result<()> {
    let case = Case { count, commutes: true, ..Case::random(random, world.size() as usize) };
    match random.choice(operations()).unwrap() {
        "barrier" => perform(world, world.barrier()).await,
        operation => check(operation, world, &case).await,
    }
}

#[test]
fn slots_are_reused_safely_while_ranks_run_ahead_and_skip_refused_calls() {
    for seed in seeds(6) {
        forced(one_host(3 + seed as usize % 7, seed)).run(async |world, process| {
            let mut random = Rng::with_seed(seed);
            for call in 0..400_u32 {
                let (culprit, len) = (random.u32(..20 * world.size()), random.usize(1..3000));
                if random.u32(..50 * world.size()) == world.rank() {
                    process.pause(1_000_000_000).await;
                }
                if call % 200 > 180 {
                    let count = random.usize(..20);
                    check_any(world, &mut random, count).await?;
                    continue;
                }
                let len = if seed % 2 == 0 { len % 10 + 1 } else { len };
                let mut values = vec![if world.rank() == 1 { call } else { 0 }; len];
                let started = world.collective_call(CallKind::Operation, || match world.rank() {
                    rank if rank == culprit => Err(error!(Arg, "it is refused")),
                    _ => Ok(world.bcast(lend(&mut values), Root::Rank(1))?.start()),
                });
                match async { world.runtime().completion(started?).await.result() }.await {
                    Ok(_) => assert!(values.iter().all(|&value| value == call)),
                    Err(error) => assert!(error.class() == Class::Arg && culprit < world.size()),
                }
            }
            Ok(())
        });
    }
}

#[test]
fn data_of_many_pieces_agrees_with_the_reference() {
    for seed in seeds(4) {
        forced(one_host([3, 5, 7, 6][seed as usize % 4], seed)).run(async |world, _| {
            let mut random = Rng::with_seed(seed);
            for operation in operations().into_iter().filter(|&name| name != "barrier") {
                let most = match operation {
                    "bcast" => 10_000,
                    "reduce" | "allreduce" => 110_000,
                    _ => 25_000,
                };
                let (count, size) = (random.usize(most * 2 / 3..most), world.size() as usize);
                let case = Case { count, commutes: true, ..Case::random(&mut random, size) };
                check(operation, world, &case).await?;
            }
            Ok(())
        });
    }
}

/// The ranks keep so many communicators with a segment that the last can have none.
#[test]
fn reduction_of_several_pieces_has_the_same_bits_with_no_segment() {
    const COUNT: usize = 170_001;
    let cluster = Cluster { is_oversubscribed: true, ..forced(one_host(9, 1)) };
    cluster.run(async |world, _| {
        let comms = Vec::from_iter((0..40).map(|_| world.dup()));
        for comm in &comms {
            perform(comm, comm.barrier()).await?;
        }
        let mut random = Rng::with_seed(world.rank().into());
        let mine = Vec::from_iter((0..COUNT).map(|_| (random.f32() - 0.5).to_bits()));
        let mut sums = [mine.clone(), mine];
        for (comm, sums) in [&comms[0], &comms[39]].into_iter().zip(&mut sums) {
            let data = lend_as(sums, COUNT, &Datatype::new(Predefined::Float));
            perform(comm, comm.allreduce(None, data, SUM)?).await?;
        }
        assert!(sums[0] == sums[1]);
        let (mut ours, mut count) = (vec![1_u32; COUNT], vec![0; COUNT]);
        let call = comms[39].reduce(Some(lend(&mut ours)), lend(&mut count), SUM, Root::Rank(8))?;
        perform(&comms[39], call).await?;
        assert!(world.rank() != 8 || count.iter().all(|&it| it == 9));
        Ok(())
    });
}

#[test]
fn calls_in_flight_and_persistent_calls_started_in_any_order_keep_their_data_apart() {
    for seed in seeds(20) {
        forced(one_host(3 + seed as usize % 5, seed)).run(async |world, _| {
            let mut sums = Vec::from_iter((1..=6).map(|call| vec![call; 30]));
            let (nonblocking, persistent) = sums.split_at_mut(3);
            let sum_of = |values: &mut Vec<u32>| world.allreduce(None, lend(values), SUM).unwrap();
            let mut calls = Vec::from_iter(persistent.iter_mut().map(|it| sum_of(it).persist()));
            for _ in 0..2 {
                Rng::with_seed(seed + u64::from(world.rank())).shuffle(&mut calls);
                let mut requests =
                    Vec::from_iter(nonblocking.iter_mut().map(|it| sum_of(it).start()));
                requests.extend(
                    calls.iter_mut().map(|call| call.start().ok().and(call.take_active()).unwrap()),
                );
                for request in requests.into_iter().rev() {
                    world.runtime().completion(request).await.result()?;
                }
            }
            let due = (1..=6).map(|call| vec![call * world.size().pow(2); 30]);
            assert_eq!(sums, Vec::from_iter(due));
            Ok(())
        });
    }
}

#[test]
fn float_sum_has_the_same_bits_with_a_segment_and_without_for_any_root() {
    let sums = |cluster: &Cluster, count: usize, root: Option<usize>| {
        let mut all = cluster.run(async |world, _| {
            let mut random = Rng::with_seed(world.rank().into());
            let mut sums =
                Vec::from_iter((0..count).map(|_| (random.f32() - 0.5).powi(5).to_bits()));
            let data = lend_as(&mut sums, count, &Datatype::new(Predefined::Float));
            let mine = (root != Some(world.rank() as usize)).then(|| data.clone());
            match root {
                Some(root) => {
                    perform(world, world.reduce(mine, data, SUM, Root::Rank(root))?).await
                }
                None => perform(world, world.allreduce(None, data, SUM)?).await,
            }
            .map(|()| sums)
        });
        all.swap_remove(root.unwrap_or(1))
    };
    for seed in seeds(8) {
        let (without, with) = (one_host(19, seed), forced(one_host(19, seed)));
        let due = sums(&without, 5000, None);
        for (count, root) in [(5, None), (5000, None), (5, Some(7)), (5000, Some(18))] {
            assert!(sums(&with, count, root) == due[..count], "seed {seed}");
            assert!(sums(&without, count, root) == due[..count], "seed {seed}");
        }
    }
    // Long data has another order, and short of 256 KiB it gets no segment by itself.
    for seed in seeds(2) {
        let without = Cluster { is_oversubscribed: seed % 2 == 0, ..one_host(11, seed) };
        let with = forced(Cluster { is_oversubscribed: seed % 2 == 0, ..one_host(11, seed) });
        let due = sums(&without, 40_001, None);
        assert!(sums(&with, 40_001, None) == due, "seed {seed}");
        assert!(sums(&with, 40_001, Some(4)) == due, "seed {seed}");
    }
}

#[test]
fn more_communicators_than_may_have_a_segment_all_work() {
    forced(one_host(3, 1)).run(async |world, _| {
        let (mut random, mut kept) = (Rng::with_seed(1), Vec::new());
        for _ in 0..50 {
            // The ranks reach their limits at different times.
            kept.truncate(if world.rank() == 0 { 0 } else { kept.len() });
            kept.push(world.dup());
            check_any(kept.last().unwrap(), &mut random, 7).await?;
        }
        Ok(())
    });
}

#[test]
fn rank_with_another_count_gets_an_error_and_the_next_call_works() {
    for seed in seeds(20) {
        let classes = forced(one_host(5, seed)).run(async |world, _| {
            let mut values = vec![1; if world.rank() == 3 { 7 } else { 8 }];
            let outcome = perform(world, world.allreduce(None, lend(&mut values), SUM)?).await;
            check_any(world, &mut Rng::with_seed(seed), 7).await?;
            Ok(outcome.unwrap_err().class())
        });
        assert!(classes.iter().all(|class| [Class::Count, Class::Truncate].contains(class)));
    }
}

/// What each of 128 ranks on one host does in one call.
fn counts_on_128_cores(collective: Timed, bytes: usize) -> Vec<SharedCounts> {
    forced(Cluster::on(Hardware::epyc_128(1), 1, 128)).run(async |world, process| {
        collective.run(world, bytes).await?;
        Ok(process.worker.simulated_cpu().unwrap().counts())
    })
}

/// With `--nocapture` it prints the table of `docs/performance.md`.
#[test]
fn trips_and_copies_on_128_cores_are_near_the_least_possible() {
    const RANKS: usize = 128;
    const LONG: usize = 512 << 10;
    // The most trips, and the passes over a rank's longest buffer: the least possible, and the most allowed.
    let limits = [
        (Timed::Barrier, 3, 0.0, 0.0),
        (Timed::Bcast, 1, 1.0, 1.13),
        (Timed::Reduce, 3, 1.0, 1.14),
        (Timed::Allreduce, 3, 2.0, 2.13),
        (Timed::ReduceScatter, 3, 1.0, 1.14),
        (Timed::Allgather, 1, 1.0, 1.01),
        (Timed::Alltoall, 1, 1.0, 2.0),
    ];
    for (collective, most_trips, least_passes, most_passes) in limits {
        let short = counts_on_128_cores(collective, 8);
        let trips = short.iter().map(|it| it.trips).max().unwrap();
        let flags = short.iter().map(|it| it.flags_read).max().unwrap();
        let has_blocks =
            matches!(collective, Timed::ReduceScatter | Timed::Allgather | Timed::Alltoall);
        let long = counts_on_128_cores(collective, if has_blocks { LONG / RANKS } else { LONG });
        let bytes: u64 = long.iter().map(|it| it.copied_bytes + it.reduced_bytes).sum();
        let passes = bytes as f64 / (RANKS * LONG) as f64;
        println!(
            "{collective:?}: {trips} trips, {flags} flags, {passes:.2} passes of {least_passes}"
        );
        assert!((1..=most_trips).contains(&trips), "{collective:?}");
        assert!((least_passes * 0.99..=most_passes).contains(&passes), "{collective:?}");
    }
}
