//! The model of hosts and NICs tells good from bad, and agrees with arithmetic where that is possible.

use weft_comm::sim::{Distance, Hardware, Work};
use weft_comm::{Builtin, Comm, Level, Mode, Op, Result, Sharing};

use crate::rig::{Cluster, lend, perform};
use crate::timing::{Timed, hollow_doubles};

const MIB: usize = 1 << 20;

/// Starts `count` messages of `bytes` to each of `to` and from each of `from`, and waits for all.
pub async fn exchange(
    world: &Comm,
    to: &[u32],
    from: &[u32],
    count: usize,
    bytes: usize,
) -> Result<()> {
    let mut requests = Vec::new();
    for &peer in from.iter().flat_map(|it| std::iter::repeat_n(it, count)) {
        requests.push(world.irecv(&hollow_doubles(bytes), peer, 0)?);
    }
    for &peer in to.iter().flat_map(|it| std::iter::repeat_n(it, count)) {
        requests.push(world.isend(&hollow_doubles(bytes), peer, 0, Mode::Standard)?);
    }
    for request in requests {
        world.runtime().completion(request).await.result()?;
    }
    Ok(())
}

/// The time for `count` messages of `bytes` between each of the `pairs` of sender and receiver.
fn time_pairs(cluster: &Cluster, pairs: &[(u32, u32)], count: usize, bytes: usize) -> f64 {
    cluster.time_rounds(1, 0, async |world, _| {
        let to = Vec::from_iter(pairs.iter().filter(|it| it.0 == world.rank()).map(|it| it.1));
        let from = Vec::from_iter(pairs.iter().filter(|it| it.1 == world.rank()).map(|it| it.0));
        exchange(world, &to, &from, count, bytes).await
    })[0] as f64
}

#[track_caller]
fn assert_near(simulated: f64, expected: f64) {
    assert!((0.99..1.1).contains(&(simulated / expected)), "{simulated} is not {expected}");
}

#[test]
fn ranks_share_their_hosts_nics_in_each_direction() {
    let one_message_ns = (4 * MIB) as f64 / 24.0;
    let time = |nics, pairs: &[_]| {
        time_pairs(&Cluster::on(Hardware::epyc_128(nics), 3, 4), pairs, 1, 4 * MIB) / one_message_ns
    };
    let side_by_side = [(0, 4), (1, 5), (2, 6), (3, 7)];
    assert_near(time(1, &[(0, 4)]), 1.0);
    assert_near(time(1, &[(0, 4), (4, 0)]), 1.0);
    assert_near(time(1, &[(0, 4), (1, 8)]), 2.0);
    assert_near(time(1, &[(4, 0), (8, 1)]), 2.0);
    assert_near(time(1, &side_by_side), 4.0);
    assert_near(time(4, &side_by_side), 1.0);
    // One rank has two rails.
    assert_near(time(4, &[(0, 4)]), 0.5);
}

#[test]
fn short_messages_are_limited_by_a_cpu_or_by_the_nic() {
    let hardware = Hardware { nic_gap_ns: 50, ..Hardware::epyc_128(1) };
    let cluster = Cluster::on(hardware, 2, 8);
    assert_near(time_pairs(&cluster, &[(0, 8)], 200, 8), 200.0 * 100.0);
    let pairs = Vec::from_iter((0..8).map(|rank| (rank, rank + 8)));
    assert_near(time_pairs(&cluster, &pairs, 200, 8), 8.0 * 200.0 * 50.0);
}

#[test]
fn collectives_and_messages_see_the_levels_of_a_host() {
    let cluster = Cluster::on(Hardware::epyc_128(1), 1, 32);
    let times = [1, 2, 4, 16].map(|to| time_pairs(&cluster, &[(0, to)], 1, 8));
    assert!(times.is_sorted_by(|near, far| near < far), "{times:?}");
    cluster.run(async |world, process| {
        let trips = [1, 2, 4, 16].map(|to| process.network.line_trip_ns(0, to));
        assert_eq!(trips, [23, 90, 110, 197]);
        for (level, size) in [(Level::Package, 16), (Level::Numa, 4), (Level::L3Cache, 2)] {
            let (part, _) = world.split_by(Some(Sharing::At(level)), 0).await?.unwrap();
            assert_eq!(part.size(), size);
        }
        Ok(())
    });
}

