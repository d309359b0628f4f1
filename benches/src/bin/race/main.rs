//! Races weft against other MPI libraries on one host.
//!
//! `race.c` holds the rows, [`contender`] the libraries and their settings, and [`method`] the
//! rules that make the figures comparable.

mod contender;
mod course;
mod host;
mod job;
mod machine;
mod method;
mod native;
mod plot;
mod programs;
mod report;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{env, fs, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use contender::{Contender, Peer, Row, WEFT};
use course::{Course, Network};
use host::Host;
use machine::Machine;
use native::Reference;
use programs::Programs;
use report::Report;

/// Builds one C benchmark against weft and its peers, runs them in turn and prints a Markdown table.
#[derive(Parser)]
#[command(name = "race")]
struct Options {
    /// The weft installation to race. Without one, the peers race alone
    #[arg(long, value_name = "PREFIX")]
    weft: Option<PathBuf>,

    /// The courses to run [default: all but `programs`, or with --rows or --peers, `host`]
    #[arg(long, value_name = "COURSE,...", value_delimiter = ',')]
    courses: Vec<Course>,

    /// The rows to run [default: those of the course, but those of 128 ranks and threads-stream-8B]
    #[arg(long, value_name = "ROW,...", value_delimiter = ',')]
    rows: Vec<String>,

    /// The peers to run on `host` [default: all]
    #[arg(long, value_name = "PEER,...", value_delimiter = ',')]
    peers: Vec<Peer>,

    /// How many rounds each figure is the median of
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,

    /// For how many milliseconds a row is timed in each round, after half as long a warm-up
    #[arg(long, value_name = "MS", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    time: u32,

    /// Also write the results, with every round's figure, to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also draw the ratios of the first course, in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    /// Where `scripts/peers` installed the peers [default: ~/.cache/weft/peers]
    #[arg(long, value_name = "DIR")]
    peers_dir: Option<PathBuf>,
}

fn main() -> ExitCode {
    match race(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("race: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn race(options: Options) -> Result<()> {
    let courses = match &options.courses[..] {
        [] if options.rows.is_empty() && options.peers.is_empty() => {
            Course::value_variants().iter().copied().filter(|&it| it != Course::Programs).collect()
        }
        [] => vec![Course::Host],
        courses => courses.to_vec(),
    };
    let peers_dir = options.peers_dir.clone().map_or_else(contender::default_peers_dir, Ok)?;
    let (machine, mut reports) = (Machine::claim_two_cores()?, Vec::new());
    for course in courses {
        let scratch = tempfile::tempdir()?;
        let (contenders, reference) = line_up(course, &options, &peers_dir, scratch.path())?;
        ensure!(
            contenders.iter().any(|it| it.name != WEFT),
            "none of those peers can run this course"
        );
        let rows = choose_rows(course, &options.rows, &contenders)?;

        let (seconds, reference) = (f64::from(options.time) / 1e3, reference.as_ref());
        let runners = contenders.len() + usize::from(reference.is_some());
        let results = if course == Course::Programs {
            let mut programs = Programs {
                machine: &machine,
                contenders: &contenders,
                rows: &rows,
                peers_dir: &peers_dir,
            };
            method::race(&mut programs, options.rounds.get(), rows.len(), runners)?
        } else {
            let mut host = Host::new(&machine, &contenders, reference, &rows, seconds);
            let results = method::race(&mut host, options.rounds.get(), rows.len(), runners)?;
            host.end_jobs().map(|()| results)?
        };

        let report = Report::new(course, &machine, &contenders, reference, &rows, &results);
        writeln!(io::stdout(), "{report}")?;
        if let Some(path) = options.plot.as_ref().filter(|_| reports.is_empty()) {
            plot::draw(&report.ratios(), path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        reports.push(serde_json::to_value(report)?);
    }
    if let Some(path) = options.json {
        fs::write(&path, serde_json::to_string_pretty(&reports)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Builds the benchmark for each library of a course.
fn line_up(
    course: Course,
    options: &Options,
    peers_dir: &Path,
    scratch: &Path,
) -> Result<(Vec<Contender>, Option<Reference>)> {
    let mut weft = options.weft.as_ref().map(|it| Contender::weft(it, scratch)).transpose()?;
    let Some(Network { peer, native, variables, for_weft, for_peer }) = course.network() else {
        let peers = Peer::chosen(&options.peers)
            .filter(|it| course != Course::Programs || it.has_mpichs_abi());
        let peers = peers.map(|peer| peer.build(peers_dir, scratch));
        return Ok((weft.map(Ok).into_iter().chain(peers).collect::<Result<_>>()?, None));
    };
    let with =
        |own: course::Variables| variables.iter().chain(own).map(|&(name, it)| (name, it.into()));
    let mut peer = peer.build(peers_dir, scratch)?;
    peer.variables.extend(with(for_peer));
    if let Some(weft) = &mut weft {
        // The peer's folder has an MPI library too.
        let libraries = env::join_paths([&weft.prefix, &peer.prefix].map(|it| it.join("lib")))?;
        weft.variables.extend(with(for_weft).chain([("LD_LIBRARY_PATH", libraries)]));
    }
    let reference = Reference { native, prefix: peer.prefix.clone(), variables };
    Ok((weft.into_iter().chain([peer]).collect(), Some(reference)))
}

/// The rows in `wanted`, or else all that every contender has, in the order of `race.c`.
fn choose_rows(course: Course, wanted: &[String], contenders: &[Contender]) -> Result<Vec<Row>> {
    let mut rows = contenders[0].rows.clone();
    rows.retain(|row| contenders.iter().all(|contender| contender.has_row(&row.name)));
    rows.retain(|row| course.has_row(&row.name));
    if course == Course::Programs {
        rows = programs::rows();
    }
    let names: Vec<&str> = rows.iter().map(|row| row.name.as_str()).collect();
    for name in wanted {
        ensure!(
            names.contains(&name.as_str()),
            "{name:?} is not a row that all these libraries can run: use {}",
            names.join(", ")
        );
    }
    rows.retain(|row| {
        (wanted.is_empty() && !row.is_slow() && course.is_for(&row.name))
            || wanted.contains(&row.name)
    });
    Ok(rows)
}
