//! Every algorithm, forced by name, against a naive reference.

use std::sync::Arc;

use fastrand::Rng;
use weft_comm::select::Operation;
use weft_comm::sim::seeds;
use weft_comm::{
    BlockBounds, Blocks, Builtin, Comm, Data, Datatype, Op, Predefined, Result, Root, Sizes,
};

use crate::rig::{Cluster, lend, lend_as, perform};

/// What all ranks agree on for one call.
pub struct Case {
    pub size: usize,
    pub root: usize,
    pub count: usize,
    pub sizes: Sizes,
    pub is_in_place: bool,
    pub commutes: bool,
}

impl Case {
    pub fn random(random: &mut Rng, size: usize) -> Self {
        let count = [0, 1, 3, 40, 700][random.usize(..5)];
        let sizes = if random.bool() { Sizes::Equal } else { Sizes::Varying };
        let (root, is_in_place, commutes) = (random.usize(..size), random.bool(), random.bool());
        Self { size, root, count, sizes, is_in_place, commutes }
    }

    /// What `from` gives `to`. It is as long as what `to` gives `from`.
    fn block(&self, from: usize, to: usize) -> Vec<u32> {
        let len =
            if self.sizes == Sizes::Equal { self.count } else { self.count * ((from + to) % 3) };
        (0..len).map(|index| (index * 10_000 + from * 100 + to + 1) as u32).collect()
    }

    /// Blocks that hold `parts`, and their memory. If sizes vary, they lie apart on the odd ranks.
    fn blocks(&self, parts: &[Vec<u32>], me: usize) -> (Blocks, Vec<u32>) {
        let mut memory = parts.concat();
        let adjacent = Blocks::Adjacent(
            lend(&mut memory),
            BlockBounds::of_lengths(parts.iter().map(Vec::len)),
        );
        match self.sizes == Sizes::Varying && me % 2 == 1 {
            true => (Blocks::Apart((0..self.size).map(|at| adjacent.get(at)).collect()), memory),
            false => (adjacent, memory),
        }
    }

    /// Zeros in the shape of `parts`, but in place, this rank's own part.
    fn room_for(&self, parts: &[Vec<u32>], me: usize) -> (Blocks, Vec<u32>) {
        let blank = |(at, part): (usize, &Vec<u32>)| match self.is_in_place && at == me {
            true => part.clone(),
            false => vec![0; part.len()],
        };
        self.blocks(&parts.iter().enumerate().map(blank).collect::<Vec<_>>(), me)
    }

    fn each(&self, part: impl Fn(usize) -> Vec<u32>) -> Vec<Vec<u32>> {
        (0..self.size).map(part).collect()
    }

    fn operand_values(&self, rank: usize, count: usize) -> Vec<u32> {
        (0..count)
            .map(|index| ((index * 77 + rank * 1009) as u32).wrapping_mul(0x9e37_79b1) | 1 << 16)
            .collect()
    }

    /// The reduction of the terms of the first `ranks`, from left to right.
    fn total(&self, ranks: usize, count: usize) -> Vec<u32> {
        let combine = if self.commutes { u32::wrapping_add } else { compose };
        let add = |all: Vec<u32>, next: Vec<u32>| {
            all.into_iter().zip(next).map(|(a, b)| combine(a, b)).collect()
        };
        (0..ranks).map(|rank| self.operand_values(rank, count)).reduce(add).unwrap_or_default()
    }

    fn op(&self) -> Op {
        if self.commutes {
            return Op::Builtin(Builtin::Sum);
        }
        let function = Arc::new(|left: &Data, right: &Data| {
            let (lefts, rights) = (left.start().cast::<u32>(), right.start().cast::<u32>());
            // SAFETY: the data of these tests is `u32`.
            (0..left.count()).for_each(|at| unsafe {
                *rights.add(at) = compose(*lefts.add(at), *rights.add(at))
            });
            Ok(())
        });
        Op::User { function, commutes: false }
    }

