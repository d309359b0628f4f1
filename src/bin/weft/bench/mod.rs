//! `weft bench`: sweeps over message sizes, through the Rust API.

mod measure;
mod sizes;
mod table;

use std::num::NonZero;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use clap::ValueEnum;
use weft::Comm;

use self::measure::{Pair, Pattern};
use self::sizes::Sizes;
use self::table::Table;
use crate::Failure;

/// Measure latency, bandwidth or message rate between two ranks
///
/// Started alone, it runs two ranks on this host. In a job, it measures between the first rank and
/// the last.
#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    benchmark: Benchmark,

    /// Message sizes, such as 0,100,4K..1M; a range doubles [default: 1..4M, or 1..8K for rate]
    #[arg(long, allow_hyphen_values = true)]
    sizes: Option<Sizes>,

    /// For how many milliseconds each size is timed
    #[arg(long, value_name = "MS", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    time: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The time of one message: half a ping-pong
    Latency,
    /// Bytes a second, in a one-way stream
    Bandwidth,
    /// Messages a second, in a one-way stream
    Rate,
}

impl Benchmark {
    fn pattern(self) -> Pattern {
        match self {
            Self::Latency => Pattern::PingPong,
            Self::Bandwidth | Self::Rate => Pattern::Stream,
        }
    }

    fn default_sizes(self) -> Sizes {
        match self {
            Self::Latency | Self::Bandwidth => Sizes::doubling(1, 4 << 20),
            Self::Rate => Sizes::doubling(1, 8 << 10),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    if !weft_launch::started_by_a_manager() {
        let job = weft_launch::Job::new(env::current_exe()?).args(env::args_os().skip(1));
        return Ok(job.ranks(const { NonZero::new(2).unwrap() }).run());
    }
    let world = weft::init()?;
    let last = world.size() - 1;
    if last == 0 {
        return Err("`weft bench` needs two ranks, and this job has one: use -n 2".into());
    }
    let sizes = args.sizes.unwrap_or_else(|| args.benchmark.default_sizes());
    if world.rank() == 0 {
        lead(&world, args.benchmark, sizes, Duration::from_millis(args.time))?;
    } else if world.rank() == last {
        follow(&world, args.benchmark, sizes)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn lead(world: &Comm, benchmark: Benchmark, sizes: Sizes, time: Duration) -> Result<(), Failure> {
    let peer = world.size() - 1;
    let peer_host = String::from_utf8(world.recv(peer)?)?;
    let ends = [(0, weft::host_name()), (peer, peer_host)];
    let mut table = Table::begin(io::stdout(), benchmark, &ends)?;
    for bytes in sizes {
        table.add(&Pair::new(world, peer, benchmark.pattern(), bytes).lead(time)?)?;
    }
    Ok(())
}

fn follow(world: &Comm, benchmark: Benchmark, sizes: Sizes) -> weft::Result<()> {
    world.send(0, weft::host_name().as_bytes())?;
    sizes.into_iter().try_for_each(|bytes| Pair::new(world, 0, benchmark.pattern(), bytes).follow())
}
