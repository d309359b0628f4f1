//! Ranks die at random moments, while the others agree, revoke and shrink.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use fastrand::Rng;
use weft_comm::sim::{self, Model, Process, seeds};
use weft_comm::{Bridge, Builtin, Class, Comm, Mode, Op, Result};
use weft_job::Job;
use weft_monitor::Loss;
use weft_settings::Settings;

use crate::rig::{Cluster, lend, perform};

/// What a rank has decided, which all survivors must share.
#[derive(Clone, Debug, PartialEq)]
enum Decision {
    Agreed { flags: u32, has_failure: bool },
    Shrunk(Vec<u32>),
}

/// The job's ranks that a communicator has.
fn members(comm: &Comm) -> Vec<u32> {
    let team = comm.team();
    let mut all =
        Vec::from_iter(team.members().iter().chain(team.remote().iter().flat_map(|it| it.iter())));
    all.sort_unstable();
    all
}

/// Each rank clears a bit of its own, so a decision shows who has voted.
fn flags_of(rank: u32) -> u32 {
    !(1 << (rank % 32))
}

/// Works until something fails, and recovers, several times over.
async fn work(
    world: &Comm,
    process: &Process,
    seed: u64,
    log: &RefCell<Vec<Decision>>,
) -> Result<()> {
    let (mut random, mut comm) =
        (Rng::with_seed(seed ^ u64::from(process.rank) << 32), world.clone());
    for round in 0..3 {
        comm.set_name("");
        process.pause(random.u64(..4000)).await;
        let (mut word, mut long) = ([1], vec![0; 300]);
        let mut outcome =
            perform(&comm, comm.allreduce(None, lend(&mut word), Op::Builtin(Builtin::Sum))?).await;
        assert!(outcome.is_err() || word == [comm.size()]);
        // Nothing but a revocation or a death ends this send.
        if outcome.is_ok() && (seed + round).is_multiple_of(3) && comm.rank() > 0 {
            let sending = comm.isend(&lend(&mut long), comm.rank() - 1, 0, Mode::Synchronous)?;
            outcome = comm.runtime().completion(sending).await.result().map(drop);
            assert!(outcome.is_err());
        }
        if outcome.is_err() || (seed + round).is_multiple_of(3) {
            comm.revoke();
        }
        if random.bool() {
            comm.acknowledge_failures(usize::MAX);
        }
        let (first, second) = (comm.agree(flags_of(process.rank)), comm.agree(u32::MAX));
        for agreed in [second.await?, first.await?] {
            log.borrow_mut().push(Decision::Agreed {
                flags: agreed.flags,
                has_failure: agreed.failure.is_some(),
            });
        }
        comm = comm.shrink().await?;
        log.borrow_mut().push(Decision::Shrunk(members(&comm)));
    }
    Ok(())
}

/// Kills this rank at its time, or tells it of each death after a delay of its own, as its monitor would.
async fn monitor(
    job: &Job,
    process: &Process,
    deaths: &[(u64, u32)],
    (seed, delay_ns): (u64, u64),
) {
    let mut random = Rng::with_seed(!seed ^ u64::from(process.rank) << 32);
    let mut late = |rank| if rank == process.rank { 0 } else { random.u64(1..delay_ns) };
    let mut news = Vec::from_iter(deaths.iter().map(|&(at_ns, rank)| (at_ns + late(rank), rank)));
    news.sort_unstable();
    for (at_ns, peer) in news {
        process.pause(at_ns.saturating_sub(process.network.now_ns())).await;
        if peer == process.rank {
            process.die().await;
        }
        job.runtime().lose(&Loss::Death { peer, cause: format!("rank {peer} has died") });
        process.worker.run_tasks();
    }
}

