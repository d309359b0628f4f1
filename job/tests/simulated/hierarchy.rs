//! What the placement of ranks changes.

use weft_comm::sim::{Model, seeds};
use weft_comm::{Blocks, Level, Root, Sharing, Sizes};

use crate::rig::{Cluster, lend, perform};

fn on_hosts(hosts: Vec<u32>) -> Cluster {
    Cluster::new(Model { hosts: hosts.clone(), ..Model::calm() }, hosts.len(), 0)
}

#[test]
fn broadcast_enters_each_host_once() {
    let blocks = (0..4096).map(|rank| rank / 64).collect();
    let cyclic = (0..4096).map(|rank| rank % 64).collect();
    let uneven = (0..1000_u32).map(|rank| (rank * 7 % 1000).isqrt()).collect();
    for (hosts, root) in [(blocks, 0), (cyclic, 77), (uneven, 500)] {
        let cluster = on_hosts(hosts);
        let arrivals = cluster.run(async |world, process| {
            let mut word = [world.rank()];
            perform(world, world.bcast(lend(&mut word), Root::Rank(root))?).await?;
            assert_eq!(word, [root as u32]);
            Ok(process.network.traffic_to(process.rank).remote_packets)
        });
        let hosts = &cluster.model.hosts;
        for host in 0..=*hosts.iter().max().unwrap() {
            let entered: u64 =
                hosts.iter().zip(&arrivals).filter(|it| *it.0 == host).map(|it| it.1).sum();
            assert_eq!(entered, u64::from(host != hosts[root]), "host {host}");
        }
    }
}

#[test]
fn long_allgather_brings_each_block_to_each_host_once_under_a_cyclic_placement() {
    let mut cluster = on_hosts((0..12).map(|rank| rank % 3).collect());
    (cluster.model.capabilities.eager_bytes, cluster.model.capabilities.packet_bytes) =
        (1 << 16, 1 << 16);
    let arrivals = |cluster: &Cluster| {
        cluster.run(async |world, process| {
            let mut all = vec![0; 12 * 3000];
            perform(world, world.allgather(None, Blocks::equal(lend(&mut all), 12, 3000))?).await?;
            Ok(process.network.traffic_to(process.rank).remote_packets)
        })
    };
    // Each rank brings in a block of each other host.
    assert_eq!(arrivals(&cluster), [2; 12]);
    cluster.settings.algorithm = Some(vec![("allgather".into(), "ring".into())]);
    let arrivals = arrivals(&cluster);
    // The last of a host may also hear from the next host's first that it has credit again.
    assert!(arrivals[..3] == [11; 3] && arrivals[3..9] == [0; 6], "{arrivals:?}");
}

/// The network is told that each cache is a host, and so counts what crosses between caches.
#[test]
fn broadcast_enters_each_cache_of_a_host_once() {
    let cpus: Vec<usize> = (0..16).map(|rank| rank * 5 % 16).collect();
    let mut cluster = on_hosts(vec![0; 16]);
    cluster.bindings = cpus.iter().map(|&cpu| [cpu].into_iter().collect()).collect();
    let arrivals = cluster.run(async |world, process| {
        process.pause(1_000_000).await;
        process.network.regroup(cpus.iter().map(|&cpu| cpu as u32 / 4).collect());
        process.pause(1_000_000).await;
        perform(world, world.bcast(lend(&mut [0]), Root::Rank(0))?).await?;
        Ok(process.network.traffic_to(process.rank).remote_packets)
    });
    assert_eq!(arrivals.iter().sum::<u64>(), 3);
}

#[test]
fn scatter_on_three_hosts_ignores_what_counts_only_at_the_root() {
    let block = |rank: u32| (0..2000).map(move |index| rank * 2000 + index);
    on_hosts(vec![0, 0, 1, 1, 2, 2]).run(async |world, _| {
        let (mut all, mut mine): (Vec<_>, _) = ((0..6).flat_map(block).collect(), vec![0; 2000]);
        let all =
            if world.rank() == 3 { Blocks::equal(lend(&mut all), 6, 2000) } else { Blocks::NONE };
        perform(world, world.scatter(all, Some(lend(&mut mine)), Sizes::Equal, Root::Rank(3))?)
            .await?;
        assert!(mine.into_iter().eq(block(world.rank())));
        Ok(())
    });
}

#[test]
fn split_by_a_level_joins_the_ranks_that_are_bound_inside_one_part() {
    for seed in seeds(10) {
        let mut cluster = Cluster::new(Model::hostile(seed), 8, seed);
        cluster.model.hosts = vec![0, 1, 0, 1, 0, 1, 0, 1];
        let cpus = [0..1, 0..1, 1..2, 2..4, 4..8, 8..16, 0..12, 8..9];
        cluster.bindings = cpus.into_iter().map(Iterator::collect).collect();
        for (sharing, level, sizes) in [
            (Sharing::At(Level::Host), Level::Host, [4; 8]),
            (Sharing::Unguided, Level::Host, [4; 8]),
            (Sharing::At(Level::Package), Level::Package, [3, 2, 3, 2, 3, 2, 0, 2]),
            (Sharing::At(Level::L3Cache), Level::L3Cache, [2, 2, 2, 2, 1, 0, 0, 1]),
            (Sharing::At(Level::Core), Level::Core, [2, 1, 2, 1, 0, 0, 0, 1]),
            (Sharing::AtOrAlone(Level::Core), Level::Core, [2, 1, 2, 1, 1, 1, 1, 1]),
            (Sharing::Cluster, Level::Host, [8; 8]),
        ] {
            let found = cluster.run(async |world, _| {
                Ok(world
                    .split_by(Some(sharing), 0)
                    .await?
                    .map(|(comm, level)| (comm.size(), level)))
            });
            assert_eq!(found, sizes.map(|size| (size > 0).then_some((size, level))));
        }
    }
}