#[test]
fn cores_share_their_nodes_memory_and_work_is_charged_once() {
    let hardware = Hardware { cache_bytes: 0, packages: 1, ..Hardware::epyc_128(1) };
    let (core_rate, node_rate) = (hardware.core_memory_rate, hardware.node_memory_rate);
    let cached_ns = 1.0 / hardware.copy_rate[Distance::Core as usize];
    let cluster = Cluster::on(hardware, 1, 64);
    let time = |stride, is_charged: bool| {
        let times = cluster.run(async |_, process| {
            let (network, rank) = (&process.network, process.rank);
            process.pause(1_000_000_000 - network.now_ns()).await;
            network.set_working_set(MIB);
            for _ in 0..if rank % stride == 0 { 8 } else { 0 } {
                if is_charged {
                    network.charge(rank, Work::Copy, MIB, rank);
                }
                hollow_doubles(MIB).copy_from(&hollow_doubles(MIB));
                process.pause(network.clock_ns(rank) - network.now_ns()).await;
            }
            Ok(network.clock_ns(rank) - 1_000_000_000)
        });
        times.into_iter().max().unwrap() as f64 / (8 * MIB) as f64
    };
    assert_near(time(16, false), cached_ns + 2.0 / core_rate);
    assert_near(time(1, false), 16.0 * 2.0 / node_rate);
    assert_near(time(1, true), 16.0 / node_rate);
}

#[test]
fn no_collective_beats_its_bounds() {
    let cluster = Cluster::on(Hardware { cache_bytes: MIB, ..Hardware::epyc_128(1) }, 3, 4);
    for collective in Timed::ALL {
        let timing = cluster.time(collective, MIB / 2);
        assert!(timing.ns > timing.nic_bound_ns.max(timing.memory_bound_ns), "{collective:?}");
    }
    // On full hosts, many ranks share a node's memory, and each makes many short copies in a turn.
    let full = Cluster::on(Hardware::epyc_128(4).with_packet_trains(), 2, 128);
    let timing = full.time(Timed::Bcast, 16 * MIB);
    assert!(timing.ns > timing.memory_bound_ns, "{timing:?}");
}

#[test]
fn real_buffers_get_right_results_in_a_timed_job() {
    for (hardware, hosts) in [(Hardware::epyc_128(4), 3), (Hardware::two_cores(Distance::Numa), 1)]
    {
        Cluster::on(hardware, hosts, 2).run(async |world, _| {
            let mut values = Vec::from_iter((0..50_000).map(|it| it + world.rank()));
            perform(world, world.allreduce(None, lend(&mut values), Op::Builtin(Builtin::Sum))?)
                .await?;
            let size = world.size();
            assert!(values.into_iter().eq((0..50_000).map(|it| it * size + size * (size - 1) / 2)));
            Ok(())
        });
    }
}

/// Prints the time of what `SIM_TIME` names, such as `Allreduce 16777216 64 128 4`: a collective, its bytes, the
/// hosts, the ranks of a host, and its NICs.
#[test]
fn one_collective_is_timed_on_request() {
    let request = std::env::var("SIM_TIME").unwrap_or("Bcast 16777216 2 4 1".into());
    let (name, numbers) = request.split_once(' ').expect("SIM_TIME has five words");
    let collective = Timed::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(name));
    let numbers = Vec::from_iter(numbers.split(' ').map(|it| it.parse::<u32>().expect("a number")));
    let [bytes, hosts, ranks, nics] = numbers[..] else { panic!("SIM_TIME has five words") };
    let cluster = Cluster::on(Hardware::epyc_128(nics).with_packet_trains(), hosts, ranks);
    let timing = cluster.time(collective.expect("SIM_TIME names a collective"), bytes as usize);
    println!("simulated: {request}: {timing:?}");
    assert!(timing.ns >= timing.nic_bound_ns.max(timing.memory_bound_ns));
}
