//! Windows that use the NICs' atomics. A simulated NIC undoes what a CPU stores during its update, so an access
//! that takes the wrong path loses a count.

use fastrand::Rng;
use weft_comm::datatype::{Pair, Representation};
use weft_comm::sim::{Model, Process, seeds};
use weft_comm::{Builtin, Class, Comm, Data, Datatype, Info, Predefined, Result};
use weft_rma::{RmaOperation, TargetBuffer, Window, WindowMemory};

use crate::rig::{Cluster, lend_as};

const ROUNDS: u64 = 5;
const HINTED: &[(&str, &str)] = &[("mpi_accumulate_granularity", "8")];

/// A hostile network whose NICs have atomics, with ranks 0 and 1 on different hosts.
fn cluster(ranks: usize, seed: u64) -> Cluster {
    let mut cluster = Cluster::random(ranks, seed);
    cluster.model.atomics = Some([Model::verbs_atomics, Model::all_atomics][seed as usize % 2]());
    cluster.model.hosts[1] = cluster.model.hosts[0] + 1;
    cluster
}

/// Makes a window of `memory`, in which displacements count `unit_bytes`, and opens an epoch at all ranks.
async fn open(
    world: &Comm,
    memory: WindowMemory,
    unit_bytes: usize,
    hints: &[(&str, &str)],
) -> Result<Window> {
    let hints = Info::from_iter(hints.iter().copied());
    // SAFETY: each test keeps the memory that it gives until it has dropped the window.
    let window = unsafe { Window::new(world, memory, unit_bytes, &hints) }.await?;
    window.fence(true).await.map(|()| window)
}

fn at(displacement: isize, count: usize, datatype: &Datatype) -> TargetBuffer {
    TargetBuffer { rank: 0, displacement, count, datatype: datatype.clone() }
}

async fn access(window: &Window, operation: RmaOperation<'_>, place: &TargetBuffer) -> Result<()> {
    let request = window.start_with_request(operation, place, weft_rma::Completed::AtTarget)?;
    window.comm().runtime().completion(request).await.result().map(drop)
}

/// Combines `operands` into rank 0's part, and returns what it held.
async fn fetch<T: Copy, const N: usize>(
    window: &Window,
    (op, mut operands): (Builtin, [T; N]),
    basic: Predefined,
    place: &TargetBuffer,
) -> Result<[T; N]> {
    let (mut old, basic) = (operands, Datatype::new(basic));
    let [operands, found] = [&mut operands, &mut old].map(|it| lend_as(it, N, &basic));
    access(window, RmaOperation::Fetch(&operands, op, &found), place).await.map(|()| old)
}

