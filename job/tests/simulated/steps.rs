//! How many steps the collectives take on short data.

use weft_comm::sim::Model;
use weft_comm::{Blocks, Builtin, Comm, Op, Result, Root, Sizes};

use crate::rig::{Cluster, lend, perform};

const RANKS: [usize; 6] = [4, 16, 100, 256, 1000, 4096];
const OPERATIONS: [&str; 7] =
    ["barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "allgather"];
const FLIGHT_NS: u64 = 1_000_000;

/// Sending or receiving a message of any length takes 1 ns. So a time shows both the flights on the longest path, and
/// the messages that wait for each other there.
fn counting() -> Model {
    let mut model =
        Model { gap_ns: 1, remote_latency_ns: FLIGHT_NS, bytes_per_ns: u64::MAX, ..Model::calm() };
    (model.capabilities.eager_bytes, model.capabilities.packet_bytes) = (64 << 10, 64 << 10);
    model
}

async fn run_once(operation: &str, world: &Comm) -> Result<()> {
    let (size, root, sum) = (world.size() as usize, Root::Rank(0), Op::Builtin(Builtin::Sum));
    let (mut word, mut total, mut words) = ([1], [0], vec![0; size]);
    let (mine, all) = (lend(&mut word), Blocks::equal(lend(&mut words), size, 1));
    match operation {
        "barrier" => perform(world, world.barrier()).await,
        "bcast" => perform(world, world.bcast(mine, root)?).await,
        "reduce" => perform(world, world.reduce(Some(mine), lend(&mut total), sum, root)?).await,
        "allreduce" => perform(world, world.allreduce(None, mine, sum)?).await,
        "gather" => perform(world, world.gather(Some(mine), all, Sizes::Equal, root)?).await,
        "scatter" => perform(world, world.scatter(all, Some(mine), Sizes::Equal, root)?).await,
        _ => perform(world, world.allgather(Some(mine), all)?).await,
    }
}

/// The rounds, and the messages that are sent one after another in them.
fn steps(operation: &str, ranks: usize) -> (u64, u64) {
    let ends = Cluster::new(counting(), ranks, 0).run(async |world, process| {
        run_once(operation, world).await.map(|()| process.network.now_ns())
    });
    let end_ns = ends.into_iter().max().unwrap();
    (end_ns / FLIGHT_NS, end_ns % FLIGHT_NS)
}

#[test]
fn steps_grow_as_the_logarithm_and_are_as_the_docs_say() {
    let row = |operation: &&str| {
        let counts = RANKS.map(|ranks| {
            let ((rounds, messages), log) =
                (steps(operation, ranks), u64::from(ranks.next_power_of_two().ilog2()));
            assert!(
                rounds <= log && messages <= 5 * log,
                "{operation} on {ranks} ranks takes {rounds} rounds and {messages} messages"
            );
            format!("{rounds} ({messages})")
        });
        format!("| {operation} | {} |\n", counts.join(" | "))
    };
    let table: String = OPERATIONS.iter().map(row).collect();
    let page = include_str!("../../../docs/performance.md");
    assert!(page.contains(&table), "docs/performance.md should have these rows:\n{table}");
}

#[test]
fn steps_of_a_checked_collective_grow_as_the_logarithm() {
    for operation in ["bcast", "allreduce", "gather"] {
        let mut cluster = Cluster::new(counting(), 1024, 0);
        cluster.settings.check = true;
        let ends = cluster.run(async |world, process| {
            run_once(operation, world).await.map(|()| process.network.now_ns())
        });
        let end_ns = ends.into_iter().max().unwrap();
        let (rounds, messages) = (end_ns / FLIGHT_NS, end_ns % FLIGHT_NS);
        assert!(rounds <= 4 * 10 && messages <= 15 * 10, "{operation}: {rounds} ({messages})");
    }
}
