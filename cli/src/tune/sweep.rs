//! Races each operation's algorithms at rising sizes, within the limits on time and memory.
//!
//! Every decision is made from times that the ranks have reduced, so all ranks decide alike.

use std::time::Instant;

use weft::{Comm, Max, Result};
use weft_comm::error;
use weft_comm::select::tuning::{Bounds, TunedRule, size_text};
use weft_comm::select::{AlgorithmSettings, Choice, Operation};

use super::Args;
use super::race::{self, Outcome};
use super::workload::{Call, Workload};

/// Each size is this many times the one before. A rule reaches halfway to its neighbours, a factor of 2.
const STEP: usize = 4;
/// A rank has two buffers of a size. The rest is left for the algorithms' scratch memory.
const MEMORY_PER_BYTE: usize = 8;
/// Longer timings would be no more exact.
const LONGEST_TIMING_SECONDS: f64 = 0.02;
/// An algorithm that is this many times slower than the fastest does not race.
const HOPELESS: f64 = 4.0;

/// What the races have found.
#[derive(Default)]
pub struct Findings {
    races: Vec<Finding>,
    /// How many pairs of an operation and a size there was no time for.
    pub unmeasured: usize,
}

/// The race of one operation at one size.
#[derive(Clone, Copy)]
struct Finding {
    operation: usize,
    is_smallest: bool,
    default: Choice,
    outcome: Outcome,
}

struct Sweep<'a> {
    world: &'a Comm,
    algorithms: &'a AlgorithmSettings,
    /// For each operation and algorithm, the seconds of a call at the last size at which it ran.
    last_times: Vec<Vec<Option<f64>>>,
}

/// All ranks call it. `say` shows a line of progress.
pub fn measure(
    world: &Comm,
    algorithms: &AlgorithmSettings,
    args: &Args,
    say: impl Fn(&str),
) -> Result<Findings> {
    let last_times = Operation::ALL.iter().map(|it| vec![None; it.algorithms.len()]).collect();
    let mut sweep = Sweep { world, algorithms, last_times };
    let cases = cases(world.size(), args.memory / MEMORY_PER_BYTE);
    let (began, mut findings) = (Instant::now(), Findings::default());
    let (mut last_costs, total) = (vec![0.0; Operation::ALL.len()], cases.len());
    for (done, &(operation, call, count)) in cases.iter().enumerate() {
        let left =
            args.time.as_secs_f64() - world.all_reduce(began.elapsed().as_secs_f64(), Max)?;
        if STEP as f64 * last_costs[operation] >= left {
            findings.unmeasured += 1;
            continue;
        }
        let mut workload = Workload::new(world, call, count)?;
        let share = left / (total - done) as f64;
        let (finding, least_cost) = sweep.race(operation, &mut workload, share)?;
        let finding = Finding { is_smallest: last_costs[operation] == 0.0, ..finding };
        last_costs[operation] = least_cost;
        say(&format!("[{:>3}/{total}] {}", done + 1, finding.describe()));
        findings.races.push(finding);
    }
    Ok(findings)
}

/// Each operation with each length of a block. The small sizes are first, in case the time runs out.
fn cases(ranks: usize, most_bytes: usize) -> Vec<(usize, Call, usize)> {
    let mut cases = Vec::new();
    for (operation, Operation { name, .. }) in Operation::ALL.iter().enumerate() {
        let Some(call) = Call::of(name) else { continue };
        let [sent, received] = call.blocks(ranks);
        let bytes = |count: usize| count * sent.max(received) * size_of::<f64>();
        let next = |&count: &usize| (bytes(count) > 0).then_some(count * STEP);
        let counts = std::iter::successors(Some(2), next).take_while(|&it| bytes(it) <= most_bytes);
        cases.extend(counts.map(|count| (bytes(count), (operation, call, count))));
    }
    cases.sort_by_key(|(bytes, _)| *bytes);
    cases.into_iter().map(|(_, case)| case).collect()
}

