//! Random programs on a hostile network: correct ones end with the right results, survivors of a death
//! end, and wrong ones are reported.

mod actor;
mod script;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use fastrand::Rng;
use weft_comm::sim::{self, Process, seeds};
use weft_comm::{Capacity, Class, Result, error};
use weft_core::Traffic;
use weft_job::Job;
use weft_settings::Settings;

use self::actor::{Actor, Slip, Stage};
use self::script::{Collective, Deed, Kind, Script};
use crate::rig::Cluster;

struct Run {
    /// `None` for a rank that has died, or waits for ever.
    outcomes: Vec<Option<Result<()>>>,
    /// Whether a deadlock could have been proved at any time, as the watch proves one.
    was_proved: bool,
}

fn run(script: &Script, seed: u64, check: bool, slip: Option<(usize, u32, Slip)>) -> Run {
    let (ranks, settings) = (script.ranks(), Settings { check, ..Settings::default() });
    let job = sim::Job::new(Cluster::random(ranks as usize, seed).model, ranks, seed, &settings);
    let stage = Stage { script, seed, slip, busy: Cell::new(ranks), memory: RefCell::default() };
    let (running, mut was_proved) = (Cell::new(ranks), false);
    let program = async |process: Process| {
        let job = Job::simulated(&process, ranks, &settings, false)?;
        job.runtime().attach_buffer(Capacity::Automatic)?;
        let acting = async {
            let outcome = Actor::new(&stage, &process, job.world.clone()).perform().await;
            running.update(|it| it - 1);
            outcome
        };
        watched(&job, &process, script, acting).await
    };
    let outcomes = job.run_until_still(program, || {
        let add = |sum: (u64, u64), it: Option<Traffic>| {
            it.map(|it| (sum.0 + it.sent, sum.1 + it.accepted))
        };
        let mut traffic = job.workers().iter().map(|it| it.with(|engine| engine.traffic_at_rest()));
        let all_wait = stage.busy.get() == 0 && running.get() > 0;
        was_proved |=
            all_wait && traffic.try_fold((0, 0), add).is_some_and(|(sent, taken)| sent == taken);
    });
    // What still waits holds its rank, which would never be freed.
    for worker in job.workers() {
        worker.with(|engine| engine.isolate(&error!(Other, "the job has ended")));
        worker.run_tasks();
    }
    Run { outcomes, was_proved }
}

/// Runs `acting`, and tells the rank of the script's death as its sentinel would.
async fn watched<T>(
    job: &Job,
    process: &Process,
    script: &Script,
    acting: impl Future<Output = T>,
) -> T {
    let dies = |it: &script::Step| if let Deed::Die(rank) = it.deed { Some(rank) } else { None };
    let (mut victim, mut acting, mut outcome) =
        (script.steps.iter().find_map(dies), pin!(acting), None);
    poll_fn(|context| {
        if let Some(rank) = victim.take_if(|_| process.worker.with(|it| it.misses_a_peer())) {
            job.runtime().lose(rank, &error!(ProcAborted, "rank {rank} has died"));
            process.worker.run_tasks();
        }
        if outcome.is_none()
            && let Poll::Ready(ended) = acting.as_mut().poll(context)
        {
            outcome = Some(ended);
        }
        outcome.take_if(|_| victim.is_none()).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

#[test]
fn correct_programs_end_with_the_right_results_and_are_never_accused() {
    for seed in seeds(2000) {
        let script = Script::correct(&mut Rng::with_seed(seed));
        let Run { outcomes, was_proved } = run(&script, seed, seed % 3 == 0, None);
        assert!(
            outcomes.iter().all(|it| *it == Some(Ok(()))) && !was_proved,
            "seed {seed}: {outcomes:?}"
        );
    }
}

#[test]
fn survivors_of_a_death_all_end_and_fail_only_where_the_victim_had_a_part() {
    for seed in seeds(1000) {
        let script = Script::with_a_death(&mut Rng::with_seed(seed));
        let Run { outcomes, .. } = run(&script, seed, seed % 3 == 0, None);
        let ended = outcomes.iter().filter(|it| **it == Some(Ok(()))).count();
        assert_eq!(ended, outcomes.len() - 1, "seed {seed}: {outcomes:?}");
    }
}

/// A slip that makes a difference in some step of `script`.
fn slip_in(script: &Script, random: &mut Rng) -> Option<(usize, u32, Slip)> {
    let step = random.usize(..script.steps.len());
    let members = &script.comms[script.steps[step].comm];
    let (rank, slips) = match script.steps[step].deed {
        Deed::Messages(ref messages, _) if messages[0].words > 0 => {
            (messages[0].from as usize, vec![Slip::SendOmitted, Slip::SendType])
        }
        Deed::Collective(Collective { kind, words, .. }) if members.len() > 1 => {
            let slips = [
                (Slip::Kind, true),
                (Slip::Root, [Kind::Bcast, Kind::Gather, Kind::Reduce].contains(&kind)),
                (Slip::Op, [Kind::Reduce, Kind::Allreduce, Kind::Scan].contains(&kind)),
                (Slip::Type, kind != Kind::Barrier && words > 0),
                (Slip::Count, kind != Kind::Barrier),
            ];
            (
                random.usize(..members.len()),
                slips.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
            )
        }
        _ => return None,
    };
    Some((step, members[rank], slips[random.usize(..slips.len())]))
}

#[test]
fn every_wrong_program_is_reported() {
    for seed in seeds(2000) {
        let mut random = Rng::with_seed(seed);
        let (script, slip) = loop {
            let script = Script::correct(&mut random);
            if let Some(slip) = slip_in(&script, &mut random) {
                break (script, slip);
            }
        };
        let Run { outcomes, was_proved } = run(&script, seed, true, Some(slip));
        let is_found = |class, words| {
            let mut errors = outcomes.iter().flatten().filter_map(|it| it.as_ref().err());
            errors.any(|error| error.class() == class && error.to_string().contains(words))
        };
        let is_reported = match slip.2 {
            Slip::SendOmitted => was_proved,
            Slip::SendType => is_found(Class::Type, "sent as MPI_FLOAT"),
            Slip::Kind => is_found(Class::NotSame, "calls differ"),
            Slip::Root => is_found(Class::NotSame, "roots differ"),
            Slip::Op => is_found(Class::NotSame, "MPI_MIN"),
            Slip::Type | Slip::Count => is_found(Class::NotSame, "signatures differ"),
        };
        assert!(is_reported, "seed {seed}: {slip:?}: {outcomes:?}");
    }
}
