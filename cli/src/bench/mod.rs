//! `weft bench`: measures the network, raw and through MPI.

mod benchmark;
pub mod channel;
mod collective;
mod device;
pub mod links;
pub mod measure;
mod pair;
pub mod raw;
mod register;
mod report;
pub mod sizes;
mod sweep;
mod window;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, time::Duration};

use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use weft_job::Member;
use weft_settings::TransportChoice;

use self::benchmark::{Benchmark, Subject};
use self::report::{Format, Report};
use self::sizes::Sizes;
use crate::CommandError;

/// Measure the network between two ranks, every link of a job, or a collective
///
/// Started alone, it runs two ranks on this host. In a job, it measures between the first rank and
/// the last; `links` and the collectives use them all.
#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    benchmark: Benchmark,

    /// Message sizes, such as 0,100,4K..1M; a range doubles [default: by the benchmark, at most 4M]
    #[arg(long, allow_hyphen_values = true)]
    sizes: Option<Sizes>,

    /// For how many milliseconds each size is timed
    #[arg(long, value_name = "MS", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    time: u64,

    /// Check every byte that arrives. The figures then include the checking
    #[arg(long)]
    check: bool,

    /// Also measure the transport with no MPI above it
    #[arg(long)]
    raw: bool,

    /// Put the buffers on a GPU. --raw then measures the driver's own copies, on the GPU and to pinned memory
    #[arg(long)]
    gpu: bool,

    /// Measure these side by side [default: what WEFT_TRANSPORT says]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', alias = "transport")]
    transports: Vec<Transport>,

    /// How to print the results
    #[arg(long, default_value = "table")]
    format: Format,

    /// Also draw them in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    /// Show the progress bar under a launcher too, which hides the terminal from the ranks
    #[arg(long, overrides_with = "progress")]
    progress: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Transport {
    Shm,
    Ucx,
    Ofi,
}

pub fn run(args: Args) -> Result<ExitCode, CommandError> {
    args.refuse_what_does_not_apply()?;
    if !weft_pmi::started_by_a_manager() {
        let mut bench = weft_launcher::Program::new(env::current_exe()?, env::args_os().skip(1));
        bench.args.extend(io::stderr().is_terminal().then(|| "--progress".into()));
        bench.ranks = NonZero::new(2);
        let hosts = Some("localhost".parse()?);
        return Ok(weft_launcher::JobSpec { hosts, ..weft_launcher::JobSpec::of(bench) }.run());
    }
    let mut member = Member::join("bench")?;
    if member.manager.size() == 1 {
        return Err("`weft bench` needs two ranks, and this job has one: use -n 2".into());
    }
    let is_first = member.manager.rank() == 0;
    // A bad path shows now, and not after the measuring.
    let create = |path: &PathBuf| {
        File::create(path).map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    };
    let plot = args.plot.as_ref().filter(|_| is_first).map(create).transpose()?;

    let progress = progress_bar(is_first && (args.progress || io::stderr().is_terminal()));
    let measured = match args.benchmark.subject() {
        Subject::Links => links::measure(&mut member, &args, &progress).map(boxed),
        subject => sweep::measure(&mut member, subject, &args, &progress).map(boxed),
    };
    progress.finish_and_clear();
    let report = measured.map_err(|error| error.at(member.manager.rank(), "bench"))?;
    member.manager.finalize()?;

    if is_first {
        report.write(args.format, &mut io::stdout().lock())?;
    }
    plot.map_or(Ok(()), |mut file| {
        Ok::<_, CommandError>(file.write_all(report.svg()?.as_bytes())?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn boxed(report: impl Report + 'static) -> Box<dyn Report> {
    Box::new(report)
}

/// The progress bar. It is drawn only when it moves, which is between measurements.
fn progress_bar(is_shown: bool) -> ProgressBar {
    let terminal = || ProgressDrawTarget::term_like(Box::new(console::Term::buffered_stderr()));
    let target = if is_shown { terminal() } else { ProgressDrawTarget::hidden() };
    let style = ProgressStyle::with_template("[{bar:30}] {pos}/{len} {msg}");
    let style = style.expect("the template is sound").progress_chars("=> ");
    ProgressBar::with_draw_target(None, target).with_style(style)
}

impl Args {
    fn refuse_what_does_not_apply(&self) -> Result<(), String> {
        let subject = self.benchmark.subject();
        let is_links = subject == Subject::Links;
        let is_mpi_only = matches!(subject, Subject::Collective(_) | Subject::Window(_));
        let lacks_sizes = subject.is_raw_only() && self.sizes().contains(&0);
        let has_gpu_form =
            matches!(subject, Subject::Pair(_) | Subject::Collective(_)) && !subject.is_raw_only();
        let mistakes = [
            (self.gpu && !has_gpu_form, "has no --gpu form"),
            (
                self.gpu && self.raw && self.sizes().contains(&0),
                "needs --sizes above 0 for the driver's copies",
            ),
            (self.raw && (is_links || is_mpi_only), "has no --raw form"),
            (self.check && (is_mpi_only || subject == Subject::Register), "has no --check"),
            (is_links && self.transports().len() > 1, "takes one of --transports at a time"),
            (is_links && self.sizes().len() > 1, "takes one size, for its bandwidth"),
            (lacks_sizes || (is_links && self.sizes() == [0]), "needs --sizes above 0"),
        ];
        let mistake = mistakes.into_iter().find_map(|(is_made, words)| is_made.then_some(words));
        mistake.map_or(Ok(()), |words| Err(format!("`bench {}` {words}", self.benchmark.name())))
    }

    fn sizes(&self) -> Vec<usize> {
        let has_one_size = matches!(self.benchmark, Benchmark::Barrier | Benchmark::FetchAndOp);
        let sizes = self.sizes.clone().filter(|_| !has_one_size);
        sizes.unwrap_or_else(|| self.benchmark.default_sizes()).into()
    }

    fn time(&self) -> Duration {
        Duration::from_millis(self.time)
    }

    /// The transports to measure, each once. UCX and libfabric both hook `munmap`, so neither may be used
    /// again after the other.
    fn transports(&self) -> Vec<TransportChoice> {
        let all = [
            (Transport::Shm, TransportChoice::Shm),
            (Transport::Ucx, TransportChoice::Ucx),
            (Transport::Ofi, TransportChoice::Ofi),
        ];
        all.into_iter().filter(|(it, _)| self.transports.contains(it)).map(|(_, it)| it).collect()
    }
}