/// Adds 1 to the first 8 bytes of rank 0 in a way that `turn` picks.
async fn increment(window: &Window, turn: u64, may_be_long: bool) -> Result<()> {
    let word = Datatype::new(Predefined::Uint64);
    let first = at(0, 1, &word);
    match turn % 5 {
        0 => _ = fetch(window, (Builtin::Sum, [1_u64]), Predefined::Uint64, &first).await?,
        1 if may_be_long => {
            // The second element is not aligned.
            let place = at(0, 1, &word.strided(2, 1, 12)?);
            fetch(window, (Builtin::Sum, [1_u64; 2]), Predefined::Uint64, &place).await?;
        }
        // The count is taken out and put back. No verbs device has a swap.
        2 => {
            let [taken] =
                fetch(window, (Builtin::Replace, [0_u64]), Predefined::Uint64, &first).await?;
            fetch(window, (Builtin::Sum, [taken + 1]), Predefined::Uint64, &first).await?;
        }
        // A product with 1 changes nothing, and another name of the type takes the same path.
        3 => {
            fetch(window, (Builtin::Prod, [1_u64]), Predefined::Uint64, &first).await?;
            let signed = at(0, 1, &Datatype::new(Predefined::Int64));
            fetch(window, (Builtin::Sum, [1_i64]), Predefined::Int64, &signed).await?;
        }
        _ => {
            let mut found =
                fetch(window, (Builtin::NoOp, [0_u64]), Predefined::Uint64, &first).await?;
            loop {
                let (mut expected, mut new) = (found, [found[0] + 1]);
                let [new, expected_data, found_data] =
                    &[&mut new, &mut expected, &mut found].map(|it| lend_as(it, 1, &word));
                let swap = RmaOperation::CompareAndSwap {
                    new,
                    expected: expected_data,
                    found: found_data,
                };
                access(window, swap, &first).await?;
                if found == expected {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// The first `N` bytes of this rank's part, once all accesses have ended. Frees the window.
async fn settled<const N: usize>(window: Window) -> Result<[u8; N]> {
    window.free().await?;
    let part = window.part(window.comm().rank())?;
    assert!(part.bytes >= N);
    // SAFETY: the part has that many bytes, and no access is under way.
    Ok(unsafe { part.start.cast::<[u8; N]>().read() })
}

/// Every rank increments a counter in rank 0's part of `bytes`. Returns how many operations of other ranks the
/// NIC of rank 0 has performed.
fn count(
    cluster: &Cluster,
    part: impl Fn(u32) -> (usize, usize, &'static [(&'static str, &'static str)]),
) -> u64 {
    let outcomes = cluster.run(async |world: &Comm, process: &Process| {
        let (bytes, unit_bytes, hints) = part(world.rank());
        let window = open(world, WindowMemory::Allocated(bytes), unit_bytes, hints).await?;
        for round in 0..ROUNDS {
            increment(&window, round + u64::from(world.rank()), part(0).0 >= 20).await?;
        }
        let total = match world.rank() {
            0 => u64::from_ne_bytes(settled(window).await?),
            _ => window.free().await.map(|()| 0)?,
        };
        Ok((total, process.network.remote_atomics_at(0)))
    });
    assert_eq!(outcomes[0].0, outcomes.len() as u64 * ROUNDS, "seed {}", cluster.seed);
    outcomes[0].1
}

#[test]
fn counter_stays_exact_under_every_mix_of_operations_and_paths() {
    let mut by_nic = [0; 2];
    for seed in seeds(40) {
        let cluster = cluster(2 + seed as usize % 5, seed);
        by_nic[0] += count(&cluster, |rank| (if rank % 2 == 0 { 8 } else { 0 }, 8, &[]));
        by_nic[1] += count(&cluster, |_| (64, 1, HINTED));
    }
    assert!(seeds(40).count() == 1 || by_nic.iter().all(|&it| it > 100), "{by_nic:?}");
}

#[test]
fn nics_are_used_only_where_all_ranks_allow_it() {
    let calm =
        || Cluster::new(Model { atomics: Some(Model::all_atomics()), ..Model::calm() }, 3, 0);
    let is_used = |bytes, unit_bytes, hints| count(&calm(), |_| (bytes, unit_bytes, hints)) > 0;
    assert!(is_used(8, 8, &[]) && is_used(8, 1, &[]) && is_used(64, 8, HINTED));
    assert!(is_used(64, 8, &[("acc_single_intrinsic", "true")]));
    assert!(is_used(64, 8, &[("accumulate_max_bytes", "8")]));

    assert!(!is_used(64, 8, &[]) && !is_used(8, 4, &[]));
    assert!(!is_used(64, 8, &[("accumulate_ops", "same_op"), ("disable_shm_accumulate", "true")]));
    assert!(!is_used(8, 8, &[("mpi_accumulate_granularity", "4096")]));
    assert_eq!(count(&calm(), |rank| (64, 8, if rank == 2 { &[] } else { HINTED })), 0);
    let (mut on_one_host, mut switched_off) = (calm(), calm());
    on_one_host.model.hosts = vec![0; 3];
    switched_off.settings.nic_atomics = false;
    assert_eq!([on_one_host, switched_off].map(|it| count(&it, |_| (8, 8, &[]))), [0; 2]);
}

/// One rank starts random accesses to overlapping places with no wait between them. Returns what they fetched,
/// and what the target's part then holds.
fn random_accesses(cluster: &Cluster) -> Vec<(Vec<[u64; 3]>, [u8; 48])> {
    use {Builtin::*, Predefined::*};
    cluster.run(async |world: &Comm, _| {
        let window = open(world, WindowMemory::Allocated(48), 1, HINTED).await?;
        let mut random = Rng::with_seed(cluster.seed);
        let is_origin = u64::from(world.rank()) == cluster.seed / 2 % 2;
        // With no byte above 0x3f, each float is a number.
        let mut operands =
            [(); 40].map(|()| [(); 3].map(|()| random.u64(..) & 0x3f3f_3f3f_3f3f_3f3f));
        let mut fetched = vec![[0; 3]; operands.len()];
        for (operand, fetched) in operands.iter_mut().zip(&mut fetched).filter(|_| is_origin) {
            let basic = [Uint64, Int64, Int32, Uint16, Double, Float][random.usize(..6)];
            let ops = [Replace, NoOp, Sum, Prod, Max, Min, BitAnd, BitOr, BitXor, LogicalXor];
            let op =
                ops[random.usize(..if matches!(basic, Double | Float) { 4 } else { ops.len() })];
            let (count, datatype) = ([1, 1, 3][random.usize(..3)], Datatype::new(basic));
            let [operand, fetched]: [Data; 2] =
                [operand, fetched].map(|it| lend_as(it, count, &datatype));
            let place = at(4 * random.isize(0..=6), count, &datatype);
            window.start(RmaOperation::Fetch(&operand, op, &fetched), &place)?;
        }
        settled(window).await.map(|part| (fetched, part))
    })
}

#[test]
fn accesses_of_one_origin_have_the_results_and_the_order_that_a_cpu_gives() {
    for seed in seeds(40) {
        let reference = Cluster::new(Model::calm(), 2, seed);
        assert_eq!(random_accesses(&cluster(2, seed)), random_accesses(&reference), "seed {seed}");
    }
}

/// `MPI_MAXLOC` treats `MPI_2INT` as a pair, and `MPI_REPLACE` as two words.
#[test]
fn pair_is_never_seen_half_written() {
    for seed in seeds(20) {
        cluster(4, 2 * seed + 1).run(async |world: &Comm, _| {
            let window = open(world, WindowMemory::Allocated(8), 4, HINTED).await?;
            let place = at(0, 1, &Datatype::pair(Pair::TwoInt, Representation::NATIVE));
            for round in 0..2 * ROUNDS as u32 {
                let op = [Builtin::MaxLoc, Builtin::Replace, Builtin::NoOp]
                    [(round + world.rank()) as usize % 3];
                let (mut new, mut old) = ([4 * round + world.rank(); 2], [0; 2]);
                let [new, found] = [&mut new, &mut old].map(|it| lend_as(it, 1, &place.datatype));
                access(&window, RmaOperation::Fetch(&new, op, &found), &place).await?;
                assert_eq!(old[0], old[1], "seed {seed}");
            }
            window.free().await
        });
    }
}

/// Programs poll a flag with `MPI_NO_OP` while its owner sets it with a plain store.
#[test]
fn polling_undoes_no_store() {
    let model = Model { atomics: Some(Model::verbs_atomics()), ..Model::calm() };
    Cluster::new(model, 4, 0).run(async |world: &Comm, process| {
        let window = open(world, WindowMemory::Allocated(8), 8, &[]).await?;
        let place = at(0, 1, &Datatype::new(Predefined::Uint64));
        if world.rank() == 0 {
            let flag = window.part(0)?.start.cast::<u64>();
            for value in 1..=100 {
                // SAFETY: the part is this word, and the simulator runs on this thread.
                assert_eq!(unsafe { flag.replace(value) }, value - 1);
                process.pause(900).await;
            }
            assert!(process.network.remote_atomics_at(0) > 20);
        }
        while fetch(&window, (Builtin::NoOp, [0_u64]), Predefined::Uint64, &place).await? != [100] {
        }
        window.free().await
    });
}

#[test]
fn access_to_a_lost_target_fails() {
    for seed in seeds(30) {
        let errors = cluster(3, seed).run(async |world: &Comm, process| {
            let window = open(world, WindowMemory::Allocated(8), 8, &[]).await?;
            if world.rank() == 0 {
                process.pause(1_000_000 + 777 * seed).await;
                process.die().await;
            }
            for turn in seed.. {
                if let Err(error) = increment(&window, turn, false).await {
                    return Ok(error.class());
                }
                process.pause(20_000).await;
            }
            unreachable!("the turns do not end")
        });
        assert_eq!(errors, [Class::ProcAborted; 2], "seed {seed}");
    }
}
