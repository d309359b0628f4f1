//! The rules of the race.
//!
//! The libraries run each row in turn, round after round. The host of a virtual machine moves its
//! CPUs about, which changes a cache line's trip several times over, and every figure with it. So
//! the trip is timed before and after each run, and a run counts only if both are near the usual
//! value: the median of all trips in the race. Should that value shift, the earlier runs are
//! repeated too, so that all figures come from the machine in one state.

use anyhow::Result;

/// A trip is near the usual one when neither is more than this many times the other.
pub const TOLERANCE: f64 = 1.25;

/// After this many runs of one turn the nearest is kept, and the report marks it.
const MOST_RUNS: usize = 8;
const MOST_PAUSES: usize = 30;

/// One library's go at one row in one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub round: usize,
    pub row: usize,
    pub contender: usize,
}

/// Where a race takes place.
pub trait Track {
    /// Times a cache line's trip between the two cores.
    fn trip_ns(&mut self) -> f64;
    /// Lets a moment pass.
    fn pause(&mut self);
    /// Does whatever must come before the run, so that the trips are timed close around it.
    fn prepare(&mut self, turn: Turn) -> Result<()>;
    /// Runs the row and gives its cost.
    fn run(&mut self, turn: Turn) -> Result<f64>;
}

#[derive(Clone, Copy)]
struct Run {
    cost: f64,
    trips_ns: [f64; 2],
}

impl Run {
    fn drift(&self, usual_ns: f64) -> f64 {
        drift(self.trips_ns[0], usual_ns).max(drift(self.trips_ns[1], usual_ns))
    }
}

fn drift(trip_ns: f64, usual_ns: f64) -> f64 {
    (trip_ns / usual_ns).max(usual_ns / trip_ns)
}

/// One library's costs on one row.
pub struct Rounds {
    pub costs: Vec<f64>,
    /// Whether the trip was near the usual one around all of them.
    pub steady: bool,
}

/// Every run of a race.
pub struct Results {
    turns: Vec<(Turn, Vec<Run>)>,
    trips_ns: Vec<f64>,
}

/// Runs the race to its end.
pub fn race(
    track: &mut impl Track,
    rounds: usize,
    rows: usize,
    contenders: usize,
) -> Result<Results> {
    let mut results = Results { turns: Vec::new(), trips_ns: Vec::new() };
    for round in 0..rounds {
        for row in 0..rows {
            let turns = (0..contenders).map(|contender| Turn { round, row, contender });
            results.turns.extend(turns.map(|turn| (turn, Vec::new())));
        }
    }
    for _ in 0..10 {
        results.time_trip(track);
        track.pause();
    }
    while let left @ 1.. = (0..results.turns.len()).filter(|&it| results.needs_run(it)).count() {
        eprintln!("race: {left} runs to do, at a usual trip of {:.0} ns", results.usual_trip_ns());
        for index in 0..results.turns.len() {
            while results.needs_run(index) {
                results.run(track, index)?;
            }
        }
    }
    Ok(results)
}

impl Results {
    pub fn usual_trip_ns(&self) -> f64 {
        median(&self.trips_ns)
    }

    /// How many runs were set aside because of their trips.
    pub fn repeats(&self) -> usize {
        self.turns.iter().map(|(_, runs)| runs.len() - 1).sum()
    }

    pub fn rounds(&self, row: usize, contender: usize) -> Rounds {
        let usual_ns = self.usual_trip_ns();
        let nearest = |runs: &[Run]| {
            let nearest =
                runs.iter().min_by(|a, b| a.drift(usual_ns).total_cmp(&b.drift(usual_ns)));
            *nearest.expect("every turn was run")
        };
        let turns =
            self.turns.iter().filter(|(turn, _)| (turn.row, turn.contender) == (row, contender));
        let kept: Vec<Run> = turns.map(|(_, runs)| nearest(runs)).collect();
        Rounds {
            costs: kept.iter().map(|run| run.cost).collect(),
            steady: kept.iter().all(|run| run.drift(usual_ns) <= TOLERANCE),
        }
    }

