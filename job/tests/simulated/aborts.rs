//! Collective calls that fail on some ranks, over a hostile network.

use fastrand::Rng;
use weft_comm::sim::seeds;
use weft_comm::{
    Blocks, Bridge, Builtin, CallKind, Class, Comm, Op, Request, Result, Root, Sizes, error,
};

use crate::rig::{Cluster, lend, perform};

/// Starts the operation that `kind` picks. If all ranks give one value, it fills `incoming` with that.
fn start(comm: &Comm, kind: u8, outgoing: &mut [u32], incoming: &mut [u32]) -> Result<Request> {
    let (size, each) = (comm.size() as usize, outgoing.len() / comm.size() as usize);
    let blocks = |values| Blocks::equal(lend(values), size, each);
    Ok(match kind {
        0 if comm.rank() == 0 => {
            incoming.copy_from_slice(outgoing);
            comm.bcast(lend(outgoing), Root::Rank(0))?.start()
        }
        0 => comm.bcast(lend(incoming), Root::Rank(0))?.start(),
        1 => {
            comm.allreduce(Some(lend(outgoing)), lend(incoming), Op::Builtin(Builtin::Max))?.start()
        }
        2 => comm.alltoall(Some(blocks(outgoing)), blocks(incoming), Sizes::Equal)?.start(),
        _ => comm
            .scan(Some(lend(outgoing)), lend(incoming), Op::Builtin(Builtin::Max), true)?
            .start(),
    })
}

#[test]
fn refused_call_ends_on_every_rank_and_leaves_nothing_behind() {
    refuse_calls(false);
}

#[test]
fn refused_call_ends_on_every_rank_when_calls_are_checked() {
    refuse_calls(true);
}

fn refuse_calls(is_checked: bool) {
    for seed in seeds(60) {
        let size = 2 + seed as usize % 7;
        let mut cluster = Cluster::random(size, seed);
        cluster.settings.check = is_checked;
        cluster.run(async |comm, process| {
            let mut random = Rng::with_seed(seed);
            for round in 1..12 {
                let (kind, len) = (random.u8(..4), size * [1, 40, 300][random.usize(..3)]);
                let culprits =
                    Vec::from_iter((0..random.u8(..3)).map(|_| random.u32(..size as u32)));
                let (mut outgoing, mut incoming) = (vec![round; len], vec![0; len]);
                let started = comm.collective_call(CallKind::Operation, || {
                    if culprits.contains(&comm.rank()) {
                        return Err(error!(Arg, "it is refused"));
                    }
                    start(comm, kind, &mut outgoing, &mut incoming)
                });
                let outcome = async { comm.runtime().completion(started?).await.result() }.await;
                match outcome {
                    Ok(_) => assert_eq!(incoming, vec![round; len], "seed {seed}"),
                    Err(error) => {
                        assert!(error.class() == Class::Arg && !culprits.is_empty(), "{error}")
                    }
                }
            }
            // A rank's block follows its abort notices and its messages, so all have then arrived.
            let (mut outgoing, mut incoming) = (vec![0; size], vec![0; size]);
            let [outgoing, incoming] =
                [&mut outgoing, &mut incoming].map(|it| Blocks::equal(lend(it), size, 1));
            perform(comm, comm.alltoall(Some(outgoing), incoming, Sizes::Varying)?).await?;
            assert_eq!(
                process.worker.with(|engine| engine.unexpected_messages().count()),
                0,
                "seed {seed}"
            );
            Ok(())
        });
    }
}

/// Fails unless an exchange of short or long blocks on `comm` fails with the refusal.
async fn assert_is_aborted(comm: &Comm, seed: u64) -> Result<()> {
    let (ranks, each) = (comm.peer_count() as usize, [1, 3000][seed as usize % 2]);
    let (mut outgoing, mut incoming) = (vec![0; ranks * each], vec![0; ranks * each]);
    let [outgoing, incoming] =
        [&mut outgoing, &mut incoming].map(|it| Blocks::equal(lend(it), ranks, each));
    let outcome = perform(comm, comm.alltoall(Some(outgoing), incoming, Sizes::Equal)?).await;
    assert_eq!(outcome.map_err(|it| it.class()), Err(Class::Arg), "WEFT_SEED={seed}");
    Ok(())
}

fn refuse(comm: &Comm, kind: CallKind) {
    _ = comm.collective_call(kind, || Err::<(), _>(error!(Arg, "it is refused")));
}

#[test]
fn descendants_of_a_communicator_that_some_ranks_lack_fail_on_the_others() {
    for seed in seeds(200) {
        let size = 2 + seed as u32 % 5;
        Cluster::random(size as usize, seed).run(async |world, process| {
            let mut random = Rng::with_seed(seed);
            let culprits = [random.u32(..size), random.u32(..size)];
            // The notice comes before, between or after the generations, which are freed as they go.
            let delay =
                || process.pause(Rng::with_seed(seed + u64::from(world.rank())).u64(..3) * 20_000);
            if culprits.contains(&world.rank()) {
                delay().await;
                refuse(world, CallKind::Duplication);
            } else {
                let mut comm = world.dup();
                for _ in 0..random.u8(1..5) {
                    delay().await;
                    comm = match random.bool() {
                        true => comm.dup(),
                        false => comm.create(&comm.group()).await?.unwrap(),
                    };
                }
                assert_is_aborted(&comm, seed).await?;
            }
            perform(world, world.barrier()).await
        });
    }
}

#[test]
fn join_that_a_follower_refuses_fails_in_both_groups() {
    for seed in seeds(200) {
        let size = 3 + seed as u32 % 5;
        Cluster::random(size as usize, seed).run(async |world, process| {
            let (side, culprit) = (world.rank() % 2, Rng::with_seed(seed).u32(2..size));
            let half = world.split(Some(side), 0).await?.unwrap();
            if world.rank() == culprit {
                process.pause(seed % 3 * 50_000).await;
                refuse(&half, CallKind::Construction);
            } else {
                let bridge = || Ok(Bridge { comm: world, remote_leader: 1 - side, tag: 0 });
                match half.join(0, bridge).await {
                    // The refusing rank's own group needs nothing from it, and may succeed.
                    Ok(both) if side == culprit % 2 => {
                        return perform(world, world.barrier()).await.map(|()| drop(both));
                    }
                    Ok(both) => assert_is_aborted(&both, seed).await?,
                    Err(error) => assert_eq!(error.class(), Class::Arg, "WEFT_SEED={seed}"),
                }
            }
            perform(world, world.barrier()).await
        });
    }
}
