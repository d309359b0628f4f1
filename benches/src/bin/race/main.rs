//! Races weft against other MPI libraries on one host.
//!
//! `race.c` holds the rows, [`contender`] the libraries and their settings, and [`method`] the
//! rules that make the figures comparable.

mod contender;
mod host;
mod job;
mod machine;
mod method;
mod report;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::{fs, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use contender::{Contender, Peer, Row};
use host::Host;
use machine::Machine;
use report::Report;

/// Builds one C benchmark against weft and its peers, runs them in turn and prints a Markdown table.
#[derive(Parser)]
#[command(name = "race")]
struct Options {
    /// The weft installation to race. Without one, the peers race alone
    #[arg(long, value_name = "PREFIX")]
    weft: Option<PathBuf>,

    /// The rows to run [default: all that every library can run]
    #[arg(long, value_name = "ROW,...", value_delimiter = ',')]
    rows: Vec<String>,

    /// The peers to run [default: all]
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
    let scratch = tempfile::tempdir()?;
    let peers_dir = options.peers_dir.map_or_else(contender::default_peers_dir, Ok)?;
    let weft = options.weft.iter().map(|prefix| Contender::weft(prefix, scratch.path()));
    let peers = Peer::chosen(&options.peers).map(|peer| peer.build(&peers_dir, scratch.path()));
    let contenders = weft.chain(peers).collect::<Result<Vec<_>>>()?;
    let rows = choose_rows(&options.rows, &contenders)?;

    let machine = Machine::claim_two_cores()?;
    let seconds = f64::from(options.time) / 1e3;
    let mut host = Host::new(&machine, &contenders, &rows, seconds);
    let results = method::race(&mut host, options.rounds.get(), rows.len(), contenders.len())?;
    host.end_jobs()?;

    let report = Report::new(&machine, &contenders, &rows, &results);
    write!(io::stdout(), "{report}")?;
    if let Some(path) = options.json {
        fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The rows in `wanted`, or else all that every contender has, in the order of `race.c`.
fn choose_rows(wanted: &[String], contenders: &[Contender]) -> Result<Vec<Row>> {
    let mut rows = contenders[0].rows.clone();
    rows.retain(|row| contenders.iter().all(|contender| contender.has_row(&row.name)));
    let names: Vec<&str> = rows.iter().map(|row| row.name.as_str()).collect();
    for name in wanted {
        ensure!(
            names.contains(&name.as_str()),
            "{name:?} is not a row that all these libraries can run: use {}",
            names.join(", ")
        );
    }
    rows.retain(|row| wanted.is_empty() || wanted.contains(&row.name));
    Ok(rows)
}
