//! Collectives between hosts: long data in segments, short blocks in bundles, and what each costs.

use fastrand::Rng;
use weft_comm::sim::{Hardware, Model, seeds};
use weft_comm::{
    BlockBounds, Blocks, Builtin, Class, Comm, Datatype, Op, Predefined, Result, Root, Sizes,
    TypeHash,
};

use crate::algorithms::sum_bits;
use crate::nic_bound::assert_is_near;
use crate::rig::{Cluster, lend, lend_as, perform};
use crate::timing::Timed;

/// The words of four segments, which no number of ranks divides.
const LONG: usize = (1 << 18) + 13;

/// Hosts of 3, 2, 2, 1 and 1 ranks, on a network that reorders.
fn uneven_hosts(seed: u64) -> Cluster {
    let hosts = vec![0, 1, 2, 3, 4, 0, 1, 2, 0];
    Cluster::new(Model { hosts, jitter_ns: 50_000, ..Model::calm() }, 9, seed)
}

fn forcing(mut cluster: Cluster, operation: &str, algorithm: &str) -> Cluster {
    cluster.settings.algorithm = Some(vec![(operation.into(), algorithm.into())]);
    cluster
}

#[test]
fn data_of_several_segments_arrives_whole_on_uneven_hosts() {
    for seed in seeds(1) {
        let root = (seed as usize + 6) % 9;
        let ramp = |factor: u32| Vec::from_iter((1..=LONG as u32).map(|it| it * factor));
        let (once, total) = (ramp(1), ramp(45));
        uneven_hosts(seed).run(async |world, _| {
            let (me, sum) = (world.rank() as usize, || Op::Builtin(Builtin::Sum));
            let (mut mine, mut result) = (ramp(world.rank() + 1), vec![0; LONG]);
            let (mine, room) = (lend(&mut mine), lend(&mut result));
            perform(
                world,
                world.reduce(Some(mine.clone()), room.clone(), sum(), Root::Rank(root))?,
            )
            .await?;
            assert!(me != root || result == total);
            result.fill(0);
            perform(world, world.allreduce(Some(mine), room, sum())?).await?;
            assert!(result == total);

            // The odd ranks have a gap after each word.
            let stride = 1 + me % 2;
            let datatype = Datatype::new(Predefined::Uint32).resized(0, 4 * stride as isize)?;
            let mut words = vec![0; stride * LONG];
            let data = lend_as(&mut words, LONG, &datatype);
            if me == root {
                data.copy_from(&lend(&mut once.clone()));
            }
            perform(world, world.bcast(data, Root::Rank(root))?).await?;
            assert!(words.iter().step_by(stride).eq(&once));
            Ok(())
        });
    }
}

#[test]
fn pipelines_in_flight_and_persistent_ones_started_in_any_order_keep_their_data_apart() {
    for seed in seeds(3) {
        forcing(uneven_hosts(seed), "allreduce", "split_rail").run(async |world, _| {
            let mut sums = Vec::from_iter((1..=4).map(|call| vec![call; 30]));
            let (nonblocking, persistent) = sums.split_at_mut(2);
            let sum_of = |values: &mut Vec<u32>| {
                world.allreduce(None, lend(values), Op::Builtin(Builtin::Sum)).unwrap()
            };
            let mut calls = Vec::from_iter(persistent.iter_mut().map(|it| sum_of(it).persist()));
            for _ in 0..2 {
                Rng::with_seed(seed + u64::from(world.rank())).shuffle(&mut calls);
                let mut requests =
                    Vec::from_iter(nonblocking.iter_mut().map(|it| sum_of(it).start()));
                for call in &mut calls {
                    call.start()?;
                    requests.extend(call.take_active());
                }
                for request in requests.into_iter().rev() {
                    world.runtime().completion(request).await.result()?;
                }
            }
            assert_eq!(sums, Vec::from_iter((1..=4).map(|call| vec![call * 9 * 9; 30])));
            Ok(())
        });
    }
}

