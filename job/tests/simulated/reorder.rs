//! `reorder`, judged by counting the edges that cross between hosts.

use fastrand::Rng;
use weft_comm::sim::{Model, seeds};
use weft_comm::topology::{Dimension, Edge, Graph, Grid, Order};
use weft_comm::{Blocks, Builtin, Comm, Op, PROC_NULL, Rank, Result, Root, Sharing};

use crate::rig::{Cluster, lend, perform};

fn on_hosts(hosts: impl IntoIterator<Item = u32>) -> Cluster {
    let hosts = Vec::from_iter(hosts);
    Cluster::new(Model { hosts: hosts.clone(), ..Model::calm() }, hosts.len(), 0)
}

fn grid(lengths: &[usize], is_periodic: bool) -> Grid {
    Grid::new(lengths.iter().map(|&length| Dimension { length, is_periodic }).collect()).unwrap()
}

/// The weight of the edges that cross between hosts in what `make` makes, counted at both ends. It checks that
/// the ranks agree on the order.
fn crossing(cluster: &Cluster, make: impl AsyncFn(&Comm) -> Result<Option<Comm>>) -> u32 {
    let hosts = &cluster.model.hosts;
    let views = cluster.run(async |world, _| {
        let Some(made) = make(world).await? else { return Ok(None) };
        let (members, ends) = (made.peers(), &made.neighbors()?.destinations);
        assert_eq!(members.get(made.rank()), Some(world.rank()));
        let weight = |at: usize| made.weights().ok().flatten().map_or(1, |it| it.outgoing[at]);
        let host = |rank| hosts[members.get(rank).unwrap() as usize];
        let crosses = |&at: &usize| ends[at] != PROC_NULL && host(ends[at]) != host(made.rank());
        Ok(Some(((0..ends.len()).filter(crosses).map(weight).sum::<u32>(), members.clone())))
    });
    let views = Vec::from_iter(views.into_iter().flatten());
    assert!(views.iter().all(|it| it.1 == views[0].1) && views.len() == views[0].1.len() as usize);
    views.iter().map(|it| it.0).sum()
}

/// The edges of a grid that cross between hosts, without reordering and with it.
fn grid_crossing(cluster: &Cluster, lengths: &[usize], is_periodic: bool) -> [u32; 2] {
    [Order::Kept, Order::ByHost].map(|order| {
        let make = async |world: &Comm| world.create_grid(grid(lengths, is_periodic), order);
        crossing(cluster, make) / 2
    })
}

/// The best that is possible is a square or a cube for each host, or as near to one as whole numbers allow.
#[test]
fn each_host_gets_the_block_with_the_least_surface() {
    let in_blocks = |ranks: u32, per_host: u32| on_hosts((0..ranks).map(|rank| rank / per_host));
    assert_eq!(grid_crossing(&in_blocks(256, 16), &[16, 16], false), [240, 96]);
    assert_eq!(grid_crossing(&in_blocks(512, 64), &[8, 8, 8], true), [512, 384]);
    assert_eq!(grid_crossing(&in_blocks(150, 24), &[12, 12], true), [72, 60]);
    let cyclic = on_hosts((0..144).map(|rank| rank % 9));
    assert_eq!(grid_crossing(&cyclic, &[12, 12], false), [264, 48]);
}

#[test]
fn hosts_of_unequal_sizes_get_compact_parts() {
    let sizes = [16, 16, 16, 16, 16, 10, 10];
    let cluster = on_hosts((0..).zip(sizes).flat_map(|(host, size)| vec![host; size]));
    let [before, after] = grid_crossing(&cluster, &[10, 10], false);
    // A part of n places has a rim of at least 2 ceil(2 sqrt n) sides. The grid's own rim has 40.
    let least = (5 * 16 + 2 * 14 - 40) / 2;
    assert!(before == 64 && after <= least * 5 / 4, "{before} and {after}, against {least}");
}

#[test]
fn no_grid_gets_worse_and_collectives_follow_the_new_order() {
    for seed in seeds(40) {
        let mut random = Rng::with_seed(seed);
        let lengths = Vec::from_iter((0..random.usize(1..4)).map(|_| random.usize(1..6)));
        let lengths = if lengths.len() == 1 { vec![lengths[0] + 3, 6] } else { lengths };
        let (places, is_periodic) = (lengths.iter().product::<usize>() as u32, random.bool());
        let (per_turn, hosts) = (random.u32(1..9), [2, 3, 4, u32::MAX][random.usize(..4)]);
        let mut placement =
            Vec::from_iter((0..places + random.u32(..2)).map(|it| it / per_turn % hosts));
        if random.u8(..5) == 0 {
            random.shuffle(&mut placement);
        }
        let cluster = on_hosts(placement);
        let [before, after] = grid_crossing(&cluster, &lengths, is_periodic);
        assert!(after <= before, "seed {seed}: {after} edges cross, not {before}");
        cluster.run(async |world, _| {
            let place = world.place_in_grid(&grid(&lengths, is_periodic))?;
            let made = world.create_grid(grid(&lengths, is_periodic), Order::ByHost)?;
            assert_eq!(made.as_ref().map(Comm::rank), place);
            let Some(made) = made else { return Ok(()) };
            assert_eq!(after < before, !made.peers().iter().is_sorted(), "seed {seed}");
            let keep = Vec::from_iter((0..lengths.len()).map(|at| at != 1));
            check_collectives(&made.sub_grid(&keep)?).await?;
            check_collectives(&made).await
        });
    }
}

