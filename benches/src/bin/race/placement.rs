//! Sorts batches by how far apart the two cores were while they ran.
//!
//! The host of a virtual machine moves its CPUs about, which changes a cache line's trip several
//! times over, and every figure with it. The trips differ from one processor to the next, so the
//! placements are found as the clusters of the trips that the race itself has seen.

use crate::statistics::median;

/// A probe shows a placement when neither trip is more than this many times the other.
const TOLERANCE: f64 = 1.25;
/// A cluster with a smaller share of all probes is taken for noise.
const SMALLEST_SHARE: f64 = 0.02;

/// One timed batch of a row.
#[derive(Clone, Copy)]
pub struct Batch {
    pub cost: f64,
    /// A cache line's trip before and after the batch, or 0 where the probe gave none.
    pub trips_ns: [f64; 2],
}

impl Batch {
    pub fn unprobed(cost: f64) -> Self {
        Self { cost, trips_ns: [0.0; 2] }
    }
}

/// One distance between the two cores.
#[derive(Clone, Copy)]
pub struct Placement {
    pub trip_ns: f64,
}

impl Placement {
    /// The placements that the probes of `batches` show, nearest first. No trip shows two of them.
    pub fn find_all(batches: &[Batch]) -> Vec<Self> {
        let mut trips: Vec<f64> =
            batches.iter().flat_map(|it| it.trips_ns).filter(|&it| it > 0.0).collect();
        trips.sort_by(f64::total_cmp);
        let (fewest, width) = (trips.len() as f64 * SMALLEST_SHARE, TOLERANCE * TOLERANCE);
        let mut placements = Vec::new();
        loop {
            let windows = (0..trips.len())
                .map(|at| &trips[at..trips.partition_point(|&it| it <= trips[at] * width)]);
            let densest = windows.max_by_key(|it| it.len()).filter(|it| it.len() as f64 >= fewest);
            let Some(trip_ns) = densest.and_then(median) else { break };
            trips.retain(|&it| factor_between(it, trip_ns) > width);
            placements.push(Self { trip_ns });
        }
        placements.retain(|placement| batches.iter().any(|batch| placement.has(batch)));
        placements.sort_by(|a, b| a.trip_ns.total_cmp(&b.trip_ns));
        placements
    }

    /// Whether both probes of `batch` show this placement.
    pub fn has(self, batch: &Batch) -> bool {
        batch.trips_ns.iter().all(|&trip_ns| factor_between(trip_ns, self.trip_ns) <= TOLERANCE)
    }
}

fn factor_between(a: f64, b: f64) -> f64 {
    (a / b).max(b / a)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each trip, that many batches whose probes scatter by 10% around it.
    fn batches(clusters: &[(f64, usize)]) -> Vec<Batch> {
        let batch = |trip_ns: f64, index: usize| Batch {
            cost: 1.0,
            trips_ns: [trip_ns, trip_ns * [0.9, 0.95, 1.05, 1.1][index % 4]],
        };
        clusters.iter().flat_map(|&(ns, count)| (0..count).map(move |it| batch(ns, it))).collect()
    }

    fn trips_found(clusters: &[(f64, usize)]) -> Vec<f64> {
        Placement::find_all(&batches(clusters)).iter().map(|it| it.trip_ns).collect()
    }

    #[test]
    fn placements_are_the_clusters_of_the_trips_on_any_processor() {
        assert_eq!(trips_found(&[(310.0, 400), (35.0, 40), (85.0, 200)]), [35.0, 85.0, 310.0]);
        assert_eq!(trips_found(&[(64.0, 400), (238.0, 20)]), [64.0, 238.0]);
        assert_eq!(trips_found(&[(155.0, 400)]), [155.0]);
    }

    #[test]
    fn stray_and_disturbed_probes_make_no_placement() {
        assert_eq!(trips_found(&[(85.0, 400), (120.0, 12), (900.0, 2), (0.0, 900)]), [85.0]);
        assert!(trips_found(&[(0.0, 10)]).is_empty());
    }

    #[test]
    fn batch_counts_only_for_the_placement_that_both_probes_show() {
        let placements = Placement::find_all(&batches(&[(85.0, 100), (310.0, 100)]));
        let counts_for = |trips_ns| {
            Vec::from_iter(placements.iter().map(|it| it.has(&Batch { cost: 1.0, trips_ns })))
        };
        assert_eq!(counts_for([80.0, 95.0]), [true, false]);
        assert_eq!(counts_for([330.0, 300.0]), [false, true]);
        for dropped in [[85.0, 310.0], [310.0, 85.0], [85.0, 0.0], [160.0, 160.0]] {
            assert_eq!(counts_for(dropped), [false, false], "{dropped:?}");
        }
    }
}
