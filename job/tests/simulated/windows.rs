//! Windows under contention, where messages overtake one another and ranks run at any pace.

use fastrand::Rng;
use weft_comm::sim::{Model, Process, seeds};
use weft_comm::{Builtin, Class, Comm, Datatype, Info, Predefined, Result};
use weft_rma::{Completed, Lock, RmaOperation, TargetBuffer, Window, WindowMemory};

use crate::rig::{Cluster, lend};

const ROUNDS: u32 = 6;

/// Applies `operation` to the first word of rank 0, and waits for that.
async fn access(window: &Window, operation: RmaOperation<'_>) -> Result<()> {
    access_at(window, (0, 0), operation).await
}

async fn access_at(
    window: &Window,
    (rank, displacement): (u32, isize),
    operation: RmaOperation<'_>,
) -> Result<()> {
    let datatype = Datatype::new(Predefined::Uint32);
    let request = window.start_with_request(
        operation,
        &TargetBuffer { rank, displacement, count: 1, datatype },
        Completed::AtTarget,
    )?;
    window.comm().runtime().completion(request).await.result().map(drop)
}

/// Every rank calls `draw` some times. Between them they must have drawn each number once.
fn assert_numbers_are_drawn_once(draw: impl AsyncFn(&Window) -> Result<u32>) {
    for seed in seeds(40) {
        let ranks = 2 + seed as usize % 5;
        let drawn = Cluster::random(ranks, seed).run(async |world: &Comm, _| {
            let (mut counter, mut drawn, hints) = ([0; 4], Vec::new(), Info::default());
            // SAFETY: the counter outlives the window.
            let window =
                unsafe { Window::new(world, WindowMemory::Given(&raw mut counter), 4, &hints) }
                    .await?;
            for _ in 0..ROUNDS {
                drawn.push(draw(&window).await?);
            }
            window.free().await.map(|()| drawn)
        });
        let mut drawn = drawn.concat();
        drawn.sort_unstable();
        assert_eq!(drawn, Vec::from_iter(0..ranks as u32 * ROUNDS), "seed {seed}");
    }
}

#[test]
fn shared_counter_stays_exact() {
    assert_numbers_are_drawn_once(async |window| {
        let (mut one, mut old) = ([1], [0]);
        window.lock_all(false).await?;
        access(window, RmaOperation::Fetch(&lend(&mut one), Builtin::Sum, &lend(&mut old))).await?;
        window.unlock_all().await.map(|()| old[0])
    });
}

#[test]
fn exclusive_lock_admits_no_other_writer_and_no_reader() {
    assert_numbers_are_drawn_once(async |window| {
        let mut old = [0];
        window.lock(0, Lock::Exclusive, false).await?;
        access(window, RmaOperation::Get(&lend(&mut old))).await?;
        for mut value in [[u32::MAX], [old[0] + 1]] {
            access(window, RmaOperation::Put(&lend(&mut value))).await?;
        }
        window.unlock(0).await?;

        let mut seen = [0];
        window.lock(0, Lock::Shared, false).await?;
        access(window, RmaOperation::Get(&lend(&mut seen))).await?;
        assert!((old[0] + 1..u32::MAX).contains(&seen[0]), "{seen:?} after {old:?}");
        window.unlock(0).await?;

        window.lock_all(false).await?;
        access(window, RmaOperation::Get(&lend(&mut seen))).await?;
        assert!((old[0] + 1..u32::MAX).contains(&seen[0]), "{seen:?} after {old:?}");
        window.unlock_all().await.map(|()| old[0])
    });
}