#[test]
fn long_float_sum_has_the_same_bits_whichever_child_is_first() {
    let bits = |seed| sum_bits(&forcing(uneven_hosts(seed), "allreduce", "split_rail"), 10_000);
    let first = bits(1000).remove(0);
    assert!(seeds(4).flat_map(bits).all(|it| it == first));
}

/// Runs `operation` with root 0 and blocks of `words`, except that the buffer of rank 4 that is sent, or else
/// received into, has `wrong_words` of `wrong_element`. Returns the classes of the ranks' errors, each once.
fn errors(
    (operation, algorithm): (&str, &str),
    sizes: Sizes,
    (words, wrong_words): (usize, usize),
    wrong_element: u32,
) -> Vec<Class> {
    let call = async |world: &Comm| -> Result<()> {
        let (count, element) =
            if world.rank() == 4 { (wrong_words, wrong_element) } else { (words, 1) };
        let (mut one, mut incoming) = (vec![7; count], vec![0; 9 * words]);
        let typed = |words: &mut [u32]| lend(words).typed(TypeHash(element));
        let (one, root) = (typed(&mut one), Root::Rank(0));
        let mut lengths = [count; 9];
        lengths[4] = words;
        let mut outgoing = vec![7; lengths.iter().sum()];
        let outgoing = Blocks::Adjacent(typed(&mut outgoing), BlockBounds::of_lengths(lengths));
        let incoming = Blocks::equal(typed(&mut incoming), 9, words);
        match operation {
            "bcast" => perform(world, world.bcast(one, root)?).await,
            "allreduce" => {
                perform(world, world.allreduce(None, one, Op::Builtin(Builtin::Sum))?).await
            }
            "gather" => perform(world, world.gather(Some(one), incoming, sizes, root)?).await,
            "scatter" => perform(world, world.scatter(incoming, Some(one), sizes, root)?).await,
            _ => perform(world, world.alltoall(Some(outgoing), incoming, sizes)?).await,
        }
    };
    let outcomes =
        forcing(uneven_hosts(0), operation, algorithm).run(async |world, _| Ok(call(world).await));
    let mut classes = Vec::from_iter(outcomes.into_iter().filter_map(|it| Some(it.err()?.class())));
    classes.dedup();
    classes
}

#[test]
fn blocks_in_bundles_are_checked_as_direct_messages_are() {
    // A block of 300 words is long.
    let lengths = [(3, 2), (3, 4), (3, 300), (300, 3), (300, 299), (300, 301), (3, 3)];
    for (operation, bundled, direct) in [
        ("gather", "knomial", "linear"),
        ("scatter", "knomial", "linear"),
        ("alltoall", "hierarchical", "direct"),
    ] {
        for sizes in [Sizes::Varying, Sizes::AtMost] {
            for words @ (due, wrong) in lengths {
                let element = if due == wrong { 2 } else { 1 };
                let is_too_long = (wrong > due) != (operation == "scatter");
                let expected = match sizes {
                    _ if due == wrong => vec![Class::Type],
                    _ if is_too_long => vec![Class::Truncate],
                    Sizes::AtMost => vec![],
                    _ => vec![Class::Count],
                };
                for algorithm in [bundled, direct] {
                    let found = errors((operation, algorithm), sizes, words, element);
                    assert_eq!(found, expected, "{operation}={algorithm}, {sizes:?}, {words:?}");
                }
            }
        }
    }
    // An empty block has no record, and the root must miss it.
    assert_eq!(errors(("gather", "knomial"), Sizes::Varying, (3, 0), 1), [Class::Count]);
    assert_eq!(errors(("scatter", "knomial"), Sizes::Varying, (300, 0), 1), [Class::Truncate]);
}