    fn needs_run(&self, index: usize) -> bool {
        let (runs, usual_ns) = (&self.turns[index].1, self.usual_trip_ns());
        runs.len() < MOST_RUNS && runs.iter().all(|run| run.drift(usual_ns) > TOLERANCE)
    }

    fn run(&mut self, track: &mut impl Track, index: usize) -> Result<()> {
        let turn = self.turns[index].0;
        track.prepare(turn)?;
        let mut before = self.time_trip(track);
        for _ in 0..MOST_PAUSES {
            if drift(before, self.usual_trip_ns()) <= TOLERANCE {
                break;
            }
            track.pause();
            before = self.time_trip(track);
        }
        let cost = track.run(turn)?;
        let after = self.time_trip(track);
        self.turns[index].1.push(Run { cost, trips_ns: [before, after] });
        Ok(())
    }

    fn time_trip(&mut self, track: &mut impl Track) -> f64 {
        let trip_ns = track.trip_ns();
        self.trips_ns.push(trip_ns);
        trip_ns
    }
}

/// The middle value or, of two, the higher: never a blend of two states of the machine.
pub fn median(values: &[f64]) -> f64 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine whose trip depends on how many runs it has seen. A run costs the trip at its end.
    struct Scripted {
        trip_after_runs: fn(usize) -> f64,
        turns: Vec<Turn>,
    }

    impl Track for Scripted {
        fn trip_ns(&mut self) -> f64 {
            (self.trip_after_runs)(self.turns.len())
        }

        fn pause(&mut self) {}

        fn prepare(&mut self, _: Turn) -> Result<()> {
            Ok(())
        }

        fn run(&mut self, turn: Turn) -> Result<f64> {
            self.turns.push(turn);
            Ok(self.trip_ns())
        }
    }

    /// Two rounds of two libraries on one row: the results, and who ran in which round.
    fn race_on(trip_after_runs: fn(usize) -> f64) -> (Results, Vec<(usize, usize)>) {
        let mut track = Scripted { trip_after_runs, turns: Vec::new() };
        let results = race(&mut track, 2, 1, 2).unwrap();
        (results, track.turns.iter().map(|turn| (turn.round, turn.contender)).collect())
    }

    #[test]
    fn libraries_take_turns_and_small_drift_repeats_nothing() {
        let (results, order) = race_on(|runs| 100.0 + runs as f64);
        assert_eq!(order, [(0, 0), (0, 1), (1, 0), (1, 1)]);
        assert_eq!(results.rounds(0, 1).costs, [102.0, 104.0]);
        assert_eq!(results.repeats(), 0);
    }

    #[test]
    fn lucky_run_does_not_count() {
        let (results, _) = race_on(|runs| if runs == 2 { 30.0 } else { 100.0 });
        for contender in 0..2 {
            let Rounds { costs, steady } = results.rounds(0, contender);
            assert!(steady && costs[0] == costs[1], "{costs:?}");
        }
    }

    #[test]
    fn earlier_runs_are_repeated_when_the_machine_changes_for_good() {
        let (results, order) = race_on(|runs| if runs < 3 { 100.0 } else { 300.0 });
        assert_eq!(order, [(0, 0), (0, 1), (1, 0), (1, 0), (1, 1), (0, 0), (0, 1)]);
        assert_eq!(results.usual_trip_ns(), 300.0);
        assert_eq!(results.rounds(0, 0).costs, [300.0, 300.0]);
        assert_eq!(results.repeats(), 3);
    }

    #[test]
    fn machine_that_never_settles_ends_the_race_with_marked_figures() {
        let (results, order) = race_on(|runs| if runs % 2 == 0 { 100.0 } else { 300.0 });
        assert_eq!(order.len(), 4 * MOST_RUNS);
        assert!(!results.rounds(0, 0).steady);
    }
}
