//! Random programs on a hostile network: correct ones end with the right results, survivors of a death
//! end, and wrong ones are reported.

mod runner;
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

use self::runner::{Mistake, RankRunner, RunState};
use self::script::{Action, Collective, Kind, Script};
use crate::rig::Cluster;

struct Run {
    /// `None` for a rank that has died, or waits for ever.
    outcomes: Vec<Option<Result<()>>>,
    /// Whether a deadlock could have been proved at any time, as the monitor proves one.
    was_proved: bool,
}

fn run(script: &Script, seed: u64, check: bool, mistake: Option<(usize, u32, Mistake)>) -> Run {
    let (ranks, settings) = (script.ranks(), Settings { check, ..Settings::default() });
    let job = sim::Job::new(Cluster::random(ranks as usize, seed).model, ranks, seed, &settings);
    let run =
        RunState { script, seed, mistake, busy: Cell::new(ranks), memory: RefCell::default() };
    let (running, mut was_proved) = (Cell::new(ranks), false);
    let program = async |process: Process| {
        let job = Job::simulated(&process, ranks, &settings, false)?;
        job.runtime().attach_buffer(Capacity::Automatic)?;
        let program_of_rank = async {
            let outcome = RankRunner::new(&run, &process, job.world.clone()).perform().await;
            running.update(|it| it - 1);
            outcome
        };
        monitored(&job, &process, script, program_of_rank).await
    };
    let outcomes = job.run_until_still(program, || {
        let add = |sum: (u64, u64), it: Option<Traffic>| {
            it.map(|it| (sum.0 + it.sent, sum.1 + it.accepted))
        };
        let mut traffic = job.workers().iter().map(|it| it.with(|engine| engine.traffic_at_rest()));
        let all_wait = run.busy.get() == 0 && running.get() > 0;
        was_proved |=
            all_wait && traffic.try_fold((0, 0), add).is_some_and(|(sent, taken)| sent == taken);
    });
    // End the tasks that still wait, since they would keep their rank from being freed.
    for worker in job.workers() {
        worker.with(|engine| engine.isolate(&error!(Other, "the job has ended")));
        worker.run_tasks();
    }
    Run { outcomes, was_proved }
}

/// Runs `program_of_rank`, and reports the script's death to the rank as its monitor would.
async fn monitored<T>(
    job: &Job,
    process: &Process,
    script: &Script,
    program_of_rank: impl Future<Output = T>,
) -> T {
    let dies =
        |it: &script::Step| if let Action::Die(rank) = it.action { Some(rank) } else { None };
    let (mut victim, mut program_of_rank, mut outcome) =
        (script.steps.iter().find_map(dies), pin!(program_of_rank), None);
    poll_fn(|context| {
        if let Some(rank) = victim.take_if(|_| process.worker.with(|it| it.misses_a_peer())) {
            job.runtime().lose(&weft_monitor::Loss::Death {
                peer: rank,
                cause: format!("rank {rank} has died"),
            });
            process.worker.run_tasks();
        }
        if outcome.is_none()
            && let Poll::Ready(ended) = program_of_rank.as_mut().poll(context)
        {
            outcome = Some(ended);
        }
        outcome.take_if(|_| victim.is_none()).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

#[test]
fn correct_programs_end_with_the_right_results_and_are_never_reported() {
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

/// Picks a step and a rank, and a mistake that makes a difference there. `None` if the step allows
/// none.
fn mistake_in(script: &Script, random: &mut Rng) -> Option<(usize, u32, Mistake)> {
    let step = random.usize(..script.steps.len());
    let members = &script.comms[script.steps[step].comm];
    let (rank, mistakes) = match script.steps[step].action {
        Action::Messages(ref messages, _) if messages[0].words > 0 => {
            (messages[0].from as usize, vec![Mistake::SendOmitted, Mistake::SendType])
        }
        Action::Collective(Collective { kind, words, .. }) if members.len() > 1 => {
            let mistakes = [
                (Mistake::Kind, true),
                (Mistake::Root, [Kind::Bcast, Kind::Gather, Kind::Reduce].contains(&kind)),
                (Mistake::Op, [Kind::Reduce, Kind::Allreduce, Kind::Scan].contains(&kind)),
                (Mistake::Type, kind != Kind::Barrier && words > 0),
                (Mistake::Count, kind != Kind::Barrier),
            ];
            (
                random.usize(..members.len()),
                mistakes.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
            )
        }
        _ => return None,
    };
    Some((step, members[rank], mistakes[random.usize(..mistakes.len())]))
}

#[test]
fn every_wrong_program_is_reported() {
    for seed in seeds(2000) {
        let mut random = Rng::with_seed(seed);
        let (script, mistake) = loop {
            let script = Script::correct(&mut random);
            if let Some(mistake) = mistake_in(&script, &mut random) {
                break (script, mistake);
            }
        };
        let Run { outcomes, was_proved } = run(&script, seed, true, Some(mistake));
        let is_found = |class, words| {
            let mut errors = outcomes.iter().flatten().filter_map(|it| it.as_ref().err());
            errors.any(|error| error.class() == class && error.to_string().contains(words))
        };
        let is_reported = match mistake.2 {
            Mistake::SendOmitted => was_proved,
            Mistake::SendType => is_found(Class::Type, "sent as MPI_FLOAT"),
            Mistake::Kind => is_found(Class::NotSame, "calls differ"),
            Mistake::Root => is_found(Class::NotSame, "roots differ"),
            Mistake::Op => is_found(Class::NotSame, "MPI_MIN"),
            Mistake::Type | Mistake::Count => is_found(Class::NotSame, "signatures differ"),
        };
        assert!(is_reported, "seed {seed}: {mistake:?}: {outcomes:?}");
    }
}