/// A writer makes its target's word odd for a while. A reader goes through the targets twice, in an order of its own.
#[test]
fn epoch_at_all_ranks_sees_no_exclusive_epoch_at_any() {
    for seed in seeds(30) {
        let ranks = 3 + seed as u32 % 5;
        let counts = Cluster::random(ranks as usize, seed).run(async |world: &Comm, _| {
            let mut random = Rng::with_seed(seed << 8 | u64::from(world.rank()));
            let (mut word, mut writes, hints) = ([0; 4], 0, Info::default());
            // SAFETY: the word outlives the window.
            let window =
                unsafe { Window::new(world, WindowMemory::Given(&raw mut word), 4, &hints) }
                    .await?;
            let mut targets = Vec::from_iter(0..ranks);
            for _ in 0..ROUNDS {
                random.shuffle(&mut targets);
                if random.bool() {
                    window.lock(targets[0], Lock::Exclusive, false).await?;
                    for _ in 0..2 {
                        let mut next = [read(&window, targets[0], 0).await? + 1];
                        access_at(&window, (targets[0], 0), RmaOperation::Put(&lend(&mut next)))
                            .await?;
                    }
                    window.unlock(targets[0]).await?;
                    writes += 2;
                } else {
                    window.lock_all(false).await?;
                    let mut seen = Vec::new();
                    for &rank in targets.iter().chain(&targets) {
                        seen.push(read(&window, rank, 0).await?);
                    }
                    let (first, second) = seen.split_at(targets.len());
                    assert!(first == second && first.iter().all(|it| it % 2 == 0), "seed {seed}");
                    window.unlock_all().await?;
                }
            }
            window.free().await.map(|()| (writes, u32::from_ne_bytes(word)))
        });
        let (writes, words): (Vec<u32>, Vec<u32>) = counts.into_iter().unzip();
        assert_eq!(writes.iter().sum::<u32>(), words.iter().sum(), "seed {seed}");
    }
}

#[test]
fn window_that_one_rank_cannot_allocate_fails_on_every_host() {
    for seed in seeds(20) {
        let ranks = 2 + seed as u32 % 9;
        Cluster::random(ranks as usize, seed).run(async |world: &Comm, _| {
            let bytes = if world.rank() == seed as u32 / 3 % ranks { usize::MAX } else { 4 };
            let (memory, hints) = (WindowMemory::Allocated(bytes), Info::default());
            // SAFETY: the library allocates the memory.
            let made = unsafe { Window::new(world, memory, 4, &hints) }.await;
            assert_eq!(made.err().map(|it| it.class()), Some(Class::NoMem), "seed {seed}");
            Ok(())
        });
    }
}

/// Runs `program` on ranks of separate hosts, with a window in which each has `words` zeros.
fn on_separate_hosts<T>(
    ranks: usize,
    words: impl Fn(u32) -> usize,
    program: impl AsyncFn(&Window, &Process) -> Result<T>,
) -> Vec<T> {
    Cluster::new(Model::calm(), ranks, 0).run(async |world: &Comm, process| {
        let (memory, hints) = (WindowMemory::Allocated(4 * words(world.rank())), Info::default());
        // SAFETY: the library allocates the memory.
        let window = unsafe { Window::new(world, memory, 4, &hints) }.await?;
        let result = program(&window, process).await?;
        window.free().await.map(|()| result)
    })
}

async fn read(window: &Window, rank: u32, displacement: isize) -> Result<u32> {
    let mut word = [u32::MAX];
    access_at(window, (rank, displacement), RmaOperation::Get(&lend(&mut word))).await?;
    Ok(word[0])
}

/// Sets the first word of `rank` to 1, under an exclusive lock that is asked for after 100 µs.
async fn set_flag(window: &Window, process: &Process, rank: u32) -> Result<()> {
    process.pause(100_000).await;
    window.lock(rank, Lock::Exclusive, false).await?;
    let mut one = [1];
    access_at(window, (rank, 0), RmaOperation::Put(&lend(&mut one))).await?;
    window.unlock(rank).await
}

/// Ranks 0 and 1 read ranks 4 and 5 in opposite orders. In between, an exclusive request arrives at each.
#[test]
fn epochs_at_all_ranks_do_not_wait_for_each_other_behind_exclusive_requests() {
    on_separate_hosts(
        6,
        |_| 1,
        async |window, process| match process.rank {
            rank @ (0 | 1) => {
                window.lock_all(false).await?;
                assert_eq!(read(window, 4 + rank, 0).await?, 0);
                process.pause(200_000).await;
                assert_eq!(read(window, 5 - rank, 0).await?, 0);
                process.pause(200_000).await;
                window.unlock_all().await
            }
            rank @ (2 | 3) => set_flag(window, process, rank + 2).await,
            _ => Ok(()),
        },
    );
}

/// The epochs of ranks 1 and 2 overlap, so that one of them would always hold the lock of rank 0.
#[test]
fn epochs_at_all_ranks_do_not_starve_an_exclusive_request() {
    on_separate_hosts(
        4,
        |_| 1,
        async |window, process| match process.rank {
            rank @ (1 | 2) => {
                process.pause(u64::from(rank - 1) * 100_000 + 50_000).await;
                for _ in 0..4 {
                    window.lock_all(false).await?;
                    let flag = read(window, 0, 0).await?;
                    process.pause(200_000).await;
                    window.unlock_all().await?;
                    if flag == 1 {
                        return Ok(());
                    }
                }
                panic!("the exclusive lock has not been granted")
            }
            3 => set_flag(window, process, 0).await,
            _ => Ok(()),
        },
    );
}