impl Sweep<'_> {
    /// Takes about `share` seconds, if the calls are short enough. Also returns the seconds that the race
    /// would take with timings of one call.
    fn race(
        &mut self,
        operation: usize,
        workload: &mut Workload,
        share: f64,
    ) -> Result<(Finding, f64)> {
        let default = self.check((operation, None), workload)?;
        let before = self.last_times[operation].clone();
        let best_before = before.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        let mut entrants = Vec::new();
        for (algorithm, before) in before.into_iter().enumerate() {
            // A slow loser is not even tried, until the others have become as slow as it was.
            let is_too_slow = |time| time > HOPELESS * best_before && STEP as f64 * time > share;
            if algorithm != default.algorithm && before.is_some_and(is_too_slow) {
                continue;
            }
            // The first call also connects the ranks, so it says little about the time.
            let trial = (operation, Some(algorithm));
            if self.check(trial, workload)?.algorithm == algorithm {
                let time = self.time(trial, workload, 1)?.0.min(self.time(trial, workload, 1)?.0);
                self.last_times[operation][algorithm] = Some(time);
                entrants.push((algorithm, time));
            }
        }
        let best = entrants.iter().map(|it| it.1).fold(f64::INFINITY, f64::min);
        let timing = share / race::most_timings(entrants.len()) as f64;
        let timing = timing.min(LONGEST_TIMING_SECONDS);
        entrants
            .retain(|&(it, time)| it == default.algorithm || time <= timing.max(HOPELESS * best));
        let slowest = entrants.iter().map(|it| it.1).fold(0.0, f64::max);

        // All make as many calls, since calls overlap and a longer run would hide more of their latency.
        let calls = ((timing / slowest) as usize).max(1);
        let entrants = Vec::from_iter(entrants.into_iter().map(|it| it.0));
        let time = |it| Ok(self.time((operation, Some(it)), workload, calls)?.0);
        let outcome = race::run(&entrants, default.algorithm, time)?;
        let least_cost = slowest * race::most_timings(entrants.len()) as f64;
        Ok((Finding { operation, is_smallest: false, default, outcome }, least_cost))
    }

    /// Makes one call, and fails on all ranks if any has a wrong result.
    fn check(&self, trial: (usize, Option<usize>), workload: &mut Workload) -> Result<Choice> {
        workload.clear();
        let (_, choice) = self.time(trial, workload, 1)?;
        if self.world.all_reduce(u8::from(!workload.is_right()), Max)? > 0 {
            let Operation { name, algorithms, .. } = Operation::ALL[trial.0];
            return Err(error!(
                Intern,
                "{name} by {} gave a wrong result at {} bytes, so no table is written: run `weft \
                 check-network`, and report this if that passes",
                algorithms[choice.algorithm],
                choice.bytes
            ));
        }
        Ok(choice)
    }

    /// The mean seconds of a call on the slowest rank, and what the calls chose.
    fn time(
        &self,
        trial: (usize, Option<usize>),
        workload: &mut Workload,
        calls: usize,
    ) -> Result<(f64, Choice)> {
        self.world.barrier()?;
        let began = Instant::now();
        let (outcome, choice) = self.algorithms.try_out(trial, || workload.repeat(calls));
        let seconds = outcome.map(|()| began.elapsed().as_secs_f64().max(1e-9))?;
        let choice = choice.expect("a call on two ranks or more chooses its algorithm");
        Ok((self.world.all_reduce(seconds, Max)? / calls as f64, choice))
    }
}

impl Finding {
    fn describe(&self) -> String {
        let Self { default: Choice { algorithm, bytes }, outcome, .. } = *self;
        let Operation { name, algorithms, .. } = Operation::ALL[self.operation];
        let default = format!("{} at {:.2} us", algorithms[algorithm], outcome.default_time * 1e6);
        let verdict = match outcome.winner {
            None => format!("keeps {default}"),
            Some((it, time)) => {
                format!("{} at {:.2} us beats {default}", algorithms[it], time * 1e6)
            }
        };
        format!("{name:<15} {:>8}  {verdict}", size_text(bytes))
    }
}

impl Findings {
    /// The rules, each with the races that it rests on. A winner at neighbouring sizes gets one rule.
    pub fn rules(&self) -> Vec<(TunedRule, Vec<String>)> {
        let mut races = self.races.clone();
        races.sort_by_key(|race| race.operation);
        let mut rules: Vec<(TunedRule, Vec<String>)> = Vec::new();
        for race @ Finding { operation, is_smallest, default, outcome } in races {
            let Some((algorithm, _)) = outcome.winner else { continue };
            let bytes = match default.bytes {
                0 => Bounds::ANY,
                bytes => Bounds(if is_smallest { 0 } else { bytes / 2 }, 2 * bytes),
            };
            match rules.last_mut() {
                Some((last, evidence))
                    if (last.operation, last.algorithm, last.bytes.1)
                        == (operation, algorithm, bytes.0) =>
                {
                    last.bytes.1 = bytes.1;
                    evidence.push(race.describe());
                }
                _ => rules.push((TunedRule { operation, bytes, algorithm }, vec![race.describe()])),
            }
        }
        rules
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reaches_halfway_to_the_sizes_that_its_algorithm_did_not_win() {
        let winners = [Some(1), Some(1), None, Some(1), Some(2)];
        let race = |(step, winner): (u32, Option<usize>)| Finding {
            operation: 1,
            is_smallest: step == 0,
            default: Choice { algorithm: 0, bytes: 16 * STEP.pow(step) },
            outcome: Outcome { default_time: 2.0, winner: winner.map(|it| (it, 1.0)) },
        };
        let findings = Findings { races: (0..).zip(winners).map(race).collect(), unmeasured: 0 };
        let rules = findings.rules().into_iter().map(|(rule, _)| (rule.bytes, rule.algorithm));
        assert!(rules.eq([(Bounds(0, 128), 1), (Bounds(512, 2048), 1), (Bounds(2048, 8192), 2)]));
    }

    #[test]
    fn no_buffer_is_above_the_limit_however_many_ranks_there_are() {
        for ranks in [2, 1000, 131_072, 10_000_000] {
            let longest =
                |(_, call, count): (_, Call, usize)| call.blocks(ranks).map(|it| it * count);
            let elements = cases(ranks, 16 << 20).into_iter().flat_map(longest).max();
            assert_eq!(elements, Some((16 << 20) / size_of::<f64>()));
        }
    }
}
