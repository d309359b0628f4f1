//! Cases that a seed draws, so that nobody can tune for them. `benches/drawn/` runs them by name.

use std::fmt;

use fastrand::Rng;
use serde::Serialize;

use crate::row::Row;
use crate::statistics::geometric_mean;

const MOST_BYTES: u64 = 32 << 20;
/// All ranks together move no more in one step of a case, which keeps a race of 200 cases short.
const MOST_BYTES_IN_FLIGHT: u64 = 64 << 20;
/// Some peers take a system call or a packet for each piece of a datatype in a window or a file.
const MOST_BYTES_IN_PIECES: u64 = 1 << 20;

const DATATYPES: [&str; 4] = ["column", "face", "particles", "mesh"];
const COMPUTERS: [&str; 3] = ["even", "odd", "all"];

const BLOCKING_MESSAGES: &str = "send ssend bsend probe iprobe mprobe sendrecv anysource";
const NONBLOCKING_MESSAGES: &str = "isend issend irsend halo testall waitany persistent";
const BLOCKING_COLLECTIVES: &str = "bcast gather scatter allgather alltoall alltoallv neighbor \
                                    reduce allreduce reduce_scatter scan";
const NONBLOCKING_COLLECTIVES: &str = "ibcast ialltoall iallreduce";
const FILES: &str = "read write read_all write_all";

/// The families of operations, as a summary names them.
const FAMILIES: [&str; 4] = ["point-to-point", "collective", "window", "file"];

/// The first `count` cases of `seed`, in the order of their jobs' sizes.
pub fn rows(seed: u64, count: usize) -> Vec<Row> {
    let mut random = Rng::with_seed(seed);
    let mut rows = Vec::from_iter((0..count).filter_map(|_| row_named(&draw(&mut random))));
    rows.sort_by_key(|row| row.shape.ranks);
    rows
}

/// The row of a case. The benchmark itself judges the rest of the name.
pub fn row_named(name: &str) -> Option<Row> {
    let ranks = name.strip_prefix("drawn-")?.split('-').nth(4)?.parse().ok()?;
    Some(Row { is_probed: ranks == 2, ..Row::program(name.into(), ranks) })
}

fn one_of<'a>(random: &mut Rng, lists: &[&'a str]) -> &'a str {
    let words = Vec::from_iter(lists.iter().flat_map(|it| it.split_whitespace()));
    words[random.usize(..words.len())]
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

/// A number from 1 to `most`, whose logarithm is uniform.
fn up_to(random: &mut Rng, most: u64) -> u64 {
    (most as f64).powf(random.f64()).round() as u64
}

fn window_operation(random: &mut Rng) -> String {
    let access = one_of(random, &["put put get get add add count"]);
    let epoch = one_of(random, &["fence fence pscw lock flush flush local request"]);
    let epoch = if access == "count" { "flush" } else { epoch };
    format!("{access}_{epoch}_{}", one_of(random, &["created allocated"]))
}

fn draw(random: &mut Rng) -> String {
    let operation: String = match random.u32(..10) {
        0..4 => one_of(random, &[BLOCKING_MESSAGES, NONBLOCKING_MESSAGES]).into(),
        4..7 => one_of(random, &[BLOCKING_COLLECTIVES, NONBLOCKING_COLLECTIVES]).into(),
        7..9 => window_operation(random),
        _ => one_of(random, &[FILES]).into(),
    };
    let family = family_of(&operation);
    let is_count = operation.starts_with("count_");
    let is_sum = is_count || ["reduce", "scan", "add_"].iter().any(|it| operation.contains(it));
    let overlaps = has(NONBLOCKING_MESSAGES, &operation)
        || has(NONBLOCKING_COLLECTIVES, &operation)
        || family == "window" && !is_count;

    let ranks = if random.u32(..10) < 7 { 2 } else { 2 * random.u64(2..=8) };
    let datatype = match random.u32(..10) {
        _ if is_sum => "doubles",
        0..6 => "bytes",
        _ => one_of(random, &DATATYPES),
    };
    let has_blocks = family == "collective" && !operation.ends_with("cast") && !is_sum
        || operation == "reduce_scatter";
    let room = MOST_BYTES_IN_FLIGHT / ranks / if has_blocks { ranks } else { 1 };
    let most_bytes = match (has(&DATATYPES.join(" "), datatype), family) {
        (true, "window" | "file") => MOST_BYTES_IN_PIECES,
        (true, _) => MOST_BYTES / 4,
        (false, _) => MOST_BYTES,
    };
    let bytes = if is_count { 8 } else { up_to(random, most_bytes.min(room)) };
    let is_single = family == "file" || has(BLOCKING_COLLECTIVES, &operation) || random.bool();
    let in_flight = if is_single { 1 } else { up_to(random, (room / bytes).min(64)) };
    let computer = if overlaps && random.bool() { one_of(random, &COMPUTERS) } else { "none" };
    format!("drawn-{operation}-{bytes}-{datatype}-{in_flight}-{ranks}-{computer}")
}