    /// This rank's terms unless they are in place, room for the result, and the memory of each.
    fn operands(
        &self,
        me: usize,
        count: usize,
        is_in_place: bool,
    ) -> (Option<Data>, Data, [Vec<u32>; 2]) {
        let mut mine = self.operand_values(me, count);
        let mut result = if is_in_place { mine.clone() } else { vec![0; count] };
        ((!is_in_place).then(|| lend(&mut mine)), lend(&mut result), [mine, result])
    }
}

/// A word is the map x ↦ ax + b on 16 bits. Composing two is associative, and shows their order.
fn compose(first: u32, second: u32) -> u32 {
    let (a, b, c, d) = (first >> 16, first & 0xffff, second >> 16, second & 0xffff);
    (a * c) << 16 | (c * b + d) & 0xffff
}

pub async fn check(operation: &str, comm: &Comm, case: &Case) -> Result<()> {
    let (me, &Case { size, count, sizes, .. }) = (comm.rank() as usize, case);
    let (root, is_root) = (Root::Rank(case.root), me == case.root);
    let in_place_at_root = case.is_in_place && is_root;
    match operation {
        "bcast" => {
            let due = case.operand_values(case.root, 30 * count);
            let mut memory = if is_root { due.clone() } else { vec![0; due.len()] };
            // The ranks describe one signature in different ways.
            let run = [1, 10, 3][me % 3];
            let datatype = Datatype::new(Predefined::Uint32).contiguous(run)?;
            perform(comm, comm.bcast(lend_as(&mut memory, due.len() / run, &datatype), root)?)
                .await?;
            assert!(memory == due);
        }
        "gather" | "allgather" => {
            let due = case.each(|from| case.block(from, 1));
            let (mut own, (all, memory)) = (due[me].clone(), case.room_for(&due, me));
            if operation == "gather" {
                let mine = (!in_place_at_root).then(|| lend(&mut own));
                perform(
                    comm,
                    comm.gather(mine, if is_root { all } else { Blocks::NONE }, sizes, root)?,
                )
                .await?;
            } else {
                perform(comm, comm.allgather((!case.is_in_place).then(|| lend(&mut own)), all)?)
                    .await?;
            }
            assert!(memory == due.concat() || (operation == "gather" && !is_root));
        }
        "scatter" => {
            let parts = case.each(|to| case.block(1, to));
            let (mut own, (all, memory)) = (vec![0; parts[me].len()], case.blocks(&parts, me));
            let mine = (!in_place_at_root).then(|| lend(&mut own));
            perform(
                comm,
                comm.scatter(if is_root { all } else { Blocks::NONE }, mine, sizes, root)?,
            )
            .await?;
            assert!(memory == parts.concat() && (in_place_at_root || own == parts[me]));
        }
        "alltoall" => {
            let (sent, due) =
                (case.each(|to| case.block(me, to)), case.each(|from| case.block(from, me)));
            let (outgoing, _memory) = case.blocks(&sent, me);
            let (incoming, memory) =
                if case.is_in_place { case.blocks(&sent, me) } else { case.room_for(&due, me) };
            perform(comm, comm.alltoall((!case.is_in_place).then_some(outgoing), incoming, sizes)?)
                .await?;
            assert!(memory == due.concat());
        }
        "reduce" => {
            let (mine, result, memory) = case.operands(me, count, in_place_at_root);
            let result = if is_root { result } else { Data::EMPTY };
            perform(comm, comm.reduce(mine, result, case.op(), root)?).await?;
            assert!(
                memory[0] == case.operand_values(me, count)
                    && (!is_root || memory[1] == case.total(size, count))
            );
        }
        "allreduce" => {
            let (mine, result, memory) = case.operands(me, count, case.is_in_place);
            perform(comm, comm.allreduce(mine, result, case.op())?).await?;
            assert!(memory == [case.operand_values(me, count), case.total(size, count)]);
        }
        "reduce_scatter" => {
            let cuts =
                BlockBounds::of_lengths(case.each(|to| case.block(1, to)).iter().map(Vec::len));
            let (all, ours) = (cuts.of(0..size).end, cuts.of(me..me + 1));
            let (mine, result, memory) = case.operands(me, all, case.is_in_place);
            let result = if case.is_in_place { result } else { result.slice(0..ours.len()) };
            perform(comm, comm.reduce_scatter(mine, result, cuts, case.op())?).await?;
            assert!(memory[1][..ours.len()] == case.total(size, all)[ours]);
        }
        "scan" => {
            let (count, is_inclusive) = (20 * count, sizes == Sizes::Equal);
            let (mine, result, memory) = case.operands(me, count, case.is_in_place);
            let (before, ranks) = (memory[1].clone(), me + usize::from(is_inclusive));
            perform(comm, comm.scan(mine, result, case.op(), is_inclusive)?).await?;
            assert!(memory[1] == if ranks == 0 { before } else { case.total(ranks, count) });
        }
        _ => panic!("{operation} has no check"),
    }
    Ok(())
}

