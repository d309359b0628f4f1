//! The server of a file's shared pointer and locks, on hostile networks.

use std::cell::Cell;
use std::io::Read;

use weft_comm::datatype::Representation;
use weft_comm::sim::{Model, Process, seeds};
use weft_comm::{Class, Datatype, Result, error};
use weft_io::{AccessMode, Coordination, File, FileAccess, IoDirection, Position, UserBuffer};

use crate::rig::{Cluster, lend_as};

async fn append(file: &File, record: u8) -> Result<()> {
    let mut record = [record];
    let memory = UserBuffer::new(lend_as(&mut record, 1, &Datatype::BYTE), Representation::NATIVE);
    let (direction, position) = (IoDirection::Write, Position::Shared);
    file.perform(FileAccess {
        direction,
        coordination: Coordination::Independent,
        position,
        memory,
    })
    .await
    .map(drop)
}

/// A barrier outside MPI: counts this rank in `arrived`, and waits until that reaches `ranks`.
async fn wait_for_ranks(process: &Process, arrived: &Cell<u32>, ranks: u32) {
    arrived.update(|it| it + 1);
    for _ in 0..100_000 {
        if arrived.get() >= ranks {
            return;
        }
        process.pause(10_000).await;
    }
    panic!("only {} of {ranks} ranks have come", arrived.get());
}

#[test]
fn after_a_loss_close_ends_the_file_and_its_server_still_answers_the_survivors() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("records");
    for seed in seeds(30) {
        let (ranks, deletes_on_close) = (3 + seed as u32 % 3, seed % 2 == 0);
        let (victim, [opened, served, closed]) = (ranks - 1, [0; 3].map(Cell::new));
        std::fs::write(&path, []).unwrap();
        let mut reader = std::fs::File::open(&path).unwrap();
        Cluster::new(Model::hostile(seed), ranks as usize, seed).run(async |world, process| {
            let mode = AccessMode { writes: true, deletes_on_close, ..AccessMode::default() };
            let file = File::open(world, &path, mode, Default::default()).await?;
            file.set_atomic(true).await?;
            wait_for_ranks(process, &opened, ranks).await;
            if world.rank() == victim {
                process.die().await;
            }
            world.runtime().lose(&weft_monitor::Loss::Death {
                peer: victim,
                cause: format!("rank {victim} has died"),
            });
            if world.rank() > 0 {
                wait_for_ranks(process, &served, victim).await;
                append(&file, world.rank() as u8).await?;
            }
            assert_eq!(file.close().await.map_err(|it| it.class()), Err(Class::ProcAborted));
            assert!(file.is_closed());
            drop(file);
            if world.rank() == 0 {
                wait_for_ranks(process, &served, victim).await;
            }
            wait_for_ranks(process, &closed, victim).await;
            // The server holds its rank until the job ends.
            process.worker.with(|engine| engine.isolate(&error!(Other, "the job has ended")));
            process.worker.run_tasks();
            Ok(())
        });
        let mut found = Vec::new();
        reader.read_to_end(&mut found).unwrap();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(1..victim as u8), "WEFT_SEED={seed}");
        assert_eq!(path.exists(), !deletes_on_close, "WEFT_SEED={seed}");
    }
}

#[test]
fn atomic_appends_all_arrive_though_the_serving_rank_has_dropped_the_file() {
    const EACH: u8 = 5;
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for seed in seeds(50) {
        let ranks = 2 + seed as u8 % 4;
        Cluster::new(Model::hostile(seed), ranks.into(), seed).run(async |world, _| {
            let mode = AccessMode { writes: true, truncates: true, ..AccessMode::default() };
            let file = File::open(world, scratch.path(), mode, Default::default()).await?;
            file.set_atomic(true).await?;
            for record in (0..EACH).map(|it| it + EACH * world.rank() as u8) {
                append(&file, record).await?;
            }
            file.abandon();
            drop(file);
            crate::rig::perform(world, world.barrier()).await
        });
        let mut found = std::fs::read(&scratch).unwrap();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(0..EACH * ranks), "WEFT_SEED={seed}");
    }
}