#[test]
fn access_is_checked_against_the_size_of_a_part_on_another_host() {
    on_separate_hosts(
        3,
        |rank| 3 + rank as usize,
        async |window, process| {
            let (next, other) = ((process.rank + 1) % 3, (process.rank + 2) % 3);
            window.lock_all(false).await?;
            // The first error comes from the target's answer, and the second from what this rank has learnt.
            for _ in 0..2 {
                let error = read(window, next, 3 + next as isize).await.unwrap_err();
                assert_eq!(error.class(), Class::RmaRange);
                assert!(
                    error.to_string().contains(&format!("the {} bytes", 12 + 4 * next)),
                    "{error}"
                );
            }
            assert_eq!(read(window, other, 2 + other as isize).await?, 0);
            window.unlock_all().await
        },
    );
}

/// Each origin adds to a stretch of its own in every target, through datatypes with and without gaps, and flushes only
/// now and then. What it fetches shows every earlier access of its own, in order.
#[test]
fn accumulates_of_any_shape_keep_their_order_across_packets() {
    const WORDS: usize = 600;
    for seed in seeds(60) {
        let ranks = 2 + seed as usize % 3;
        Cluster::random(ranks, seed).run(async |world: &Comm, _| {
            let mut random = Rng::with_seed(seed << 8 | u64::from(world.rank()));
            let (mut words, hints) = (vec![0_u32; ranks * WORDS], Info::default());
            let memory = WindowMemory::Given(std::ptr::slice_from_raw_parts_mut(
                words.as_mut_ptr().cast(),
                4 * words.len(),
            ));
            // SAFETY: the words outlive the window.
            let window = unsafe { Window::new(world, memory, 4, &hints) }.await?;
            let (mut expected, mut results) = (vec![vec![0_u32; WORDS]; ranks], Vec::new());
            window.lock_all(false).await?;
            for _ in 0..20 {
                let (rank, mut index) = (random.usize(..ranks), random.usize(..50));
                let (most_blocks, widest_gap) = (random.usize(1..100), random.usize(..3));
                let mut indices = Vec::new();
                while indices.len() < most_blocks * 5 && index < WORDS {
                    indices.push(index);
                    index += 1 + random.usize(..=widest_gap);
                }
                let datatype = Datatype::new(Predefined::Uint32)
                    .indexed(indices.iter().map(|&it| (1, 4 * it as isize)))?;
                let displacement = (world.rank() as usize * WORDS) as isize;
                let target = TargetBuffer { rank: rank as u32, displacement, count: 1, datatype };
                let mut operand = Vec::from_iter(indices.iter().map(|_| random.u32(..1000)));
                let (before, mut fetched) =
                    (Vec::from_iter(indices.iter().map(|&it| expected[rank][it])), operand.clone());
                indices.iter().zip(&operand).for_each(|(&at, added)| expected[rank][at] += added);
                if random.bool() {
                    window.start(
                        RmaOperation::Accumulate(&lend(&mut operand), Builtin::Sum),
                        &target,
                    )?;
                    fetched.clone_from(&before);
                } else {
                    window.start(
                        RmaOperation::Fetch(&lend(&mut operand), Builtin::Sum, &lend(&mut fetched)),
                        &target,
                    )?;
                }
                results.push((operand, fetched, before));
            }
            window.unlock_all().await?;
            assert!(results.iter().all(|(_, fetched, before)| fetched == before), "seed {seed}");
            window.free().await
        });
    }
}

#[test]
fn short_put_is_locally_complete_before_its_target_has_it() {
    on_separate_hosts(
        2,
        |_| 1,
        async |window, process| {
            let (mut word, datatype) = ([7], Datatype::new(Predefined::Uint32));
            let target =
                TargetBuffer { rank: 1 - process.rank, displacement: 0, count: 1, datatype };
            window.lock_all(false).await?;
            let request = window.start_with_request(
                RmaOperation::Put(&lend(&mut word)),
                &target,
                Completed::Locally,
            )?;
            assert!(request.is_done());
            word.fill(9);
            window.unlock_all().await?;
            window.fence(true).await?;
            assert_eq!(read(window, process.rank, 0).await?, 7);
            Ok(())
        },
    );
}
