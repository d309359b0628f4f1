//! The profile: a table of where the ranks' time went.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Formatter};
use std::time::{Duration, Instant, SystemTime};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use weft_core::Counters;

use weft_comm::Runtime;

/// What one rank has done in one function.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub bytes: u64,
    pub time: Duration,
}

/// What one rank has done in the whole run.
#[derive(Serialize, Deserialize)]
pub struct Summary<'a> {
    host: String,
    began: SystemTime,
    time: Duration,
    #[serde(borrow)]
    totals: BTreeMap<&'a str, Totals>,
    counters: Counters,
    transports: BTreeSet<String>,
}

#[derive(Default)]
pub struct Profile {
    /// The host of each rank, and when the rank began.
    origins: Vec<(String, SystemTime)>,
    first_began: Option<SystemTime>,
    functions: BTreeMap<String, Row>,
    inside: Row,
    outside: Row,
    longest: Duration,
    counters: Counters,
    transports: BTreeSet<String>,
}

/// The totals of several ranks.
#[derive(Default)]
struct Row {
    sum: Totals,
    ranks: usize,
    least: Option<Duration>,
    /// The longest time of any rank, and that rank.
    most: (Duration, usize),
}

impl Totals {
    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.bytes += other.bytes;
        self.time += other.time;
    }
}

impl<'a> Summary<'a> {
    pub fn new(
        runtime: &Runtime,
        began: (Instant, SystemTime),
        totals: BTreeMap<&'a str, Totals>,
    ) -> Self {
        let (counters, transports) = runtime.worker().with(|engine| {
            (engine.counters(), engine.endpoints().map(|(_, it)| it.carrier).collect())
        });
        Self {
            host: weft_topology::host_name(),
            began: began.1,
            time: began.0.elapsed(),
            totals,
            counters,
            transports,
        }
    }
}

impl Profile {
    /// Adds one rank's summary. The ranks must be added in order.
    pub fn add(&mut self, rank: usize, summary: Summary<'_>) {
        let mut inside = Totals::default();
        for (name, totals) in summary.totals {
            self.functions.entry(name.into()).or_default().add(rank, totals);
            inside.add(totals);
        }
        self.inside.add(rank, inside);
        let time = summary.time.saturating_sub(inside.time);
        self.outside.add(rank, Totals { time, ..Totals::default() });
        self.longest = self.longest.max(summary.time);
        self.counters = self.counters + summary.counters;
        self.transports.extend(summary.transports);
        self.first_began = self.first_began.into_iter().chain([summary.began]).min();
        self.origins.push((summary.host, summary.began));
    }

    /// The host of `rank`, and how long after the first rank it began.
    pub fn origin_of(&self, rank: usize) -> (&str, Duration) {
        let (host, began) = &self.origins[rank];
        let delay = self.first_began.and_then(|first| began.duration_since(first).ok());
        (host, delay.unwrap_or_default())
    }

    fn mean_of(&self, row: &Row) -> f64 {
        row.sum.time.as_secs_f64() / self.origins.len() as f64
    }

    fn write_row(
        &self,
        f: &mut Formatter<'_>,
        (name, width): (&str, usize),
        row: &Row,
    ) -> fmt::Result {
        let unless_zero =
            |number: u64, words: String| if number == 0 { String::new() } else { words };
        let calls = unless_zero(row.sum.calls, row.sum.calls.to_string());
        let bytes = unless_zero(row.sum.bytes, ByteSize(row.sum.bytes).to_string());
        // A rank that never made the call spent no time in it.
        let least =
            row.least.filter(|_| row.ranks == self.origins.len()).unwrap_or_default().as_secs_f64();
        let (mean, most, rank) = (self.mean_of(row), row.most.0.as_secs_f64(), row.most.1);
        write!(
            f,
            "\n  {name:width$} {calls:>11} {bytes:>10} {mean:>10.6} {least:>10.6} {most:>10.6} {rank:>7}"
        )
    }
}

impl Row {
    fn add(&mut self, rank: usize, totals: Totals) {
        self.sum.add(totals);
        self.ranks += 1;
        self.least = Some(self.least.map_or(totals.time, |it| it.min(totals.time)));
        self.most = self.most.max((totals.time, rank));
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ranks = self.origins.len();
        let plural = if ranks == 1 { "" } else { "s" };
        write!(f, "profile of {ranks} rank{plural}, over {:.3} s", self.longest.as_secs_f64())?;
        let mut rows =
            Vec::from_iter(self.functions.iter().map(|(name, row)| (name.as_str(), row)));
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.sum.time));
        rows.extend([("all of MPI", &self.inside), ("outside MPI", &self.outside)]);
        let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        write!(
            f,
            "\n  {:width$}       calls      bytes     mean s    least s     most s on rank",
            "function"
        )?;
        rows.iter().try_for_each(|(name, row)| self.write_row(f, (name, width), row))?;

        let (most, rank) = self.outside.most;
        let imbalance = most.as_secs_f64() / self.mean_of(&self.outside).max(f64::MIN_POSITIVE);
        write!(f, "\n  imbalance: rank {rank} was outside MPI for {imbalance:.2} times the mean")?;
        let Counters { eager, get, split, fragments, device_to_device, staged, .. } = self.counters;
        write!(
            f,
            "\n  protocols: {eager} messages eager, {get} by get, {split} by get and put, {fragments} in fragments"
        )?;
        if device_to_device + staged > 0 {
            write!(f, ", {device_to_device} from GPU to GPU, {staged} through pinned blocks")?;
        }
        let transports = Vec::from_iter(self.transports.iter().map(String::as_str)).join(", ");
        write!(f, "\n  transports: {}", if transports.is_empty() { "none" } else { &transports })
    }
}