async fn check_collectives(comm: &Comm) -> Result<()> {
    let (size, own) = (comm.size() as usize, comm.runtime().rank());
    let (mut all, mut last, mut sum) = (vec![own; size], [own], [own]);
    perform(comm, comm.allgather(None, Blocks::equal(lend(&mut all), size, 1))?).await?;
    perform(comm, comm.bcast(lend(&mut last), Root::Rank(size - 1))?).await?;
    perform(comm, comm.allreduce(None, lend(&mut sum), Op::Builtin(Builtin::Sum))?).await?;
    assert!(comm.peers().iter().eq(all.iter().copied()));
    assert_eq!([last[0], sum[0]], [all[size - 1], all.iter().sum()]);
    let (host, _) = comm.split_by(Some(Sharing::At(weft_comm::Level::Host)), 0).await?.unwrap();
    assert!(host.peers().iter().map(|peer| comm.peers().rank_of(peer)).is_sorted());
    Ok(())
}

#[test]
fn a_large_grid_is_reordered_with_no_table_and_no_message() {
    on_hosts((0..8192).map(|rank| rank / 128)).run(async |world, process| {
        let made = world.create_grid(grid(&[32, 16, 16], true), Order::ByHost)?.unwrap();
        assert!(made.peers().axes().is_some_and(|axes| axes.len() > 1));
        assert_eq!(process.network.traffic_to(process.rank).remote_packets, 0);
        Ok(())
    });
}

/// Each host has a strip of eight squares of 4 x 4, so at most every fourth line of edges is cut.
#[test]
fn a_large_grid_is_reordered_though_the_last_host_is_short() {
    let [before, after] =
        grid_crossing(&on_hosts((0..4624).map(|rank| rank / 128)), &[68, 68], false);
    assert!(before > 2400 && after < 68 * 16 + 36 * 4 + 1, "{before} and {after}");
}

#[test]
fn the_setting_keeps_the_order() {
    let mut cluster = on_hosts((0..16).map(|rank| rank / 4));
    assert_eq!(grid_crossing(&cluster, &[4, 4], false), [12, 8]);
    cluster.settings.reorder = false;
    assert_eq!(grid_crossing(&cluster, &[4, 4], false), [12, 12]);
}

/// The graph of an 8 x 8 grid whose nodes are numbered at random.
fn shuffled_mesh(seed: u64) -> Vec<Vec<Rank>> {
    let (mesh, mut names) = (grid(&[8, 8], false), Vec::from_iter(0..64));
    Rng::with_seed(seed).shuffle(&mut names);
    let mut nodes = vec![Vec::new(); 64];
    for place in 0..64 {
        let ends = [0, 1].into_iter().flat_map(|at| mesh.shift(place, at, 1).unwrap());
        nodes[names[place as usize] as usize] =
            ends.filter(|&it| it != PROC_NULL).map(|it| names[it as usize]).collect();
    }
    nodes
}

#[test]
fn a_mesh_that_is_numbered_at_random_is_cut_nearly_into_its_quarters() {
    let cluster = on_hosts((0..65).map(|rank| rank / 16));
    for seed in 0..3 {
        let graph = || Graph::new(shuffled_mesh(seed));
        let [before, after] = [Order::Kept, Order::ByHost].map(|order| {
            let make = async |world: &Comm| {
                let made = world.create_graph(graph()?, order)?;
                if order == Order::ByHost && world.rank().is_multiple_of(16) {
                    assert_eq!(made.as_ref().map(Comm::rank), world.place_in_graph(&graph()?)?);
                }
                Ok(made)
            };
            crossing(&cluster, make) / 2
        });
        assert!(before > 70 && after <= 20, "{before} and {after}, against 16");
    }
}

/// Each node has a heavy edge to the node 4 further on, and a light one to the next. Only the light ones need cross.
#[test]
fn a_distributed_graph_keeps_its_heavy_edges_on_a_host_and_gives_each_rank_its_nodes_edges() {
    let cluster = on_hosts((0..24).map(|rank| rank / 6));
    let weights = [Order::Kept, Order::ByHost].map(|order| {
        crossing(&cluster, async |world| {
            let source = (world.rank() + 7) % 24;
            let edge = |(by, weight)| Edge { source, destination: (source + by) % 24, weight };
            let made = world.create_distributed(&[(4, 100), (1, 1)].map(edge), true, order).await?;
            let ends = [4, 1].map(|by| (made.rank() + by) % 24);
            assert_eq!(made.neighbors()?.destinations, ends);
            Ok(Some(made))
        })
    });
    assert_eq!(weights, [16 * 100 + 4, 24]);
}
