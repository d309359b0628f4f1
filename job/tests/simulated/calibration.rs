//! The simulator's times beside the measured and published ones in `docs/simulator.md`.

use weft_comm::sim::{Distance, Hardware};
use weft_comm::{Comm, Result};

use crate::hardware::exchange;
use crate::rig::Cluster;
use crate::timing::Timed;

const PAGE: &str = include_str!("../../../docs/simulator.md");
/// The algorithms that the rows were measured with.
const ALGORITHMS: [(&str, &str); 3] =
    [("bcast", "binomial"), ("allreduce", "recursive_doubling"), ("alltoall", "direct")];
/// Enough for the tuner to have tried each protocol.
const ROUNDS: usize = 20;

/// The rows of the table under `heading`: a name, bytes, and times in microseconds.
fn rows(heading: &str) -> Vec<(&'static str, usize, Vec<f64>)> {
    let section = PAGE.split_once(heading).expect("the page has the heading").1;
    let lines = section.lines().skip_while(|it| !it.starts_with('|'));
    let row = |line: &'static str| {
        let cells = Vec::from_iter(line.trim_matches('|').split('|').map(str::trim));
        let times = cells[2..].iter().map(|it| it.parse().expect("a time"));
        (cells[0], cells[1].parse().expect("a size"), times.collect())
    };
    lines.take_while(|it| it.starts_with('|')).skip(2).map(row).collect()
}

/// The median time of `program`, in microseconds.
fn simulate(
    cluster: &Cluster,
    working_set_bytes: usize,
    program: impl AsyncFn(&Comm) -> Result<()>,
) -> f64 {
    let mut times = cluster.time_rounds(ROUNDS, working_set_bytes, async |it, _| program(it).await);
    times.sort_unstable();
    times[ROUNDS / 2] as f64 / 1000.0
}

fn on_two_cores(apart: Distance, name: &str, bytes: usize) -> f64 {
    let mut cluster = Cluster::on(Hardware::two_cores(apart), 1, 2);
    cluster.settings.algorithm =
        Some(ALGORITHMS.map(|(operation, name)| (operation.into(), name.into())).into());
    let (buffers, count, collective) = match name {
        "send" => (1, 1, None),
        "stream" => (8, 8, None),
        "bcast" => (1, 0, Some(Timed::Bcast)),
        "allreduce" => (2, 0, Some(Timed::Allreduce)),
        _ => (4, 0, Some(Timed::Alltoall)),
    };
    simulate(&cluster, buffers * bytes, async |world| match (collective, world.rank()) {
        (Some(collective), _) => collective.run(world, bytes).await,
        (None, 0) => exchange(world, &[1], &[], count, bytes).await,
        (None, _) => exchange(world, &[], &[0], count, bytes).await,
    })
}

/// Each of `rows` has pairs of times: a real one, and what `simulated` gives for that column. The page
/// states their error in the row that begins with `summary`.
fn check(heading: &str, summary: &str, simulated: impl Fn(&str, usize, usize) -> f64) {
    let (mut table, mut errors, mut is_stale) = (String::new(), Vec::new(), false);
    for (name, bytes, times) in rows(heading) {
        table += &format!("| {name} | {bytes} |");
        for (column, &[real, stated]) in times.as_chunks().0.iter().enumerate() {
            let time = simulated(name, bytes, column);
            let decimals = (2.0 - time.log10().floor()).clamp(0.0, 2.0) as usize;
            table += &format!(" {real} | {time:.decimals$} |");
            is_stale |= (time / stated).ln().abs() > 0.1;
            errors.push((time / real).ln());
        }
        table += "\n";
    }
    assert!(!errors.is_empty());
    errors.sort_by(f64::total_cmp);
    let mean = errors.iter().map(|it| it.abs()).sum::<f64>() / errors.len() as f64;
    let [mean, least, most] = [mean, errors[0], errors[errors.len() - 1]].map(f64::exp);
    println!("{table}off by a factor of {mean:.2} on average; ratios from {least:.2} to {most:.2}");
    assert!(!is_stale, "docs/simulator.md should have those rows under {heading}");
    let stated = PAGE.split_once(summary).and_then(|it| it.1.split_once("a factor of "));
    let stated: f64 = stated.and_then(|it| it.1.split(' ').next()?.parse().ok()).expect("an error");
    assert!((mean / stated).ln().abs() < 0.1, "docs/simulator.md should state that error");
}

#[test]
fn two_cores_take_about_the_measured_times() {
    check("### On one host", "| weft on one host", |name, bytes, column| {
        on_two_cores([Distance::Cache, Distance::Numa][column], name, bytes)
    });
}

/// As `osu_bibw`: 64 messages each way at once.
#[test]
fn two_hosts_take_about_the_published_times() {
    let cluster = Cluster::on(Hardware { nic_rate: 12.3, ..Hardware::epyc_128(1) }, 2, 1);
    check("### Between hosts", "| Another MPI between two hosts", |_, bytes, _| {
        let times = cluster.time_rounds(2, 2 * bytes, async |world, _| {
            let other = [1 - world.rank()];
            exchange(world, &other, &other, 64, bytes).await
        });
        times[1] as f64 / 1000.0 / 64.0
    });
}