fn forcing(operation: &str, algorithm: &str, seed: u64) -> Cluster {
    let mut cluster = Cluster::random(1 + (seed as usize * 7) % 18, seed);
    cluster.settings.algorithm = Some(vec![(operation.into(), algorithm.into())]);
    cluster
}

#[test]
fn every_algorithm_agrees_with_the_reference_on_any_placement() {
    for operation in Operation::ALL.iter().filter(|operation| operation.name != "barrier") {
        for algorithm in operation.algorithms {
            println!("{}={algorithm}", operation.name);
            for seed in seeds(36) {
                forcing(operation.name, algorithm, seed).run(async |world, _| {
                    let mut random = Rng::with_seed(seed);
                    for _ in 0..4 {
                        check(
                            operation.name,
                            world,
                            &Case::random(&mut random, world.size() as usize),
                        )
                        .await?;
                    }
                    Ok(())
                });
            }
        }
    }
}

/// Trees of several levels and several rounds of a wide radix take more hosts than the test above has.
#[test]
fn algorithms_for_many_hosts_agree_with_the_reference_on_many_hosts() {
    let is_for_hosts = |name: &&&str| {
        ["knomial", "radix_bruck", "recursive_multiplying", "split_rail", "hierarchical"]
            .contains(name)
    };
    for operation in Operation::ALL.iter().filter(|operation| operation.name != "barrier") {
        for algorithm in operation.algorithms.iter().filter(is_for_hosts) {
            println!("{}={algorithm}", operation.name);
            for seed in seeds(3) {
                let (mut random, size) = (Rng::with_seed(seed), [27, 37, 67][seed as usize % 3]);
                let mut cluster = Cluster::random(size, seed);
                // One host has many ranks, or the ranks are dealt in turn, or each is alone.
                let host = |rank: u32| {
                    [random.u32(..32).saturating_sub(16), rank % 23, rank][seed as usize % 3]
                };
                cluster.model.hosts = (0..size as u32).map(host).collect();
                cluster.bindings.clear();
                cluster.settings.algorithm =
                    Some(vec![(operation.name.into(), (*algorithm).into())]);
                let count = if operation.name == "reduce_scatter" { 2 } else { 40 };
                let sizes = [Sizes::Varying, Sizes::Equal, Sizes::Varying][seed as usize % 3];
                let commutes = seed % 3 < 2 || *algorithm == "split_rail";
                let case = Case { count, sizes, commutes, ..Case::random(&mut random, size) };
                cluster.run(async |world, _| check(operation.name, world, &case).await);
            }
        }
    }
}