/// Runs `program` while `deaths` happen. Returns when the last rank has ended.
fn run_with_deaths(
    (model, ranks, seed): (Model, u32, u64),
    (deaths, delay_ns): (&[(u64, u32)], u64),
    program: impl AsyncFn(&Comm, &Process) -> Result<()>,
) -> u64 {
    let settings = Settings { recovery: true, ..Settings::default() };
    let job = sim::Job::new(model, ranks, seed, &settings);
    let ends = job.run(async |process: Process| {
        let job = Job::simulated(&process, ranks, &settings, false).unwrap();
        let mut running = pin!(program(&job.world, &process));
        let mut watching = pin!(monitor(&job, &process, deaths, (seed, delay_ns)));
        let (mut end_ns, mut has_heard_all) = (None, false);
        poll_fn(|context| {
            has_heard_all = has_heard_all || watching.as_mut().poll(context).is_ready();
            if end_ns.is_none()
                && !process.network.is_dead(process.rank)
                && let Poll::Ready(outcome) = running.as_mut().poll(context)
            {
                end_ns = Some(outcome.map(|()| process.network.now_ns()).unwrap());
            }
            end_ns.filter(|_| has_heard_all).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    });
    // The tasks of the dead would keep their ranks from being freed.
    for worker in job.workers() {
        worker.with(|engine| engine.isolate(&weft_comm::error!(Other, "the job has ended")));
        worker.run_tasks();
    }
    ends.into_iter().max().unwrap()
}

fn assert_survivors_decide_alike(ranks: u32, seed: u64) {
    let (mut random, model) = (Rng::with_seed(seed), Cluster::random(ranks as usize, seed).model);
    let run = |deaths: &[_], delay_ns| {
        let logs = vec![RefCell::new(Vec::new()); ranks as usize];
        let program = async |world: &Comm, process: &Process| {
            work(world, process, seed, &logs[process.rank as usize]).await
        };
        (run_with_deaths((model.clone(), ranks, seed), (deaths, delay_ns), program), logs)
    };
    // The first ranks are the roots, whose deaths matter most. Deaths come close together, or anywhere in the run.
    let mut victims = Vec::from_iter(0..if random.bool() { ranks } else { ranks.min(6) });
    random.shuffle(&mut victims);
    victims.truncate(random.usize(1..victims.len().min(12)));
    let whole_ns = run(&[], 2).0;
    let (start_ns, spread_ns) =
        (random.u64(..whole_ns), whole_ns / [1, 10, 100][random.usize(..3)] + 2);
    let deaths =
        Vec::from_iter(victims.iter().map(|&rank| (start_ns + random.u64(..spread_ns), rank)));
    let (_, logs) = run(&deaths, spread_ns);

    let survivors = Vec::from_iter((0..ranks).filter(|it| !victims.contains(it)));
    let shared = logs[survivors[0] as usize].take();
    for &rank in &survivors[1..] {
        assert_eq!(*logs[rank as usize].borrow(), shared, "rank {rank}, WEFT_SEED={seed}");
    }
    let flags_of_all =
        |voters: &[u32]| voters.iter().fold(u32::MAX, |flags, &it| flags & flags_of(it));
    let mut voters = Vec::from_iter(0..ranks);
    for round in shared.chunks(3) {
        let [_, Decision::Agreed { flags, .. }, Decision::Shrunk(kept)] = round else {
            panic!("{round:?}")
        };
        assert_eq!(
            flags & !flags_of_all(&survivors),
            0,
            "a survivor's vote is lost, WEFT_SEED={seed}"
        );
        assert_eq!(flags_of_all(&voters) & !flags, 0, "a stranger has voted, WEFT_SEED={seed}");
        assert!(survivors.iter().all(|it| kept.binary_search(it).is_ok()), "WEFT_SEED={seed}");
        voters.clone_from(kept);
    }
}

#[test]
fn survivors_decide_alike_whoever_dies_and_whenever() {
    seeds(3000).for_each(|seed| assert_survivors_decide_alike(2 + (seed % 23) as u32, seed));
}

/// Two ranks shrink, revoke the result and die, before the others have their decision.
#[test]
fn decision_that_died_with_its_ranks_does_not_touch_the_survivors() {
    assert_survivors_decide_alike(4, 52005);
}

#[test]
fn survivors_of_thousands_decide_alike() {
    assert_survivors_decide_alike(4096, 1);
    (2..8).for_each(|seed| assert_survivors_decide_alike(300, seed));
}

#[test]
fn failure_is_an_error_of_every_agreement_until_all_have_acknowledged_it() {
    for seed in seeds(50) {
        run_with_deaths((Model::hostile(seed), 7, seed), (&[(0, 2)], 5000), async |world, _| {
            world.set_name("");
            let failure = async || Ok(world.agree(1).await?.failure.map(|it| it.class()));
            assert_eq!(failure().await?, Some(Class::ProcAborted));
            assert_eq!(world.failed_group().translate(&[0], &world.group())?, [Some(2)]);
            assert_eq!(
                world.acknowledge_failures(usize::from(world.rank() != 4)),
                usize::from(world.rank() != 4)
            );
            assert_eq!(failure().await?, Some(Class::ProcAborted));
            world.acknowledge_failures(9);
            assert_eq!(failure().await?, None);
            assert_eq!(members(&world.shrink().await?), [0, 1, 3, 4, 5, 6]);
            Ok(())
        });
    }
}

#[test]
fn each_group_of_an_intercommunicator_gets_the_flags_of_the_other() {
    const LATE_NS: u64 = 1 << 32;
    for seed in seeds(50) {
        run_with_deaths(
            (Model::hostile(seed), 7, seed),
            (&[(LATE_NS, 3)], 5000),
            async |world, process| {
                let side = world.rank() % 2;
                let half = world.split(Some(side), 0).await?.unwrap();
                let both = half
                    .join(0, || Ok(Bridge { comm: world, remote_leader: 1 - side, tag: 0 }))
                    .await?;
                process.pause(LATE_NS).await;
                let flags = both.agree(flags_of(world.rank())).await?.flags;
                assert_eq!(!flags, [0b0100010, 0b1010101][side as usize]);
                let shrunk = both.shrink().await?;
                assert_eq!(
                    (members(&shrunk), shrunk.size()),
                    (vec![0, 1, 2, 4, 5, 6], [4, 2][side as usize])
                );
                Ok(())
            },
        );
    }
}

#[test]
fn revocation_passes_by_ranks_that_have_freed_the_communicator() {
    let revoke = async |world: &Comm, _: &Process| {
        let comm = world.dup();
        let comm = [0, 3].contains(&world.rank()).then_some(comm);
        world.agree(0).await?;
        match comm {
            Some(comm) if world.rank() == 0 => comm.revoke(),
            Some(comm) => {
                let receiving = comm.irecv(&lend(&mut []), 0, 0)?;
                let error = world.runtime().completion(receiving).await.error;
                assert_eq!(error.map(|it| it.class()), Some(Class::Revoked));
            }
            None => {}
        }
        world.agree(0).await.map(drop)
    };
    run_with_deaths((Model::calm(), 4, 0), (&[], 2), revoke);
}

#[test]
fn agreement_and_revocation_take_logarithmic_steps() {
    const FLIGHT_NS: u64 = 1_000_000;
    let model =
        Model { gap_ns: 1, remote_latency_ns: FLIGHT_NS, bytes_per_ns: u64::MAX, ..Model::calm() };
    for ranks in [16_u32, 256, 4096] {
        for deaths in [&[][..], &[(0, 0), (0, 1), (0, 9)]] {
            let agree = async |world: &Comm, _: &Process| world.agree(0).await.map(drop);
            let steps = run_with_deaths((model.clone(), ranks, 0), (deaths, 2), agree) / FLIGHT_NS;
            assert!(
                (2..=u64::from(ranks.ilog2()) + 2).contains(&steps),
                "{ranks} ranks agree in {steps} steps"
            );
            let revoke = async |world: &Comm, _: &Process| {
                if world.rank() == 5 {
                    world.revoke();
                }
                let receiving = world.irecv(&lend(&mut []), world.rank(), 0)?;
                let error = world.runtime().completion(receiving).await.error;
                assert_eq!(error.map(|it| it.class()), Some(Class::Revoked));
                Ok(())
            };
            let steps = run_with_deaths((model.clone(), ranks, 0), (deaths, 2), revoke) / FLIGHT_NS;
            assert!(
                (1..=u64::from(ranks.ilog2())).contains(&steps),
                "{ranks} ranks hear in {steps} steps"
            );
        }
    }
}
