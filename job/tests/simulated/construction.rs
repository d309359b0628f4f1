//! Making communicators, where messages overtake one another and ranks run at any pace.

use fastrand::Rng;
use weft_comm::sim::seeds;
use weft_comm::{Blocks, Bridge, Comm, Level, Mode, Result, Sharing};

use crate::rig::{Cluster, lend, perform};

/// The rank in the job of each peer.
async fn peers_of(comm: &Comm) -> Result<Vec<u32>> {
    let (mut own, mut all) = ([comm.runtime().rank()], vec![0; comm.peer_count() as usize]);
    let blocks = Blocks::equal(lend(&mut all), comm.peer_count() as usize, 1);
    perform(comm, comm.allgather(Some(lend(&mut own)), blocks)?).await.map(|()| all)
}

/// The colour and the key of each rank.
fn keys(seed: u64, size: usize) -> Vec<(Option<u32>, i64)> {
    let mut random = Rng::with_seed(seed);
    (0..size)
        .map(|_| (Some(random.u32(..4)).filter(|&color| color > 0), random.i64(-2..2)))
        .collect()
}

/// Those of `ranks` that a split with `keys` puts with `color`, in order.
fn split(
    ranks: impl Iterator<Item = u32>,
    keys: &[(Option<u32>, i64)],
    color: Option<u32>,
) -> Vec<u32> {
    let mut alike: Vec<_> =
        ranks.filter(|&it| color.is_some() && keys[it as usize].0 == color).collect();
    alike.sort_by_key(|&rank| (keys[rank as usize].1, rank));
    alike
}

async fn peers_if_any(comm: Option<Comm>) -> Result<Vec<u32>> {
    match comm {
        Some(comm) => peers_of(&comm).await,
        None => Ok(Vec::new()),
    }
}

#[test]
fn groups_are_split_joined_split_again_and_merged() {
    for seed in seeds(150) {
        let size = 2 + seed as u32 % 11;
        let keys = keys(seed, size as usize);
        Cluster::random(size as usize, seed).run(async |world, process| {
            let (me, (color, key)) = (world.rank(), keys[world.rank() as usize]);
            assert_eq!(
                peers_if_any(world.split(color, key).await?).await?,
                split(0..size, &keys, color)
            );

            let (side, on) = (me % 2, |side| (side..size).step_by(2));
            let half = world.split(Some(side), 0).await?.unwrap();
            process.pause(Rng::with_seed(seed + u64::from(me)).u64(..200_000)).await;
            let both = half
                .join(0, || Ok(Bridge { comm: world, remote_leader: 1 - side, tag: 0 }))
                .await?;
            assert!(peers_of(&both.dup()).await?.into_iter().eq(on(1 - side)));
            assert_eq!(
                peers_if_any(both.split(color, key).await?).await?,
                split(on(1 - side), &keys, color)
            );
            assert!(
                peers_of(&both.merge(side == 0).await?).await?.into_iter().eq(on(1).chain(on(0)))
            );
            Ok(())
        });
    }
}

#[test]
fn message_that_comes_before_its_communicator_is_kept_for_it_alone() {
    for seed in seeds(50) {
        Cluster::random(2, seed).run(async |world, process| {
            let runtime = world.runtime();
            process.pause(u64::from(world.rank()) * 10_000_000).await;
            let comms = [world.dup(), world.dup(), world.dup().dup()];
            for (number, comm) in comms.iter().enumerate().filter(|_| world.rank() == 0) {
                let mut word = [number as u32];
                runtime
                    .completion(comm.isend(&lend(&mut word), 1, 0, Mode::Standard)?)
                    .await
                    .result()?;
            }
            for (number, comm) in comms.iter().enumerate().rev().filter(|_| world.rank() == 1) {
                let mut word = [9];
                runtime.completion(comm.irecv(&lend(&mut word), 0, 0)?).await.result()?;
                assert_eq!(word, [number as u32]);
            }
            Ok(())
        });
    }
}

/// The groups have different first ranks but one tag, so their messages could be confused.
#[test]
fn overlapping_groups_make_their_communicators_one_after_another() {
    for seed in seeds(100) {
        Cluster::random(5, seed).run(async |world, _| {
            for ranks in [&[0, 2, 4][..], &[1, 2, 3, 4], &[3, 2], &[0, 2, 4]] {
                if let Some(comm) = world.create_group(&world.group().include(ranks)?, 7).await? {
                    assert_eq!(peers_of(&comm).await?, ranks);
                }
            }
            Ok(())
        });
    }
}

/// Among this many ranks a split looks for a pattern. The last rule has none.
#[test]
fn large_splits_agree_with_a_sort() {
    const SIZE: u32 = 101;
    type ColorAndKey = fn(u32) -> (Option<u32>, i64);
    let rules: [ColorAndKey; 4] = [
        |rank| (Some(rank / 3 % 20), -i64::from(rank)),
        |rank| ((rank % 5 == 1).then_some(7), i64::MIN),
        |rank| (Some((rank % 4 / 3).min(rank % 2)), (rank % 8).into()),
        |rank| (Some(rank * rank % 97 % 3), (rank * rank % 89).into()),
    ];
    for seed in seeds(1) {
        Cluster::random(SIZE as usize, seed).run(async |world, _| {
            for rule in rules {
                let (keys, (color, key)) =
                    (Vec::from_iter((0..SIZE).map(rule)), rule(world.rank()));
                let comm = world.split(color, key).await?;
                let members = comm.iter().flat_map(|it| it.peers().iter());
                assert_eq!(Vec::from_iter(members), split(0..SIZE, &keys, color));
            }
            Ok(())
        });
    }
}

#[test]
fn split_by_hardware_follows_the_hosts_and_the_keys() {
    for seed in seeds(30) {
        let size = 2 + seed as u32 % 11;
        let (cluster, keys) = (Cluster::random(size as usize, seed), keys(seed, size as usize));
        cluster.run(async |world, _| {
            let ((takes_part, key), hosts) = (keys[world.rank() as usize], &cluster.model.hosts);
            for sharing in [Sharing::At(Level::Host), Sharing::Cluster] {
                let part = |rank: usize| if sharing == Sharing::Cluster { 0 } else { hosts[rank] };
                let by_part =
                    |(rank, it): (usize, &(Option<u32>, i64))| (it.0.map(|_| part(rank)), it.1);
                let keys = Vec::from_iter(keys.iter().enumerate().map(by_part));
                let comm = world.split_by(takes_part.map(|_| sharing), key).await?;
                let expected = split(0..size, &keys, keys[world.rank() as usize].0);
                assert_eq!(peers_if_any(comm.map(|it| it.0)).await?, expected);
            }
            Ok(())
        });
    }
}