/// The elements are the columns of a matrix of two rows, so a fifth would overlap the first.
#[test]
fn every_reduction_keeps_the_columns_of_a_matrix_apart() {
    let function = Arc::new(|left: &Data, right: &Data| {
        let (lefts, rights) = (left.start().cast::<u32>(), right.start().cast::<u32>());
        let cells = (0..left.count()).flat_map(|column| [column, column + 4]);
        // SAFETY: each column has these two cells.
        cells.for_each(|at| unsafe { *rights.add(at) += *lefts.add(at) });
        Ok(())
    });
    let operations = Operation::ALL.iter().filter(|it| ["reduce", "allreduce"].contains(&it.name));
    for (operation, seed) in operations.flat_map(|it| seeds(4).map(move |seed| (it, seed))) {
        for algorithm in operation.algorithms {
            forcing(operation.name, algorithm, seed).run(async |world, _| {
                let column = Datatype::new(Predefined::Uint32).strided(2, 1, 16)?.resized(0, 4)?;
                let (mut cells, mut sums) = (Vec::from_iter(1..=8_u32), vec![0_u32; 8]);
                let (mine, result) =
                    (lend_as(&mut cells, 4, &column), lend_as(&mut sums, 4, &column));
                let op = Op::User { function: function.clone(), commutes: true };
                match operation.name {
                    "reduce" => {
                        perform(world, world.reduce(Some(mine), result, op, Root::Rank(0))?).await?
                    }
                    _ => perform(world, world.allreduce(Some(mine), result, op)?).await?,
                }
                let due = cells.iter().map(|cell| cell * world.size());
                assert!(world.rank() > 0 || due.eq(sums), "{algorithm}, seed {seed}");
                Ok(())
            });
        }
    }
}

#[test]
fn no_algorithm_lets_a_rank_leave_a_barrier_before_the_last_has_come() {
    let barrier = Operation::ALL.iter().find(|operation| operation.name == "barrier").unwrap();
    for algorithm in barrier.algorithms {
        for seed in seeds(100) {
            let times = forcing("barrier", algorithm, seed).run(async |world, process| {
                let is_late = seed / 18 % u64::from(world.size()) == u64::from(process.rank);
                process.pause(if is_late { 100_000_000 } else { 0 }).await;
                let came = process.network.now_ns();
                perform(world, world.barrier()).await.map(|()| (came, process.network.now_ns()))
            });
            let last_came = times.iter().map(|(came, _)| came).max();
            assert!(
                times.iter().map(|(_, left)| left).min() >= last_came,
                "{algorithm}, seed {seed}"
            );
        }
    }
}

/// The bits of a sum, on each rank, of numbers whose rounding shows the order of adding.
pub fn sum_bits(cluster: &Cluster, count: usize) -> Vec<Vec<u32>> {
    cluster.run(async |world, _| {
        let mut random = Rng::with_seed(world.rank().into());
        let mut sums: Vec<_> = (0..count).map(|_| (random.f32() - 0.5).powi(5).to_bits()).collect();
        let data = lend_as(&mut sums, count, &Datatype::new(Predefined::Float));
        perform(world, world.allreduce(None, data, Op::Builtin(Builtin::Sum))?).await.map(|()| sums)
    })
}

#[test]
fn float_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    for seed in seeds(20) {
        let (mut cluster, count) = (Cluster::random(11, seed), [50, 5000][seed as usize % 2]);
        let first = sum_bits(&cluster, count);
        cluster.seed += 1000;
        assert!(
            first.iter().chain(&sum_bits(&cluster, count)).all(|bits| *bits == first[0]),
            "seed {seed}"
        );
    }
}

#[test]
fn float_sum_differs_between_placements_unless_it_is_to_be_reproducible() {
    for (count, reproducible) in [(50, false), (50, true), (5000, false), (5000, true)] {
        let bits_on = |seed| {
            let mut cluster = Cluster::random(11, seed);
            cluster.settings.reproducible = reproducible;
            sum_bits(&cluster, count)
        };
        let first = bits_on(0);
        assert_eq!((1..12).all(|seed| bits_on(seed) == first), reproducible);
    }
}
