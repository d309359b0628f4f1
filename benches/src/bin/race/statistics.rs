//! Medians, means and confidence intervals.

use serde::Serialize;

/// The middle value or, of two, the higher.
pub fn median(values: &[f64]) -> Option<f64> {
    let middle = || *values.to_vec().select_nth_unstable_by(values.len() / 2, f64::total_cmp).1;
    (!values.is_empty()).then(middle)
}

pub fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logarithms = values.iter().map(|it| it.ln());
    (!values.is_empty()).then(|| (logarithms.sum::<f64>() / values.len() as f64).exp())
}

/// A ratio of two costs, estimated from its value in each round.
#[derive(Serialize)]
pub struct Estimate {
    pub ratio: f64,
    /// The 95% confidence interval. Fewer than six rounds give none.
    pub interval: Option<[f64; 2]>,
    pub rounds: usize,
}

impl Estimate {
    /// The Hodges–Lehmann estimate and Wilcoxon's interval, of the logarithms. Unlike a mean and
    /// its error, they hardly move when a round is disturbed.
    pub fn of(ratios: &[f64]) -> Option<Self> {
        let means_from = |at: usize| ratios[at..].iter().map(move |it| (it * ratios[at]).sqrt());
        let mut means: Vec<f64> = (0..ratios.len()).flat_map(means_from).collect();
        means.sort_by(f64::total_cmp);
        let n = ratios.len() as f64;
        let deviation = (n * (n + 1.0) * (2.0 * n + 1.0) / 24.0).sqrt();
        let rank = (n * (n + 1.0) / 4.0 - 1.96 * deviation) as usize;
        let interval = (rank > 0).then(|| [means[rank - 1], means[means.len() - rank]]);
        Some(Self { ratio: median(&means)?, interval, rounds: ratios.len() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interval_needs_six_rounds_and_then_spans_them_all() {
        let ratios = [1.0, 0.5, 2.0, 1.0, 0.25, 4.0];
        assert_eq!(Estimate::of(&ratios[..5]).unwrap().interval, None);
        let estimate = Estimate::of(&ratios).unwrap();
        assert_eq!((estimate.ratio, estimate.interval), (1.0, Some([0.25, 4.0])));
    }

    #[test]
    fn disturbed_round_does_not_hide_a_small_difference() {
        let mut ratios = [1.02, 1.03, 1.04].repeat(5);
        ratios.push(0.3);
        let [low, high] = Estimate::of(&ratios).unwrap().interval.unwrap();
        assert!(1.01 < low && low < 1.03 && 1.03 < high && high < 1.05, "{low} to {high}");
    }
}