fn family_of(operation: &str) -> &'static str {
    let is_in = |lists: &[&str]| lists.iter().any(|it| has(it, operation));
    let lists = [
        is_in(&[BLOCKING_MESSAGES, NONBLOCKING_MESSAGES]),
        is_in(&[BLOCKING_COLLECTIVES, NONBLOCKING_COLLECTIVES]),
        operation.ends_with("_created") || operation.ends_with("_allocated"),
    ];
    FAMILIES[lists.iter().position(|&it| it).unwrap_or(lists.len())]
}

/// weft's ratios to the best peer, over some cases.
#[derive(Serialize)]
pub struct Summary {
    cases: &'static str,
    count: usize,
    geometric_mean: f64,
    /// How many cases are more than 10% behind, and how many by half or more.
    behind: usize,
    far_behind: usize,
    worst: f64,
    worst_case: String,
}

impl Summary {
    pub const HEAD: &str = "| Cases | Count | Geometric mean | Over 1.1 | 1.5 or over | Worst |\n\
                            | --- | --- | --- | --- | --- | --- |";

    /// A summary of each family, and then of all. `ratios` has each case's name and ratio.
    pub fn of_families(ratios: &[(&str, f64)]) -> Vec<Self> {
        let of = |cases: &'static str| {
            let is_in = |name: &str| name.split('-').nth(1).map(family_of) == Some(cases);
            let own = Vec::from_iter(ratios.iter().filter(|it| cases == "all" || is_in(it.0)));
            let &&(worst_case, worst) = own.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
            Some(Self {
                cases,
                count: own.len(),
                geometric_mean: geometric_mean(&Vec::from_iter(own.iter().map(|it| it.1)))?,
                behind: own.iter().filter(|it| it.1 > 1.1).count(),
                far_behind: own.iter().filter(|it| it.1 >= 1.5).count(),
                worst,
                worst_case: worst_case.into(),
            })
        };
        FAMILIES.into_iter().chain(["all"]).filter_map(of).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, count, geometric_mean, behind, far_behind, worst, worst_case } = self;
        write!(f, "| {cases} | {count} | {geometric_mean:.2} | {behind} | {far_behind} ")?;
        write!(f, "| {worst:.2}, `{worst_case}` |")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_gives_the_same_cases_of_every_family_and_another_seed_others() {
        let names = |seed| Vec::from_iter(rows(seed, 200).into_iter().map(|row| row.name));
        assert_eq!((names(1).len(), names(1)), (200, names(1)));
        assert!(names(1).iter().filter(|it| names(2).contains(it)).count() < 20);
        let cases = names(1);
        let ratios = Vec::from_iter(cases.iter().map(|it| (it.as_str(), 1.0)));
        assert_eq!(Summary::of_families(&ratios).len(), FAMILIES.len() + 1);
    }

    #[test]
    fn summary_counts_the_cases_that_are_behind() {
        let ratios = [
            ("drawn-send-1-bytes-1-2-none", 0.125),
            ("drawn-halo-1-bytes-1-2-none", 2.0),
            ("drawn-read-1-bytes-1-2-none", 1.2),
        ];
        let lines = Vec::from_iter(Summary::of_families(&ratios).iter().map(Summary::to_string));
        assert_eq!(
            lines[0],
            "| point-to-point | 2 | 0.50 | 1 | 1 | 2.00, `drawn-halo-1-bytes-1-2-none` |"
        );
        assert!(lines[2].starts_with("| all | 3 | 0.67 | 2 | 1 |"), "{lines:?}");
    }
}
