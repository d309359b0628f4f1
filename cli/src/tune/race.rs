//! Decides whether an algorithm is clearly faster than the default, on a machine that may be noisy.

use weft::Result;

/// In each heat every algorithm is timed once, so a slow spell of the machine hits them all.
const HEATS: usize = 5;
/// The heats' winner may only have been lucky, so it meets the default again in fresh rounds.
const FINAL_ROUNDS: usize = 9;
/// The winner may take this share of the default's time, in all but one of the final rounds.
const CLEARLY_FASTER: f64 = 0.9;

/// The outcome of a race. Times are medians, in seconds for one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub default_time: f64,
    /// The algorithm that was clearly faster, and its time.
    pub winner: Option<(usize, f64)>,
}

/// The most timings that a race of this many `algorithms` takes.
pub fn most_timings(algorithms: usize) -> usize {
    HEATS * algorithms + 2 * FINAL_ROUNDS
}

/// Races `algorithms`, among which is the `default`. `time` gives the seconds of one call.
pub fn run(
    algorithms: &[usize],
    default: usize,
    mut time: impl FnMut(usize) -> Result<f64>,
) -> Result<Outcome> {
    let mut heats = Vec::from_iter(algorithms.iter().map(|&it| (it, Vec::new())));
    for _ in 0..HEATS {
        for (algorithm, times) in &mut heats {
            times.push(time(*algorithm)?);
        }
        heats.rotate_left(1);
    }
    let medians = Vec::from_iter(heats.into_iter().map(|(it, times)| (it, median(times))));
    let default_time = medians.iter().find(|it| it.0 == default).expect("the default races").1;
    let kept = Outcome { default_time, winner: None };
    let fastest = medians.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
    let Some((challenger, _)) = fastest.filter(|it| it.1 < CLEARLY_FASTER * default_time) else {
        return Ok(kept);
    };

    let (mut times, mut losses) = ([Vec::new(), Vec::new()], 0);
    for round in 0..FINAL_ROUNDS {
        // Each goes first in turn, since the second finds the caches as the first has left them.
        for side in [round % 2, 1 - round % 2] {
            times[side].push(time([default, challenger][side])?);
        }
        losses += usize::from(times[1][round] >= CLEARLY_FASTER * times[0][round]);
        if losses > 1 {
            return Ok(kept);
        }
    }
    let [default_time, time] = times.map(median);
    Ok(Outcome { default_time, winner: Some((challenger, time)) })
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each algorithm wins 1,000 races, if each timing is up to `noise` too long.
    fn wins(true_times: [f64; 4], noise: f64) -> [usize; 4] {
        let (mut random, mut wins) = (fastrand::Rng::with_seed(1), [0; 4]);
        for _ in 0..1000 {
            let time = |it: usize| Ok(true_times[it] * (1.0 + noise * random.f64()));
            wins[run(&[0, 1, 2, 3], 2, time).unwrap().winner.map_or(2, |it| it.0)] += 1;
        }
        wins
    }

    #[test]
    fn the_default_is_kept_unless_another_is_clearly_faster() {
        assert_eq!(wins([0.95, 1.2, 1.0, 0.92], 0.0), [0, 0, 1000, 0]);
        assert!(wins([1.0; 4], 1.0)[2] >= 995);
        assert_eq!(wins([0.8, 1.2, 1.0, 0.6], 0.2), [0, 0, 0, 1000]);
    }
}