#[test]
fn pipelines_report_wrong_counts_and_types() {
    let errors = |operation, wrong, element| {
        errors((operation, "split_rail"), Sizes::Equal, (3000, wrong), element)
    };
    assert_eq!(errors("bcast", 2999, 1), [Class::Truncate]);
    assert_eq!(errors("bcast", 3001, 1), [Class::Count]);
    assert_eq!(errors("bcast", 3000, 2), [Class::Type]);
    assert_eq!(errors("allreduce", 3000, 2), [Class::Type]);
    for wrong in [2999, 3001, 6000] {
        let found = errors("allreduce", wrong, 1);
        assert!(
            !found.is_empty()
                && found.iter().all(|it| [Class::Count, Class::Truncate].contains(it))
        );
    }
}

/// The most ranks of other hosts that any rank is connected to after `program`.
fn most_remote_peers(hosts: Vec<u32>, program: impl AsyncFn(&Comm) -> Result<()>) -> usize {
    let cluster = Cluster::new(Model { hosts: hosts.clone(), ..Model::calm() }, hosts.len(), 0);
    let counts = cluster.run(async |world, process| {
        program(world).await?;
        let is_remote = |&peer: &u32| hosts[peer as usize] != hosts[process.rank as usize];
        Ok(process.worker.with(|engine| engine.connected_peers().filter(is_remote).count()))
    });
    counts.into_iter().max().unwrap()
}

#[test]
fn short_blocks_connect_a_rank_to_few_others() {
    const RANKS: usize = 192;
    let blocks = |words: &mut [u32]| Blocks::equal(lend(words), RANKS, 1);
    let on = |host_of: fn(u32) -> u32| Vec::from_iter((0..RANKS as u32).map(host_of));
    // 15 other hosts are shared among 12 ranks. With 2 ranks a host, there are two rounds of 16 and 5 hosts.
    for (hosts, sizes, most) in [
        (on(|rank| rank / 12), Sizes::Equal, 2),
        (on(|rank| rank % 16), Sizes::Varying, 2),
        (on(|rank| rank / 2), Sizes::AtMost, 2 * (8 + 3)),
    ] {
        let peers = most_remote_peers(hosts, async |world| {
            let me = world.rank();
            let mut words = Vec::from_iter((0..RANKS as u32).map(|to| me * 1000 + to));
            perform(world, world.alltoall(None, blocks(&mut words), sizes)?).await?;
            assert!(words.into_iter().eq((0..RANKS as u32).map(|from| from * 1000 + me)));
            Ok(())
        });
        assert!(peers <= most, "{sizes:?}: {peers}");
    }
    let peers = most_remote_peers(on(|rank| rank % 16), async |world| {
        let (mut word, mut words, root) = ([world.rank()], [0; RANKS], Root::Rank(5));
        let (mine, all) = (Some(lend(&mut word)), blocks(&mut words));
        perform(world, world.gather(mine.clone(), all.clone(), Sizes::Varying, root)?).await?;
        words.reverse();
        perform(world, world.scatter(all, mine, Sizes::Varying, root)?).await?;
        assert_eq!(word, [RANKS as u32 - 1 - world.rank()]);
        Ok(())
    });
    assert!(peers <= 3 * 7, "{peers}");
}

#[test]
fn long_collectives_are_near_the_bound_of_the_nics() {
    assert_is_near(Timed::Bcast, (14, 16, 1));
    assert_is_near(Timed::Bcast, (14, 32, 4));
    assert_is_near(Timed::Allreduce, (14, 16, 1));
}

#[test]
fn short_collectives_are_faster_with_the_wide_radix() {
    for (collective, operation, narrow) in [
        (Timed::Barrier, "barrier", "dissemination"),
        (Timed::Bcast, "bcast", "binomial"),
        (Timed::Allreduce, "allreduce", "recursive_doubling"),
    ] {
        let cluster = || Cluster::on(Hardware::epyc_128(1), 64, 1);
        let [wide_ns, narrow_ns] =
            [cluster(), forcing(cluster(), operation, narrow)].map(|it| it.time(collective, 8).ns);
        assert!(wide_ns < narrow_ns, "{operation}: {wide_ns} ns, and {narrow_ns} ns by {narrow}");
    }
}
