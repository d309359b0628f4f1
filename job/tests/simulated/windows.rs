//! Windows under contention, where messages overtake one another and ranks run at any pace.

use weft_comm::sim::seeds;
use weft_comm::{Builtin, Comm, Datatype, Info, Predefined, Result};
use weft_rma::{Lock, RmaOperation, TargetBuffer, Window, WindowMemory};

use crate::rig::{Cluster, lend};

const ROUNDS: u32 = 6;

/// Applies `operation` to the first word of rank 0, and waits for that.
async fn access(window: &Window, operation: RmaOperation<'_>) -> Result<()> {
    let datatype = Datatype::new(Predefined::Uint32);
    let request = window.start_with_request(
        operation,
        &TargetBuffer { rank: 0, displacement: 0, count: 1, datatype },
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
        window.unlock(0).await.map(|()| old[0])
    });
}
