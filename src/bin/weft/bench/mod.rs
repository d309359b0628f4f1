//! `weft bench`: sweeps over message sizes, through the Rust API.

mod collective;
mod measure;
mod sizes;
mod table;

use std::num::NonZero;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use clap::ValueEnum;
use weft::Comm;

use self::collective::{Operation, Trial};
use self::measure::{Pair, Pattern};
use self::sizes::Sizes;
use self::table::Table;
use crate::Failure;

/// Measure latency, bandwidth or message rate between two ranks, or the time of a collective
///
/// Started alone, it runs two ranks on this host. In a job, it measures between the first rank and
/// the last, or a collective over all.
#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    benchmark: Benchmark,

    /// Message sizes, such as 0,100,4K..1M; a range doubles [default: 1..4M; 1..8K for rate; 4..1M
    /// for the block of a collective]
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
    /// The time of one barrier
    Barrier,
    /// The time of one broadcast
    Bcast,
    /// The time of one gather
    Gather,
    /// The time of one scatter
    Scatter,
    /// The time of one gather to all
    Allgather,
    /// The time of one exchange of all with all
    Alltoall,
    /// The time of one sum of floats to a root
    Reduce,
    /// The time of one sum of floats to all
    Allreduce,
    /// The time of one sum of floats that is scattered
    #[value(alias = "reduce_scatter")]
    ReduceScatter,
    /// The time of one prefix sum of floats
    Scan,
}

/// What a benchmark times.
enum Subject {
    Pair(Pattern),
    All(Operation),
}

impl Benchmark {
    fn subject(self) -> Subject {
        Subject::All(match self {
            Self::Latency => return Subject::Pair(Pattern::PingPong),
            Self::Bandwidth | Self::Rate => return Subject::Pair(Pattern::Stream),
            Self::Barrier => Operation::Barrier,
            Self::Bcast => Operation::Bcast,
            Self::Gather => Operation::Gather,
            Self::Scatter => Operation::Scatter,
            Self::Allgather => Operation::Allgather,
            Self::Alltoall => Operation::Alltoall,
            Self::Reduce => Operation::Reduce,
            Self::Allreduce => Operation::Allreduce,
            Self::ReduceScatter => Operation::ReduceScatter,
            Self::Scan => Operation::Scan,
        })
    }

    fn default_sizes(self) -> Sizes {
        match self {
            Self::Latency | Self::Bandwidth => Sizes::doubling(1, 4 << 20),
            Self::Rate => Sizes::doubling(1, 8 << 10),
            _ => Sizes::doubling(4, 1 << 20),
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
    let (benchmark, time) = (args.benchmark, Duration::from_millis(args.time));
    match benchmark.subject() {
        Subject::All(operation) => sweep(&world, benchmark, operation, sizes, time)?,
        Subject::Pair(pattern) if world.rank() == 0 => {
            lead(&world, benchmark, pattern, sizes, time)?
        }
        Subject::Pair(pattern) if world.rank() == last => follow(&world, pattern, sizes)?,
        Subject::Pair(_) => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn lead(
    world: &Comm,
    benchmark: Benchmark,
    pattern: Pattern,
    sizes: Sizes,
    time: Duration,
) -> Result<(), Failure> {
    let (peer, host) = (world.size() - 1, weft::host_name());
    let scope =
        format!("from rank 0 on {host} to rank {peer} on {}", world.recv_value::<String>(peer)?);
    let mut table = Table::begin(io::stdout(), benchmark, &scope)?;
    for bytes in sizes {
        table.add(&Pair::new(world, peer, pattern, bytes).lead(time)?)?;
    }
    Ok(())
}

fn follow(world: &Comm, pattern: Pattern, sizes: Sizes) -> weft::Result<()> {
    world.send_value(0, &weft::host_name())?;
    sizes.into_iter().try_for_each(|bytes| Pair::new(world, 0, pattern, bytes).follow())
}

fn sweep(
    world: &Comm,
    benchmark: Benchmark,
    operation: Operation,
    sizes: Sizes,
    time: Duration,
) -> Result<(), Failure> {
    let leads_a_host = world.split_by(weft::Level::Host)?.is_some_and(|host| host.rank() == 0);
    let hosts = world.all_reduce(usize::from(leads_a_host), weft::Sum)?;
    let scope =
        format!("over {} ranks on {hosts} host{}", world.size(), if hosts == 1 { "" } else { "s" });
    let begin = || Table::begin(io::stdout(), benchmark, &scope);
    let mut table = (world.rank() == 0).then(begin).transpose()?;
    // A barrier has no size.
    for bytes in
        sizes.into_iter().take(if operation == Operation::Barrier { 1 } else { usize::MAX })
    {
        let measurement = Trial::new(world, operation, bytes)?.measure(time)?;
        table.iter_mut().try_for_each(|table| table.add(&measurement))?;
    }
    Ok(())
}
