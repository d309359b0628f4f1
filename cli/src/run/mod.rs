//! `weft run`, also known as `mpiexec` and `mpirun`. It takes the options of Open MPI, Hydra and Intel MPI.

mod directives;
mod environment;
mod ignored;
mod output;
mod parts;
mod placement;
mod remote;
mod spelling;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Parser, ValueEnum, ValueHint};
use weft_launcher::{JobSpec, Listing, Program};

use self::parts::Parts;
use self::spelling::keyword;

/// Run programs as the ranks of a job
///
/// Several programs, each with its own options, are parted by ` : `. An option may have one dash or two.
/// The other spellings of Open MPI, Hydra and Intel MPI are taken too. An option of theirs that has no
/// meaning here is ignored with a warning.
#[derive(Parser)]
#[command(name = "weft", version, args_override_self = true)]
pub struct Args {
    /// How many ranks to start, also spelt -np [default: one for each slot, or core]
    #[arg(short = 'n', long = "np", value_name = "RANKS", alias = "n", short_alias = 'c')]
    #[arg(value_parser = parse_count, allow_negative_numbers = true)]
    ranks: Option<NonZero<u32>>,

    /// A file with the options and the program of each part, one to a line
    #[arg(long, visible_alias = "app", value_name = "FILE")]
    configfile: Option<PathBuf>,

    /// The value of MPI_UNIVERSE_SIZE [default: $MPIEXEC_UNIVERSE_SIZE, or the hosts' slots]
    #[arg(long, value_name = "RANKS", value_parser = parse_universe, allow_negative_numbers = true)]
    usize: Option<Universe>,

    /// The directory that the program runs in
    #[arg(long, alias = "wd", value_name = "DIR", value_hint = ValueHint::DirPath)]
    wdir: Option<PathBuf>,

    /// Folders in which to seek the program first
    #[arg(long, value_name = "DIR:...")]
    path: Option<OsString>,

    #[arg(long, hide = true)]
    gwdir: Option<PathBuf>,

    #[arg(long, hide = true)]
    gpath: Option<OsString>,

    /// End the job after this many seconds, and say what its ranks were doing
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,

    /// Let the other ranks go on after one has died
    #[arg(long)]
    disable_auto_cleanup: bool,

    #[arg(long, hide = true, value_parser = ["ulfm", "mpi", "yes", "no"])]
    with_ft: Option<String>,

    #[arg(long, hide = true, alias = "rtos", value_delimiter = ',')]
    runtime_options: Vec<String>,

    /// Write the launcher's process id to a file, or with - or +, to standard output or error
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    report_pid: Option<PathBuf>,

    /// Check the ranks' calls against each other, and stop the job at a mistake
    #[arg(long, aliases = ["check_mpi", "check-mpi"])]
    check: bool,

    /// Check, but only warn of each mistake, and go on
    #[arg(long)]
    check_and_warn: bool,

    /// Check, but pass over the mistakes that FILE lists
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    /// Make every standard send wait for its receive, to expose a need for buffering
    #[arg(long)]
    synchronous: bool,

    /// End with the time, calls and bytes of each function
    #[arg(long)]
    profile: bool,

    /// Write a timeline of all calls, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Preload weft's library in one ABI, or keep programs on their own MPI
    ///
    /// By default programs run on weft, whatever MPI they were built for.
    #[arg(long)]
    abi: Option<Abi>,

    /// Print the version, and the schedulers and agents that are known
    #[arg(long)]
    info: bool,

    #[command(flatten)]
    placement: placement::Args,

    #[command(flatten)]
    environment: environment::Args,

    #[command(flatten)]
    output: output::Args,

    #[command(flatten)]
    remote: remote::Args,

    /// The program, MPI or not, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments, help_heading = None)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Abi {
    /// That of MPICH and Intel MPI
    Mpich,
    /// That of Open MPI 4 and 5
    Openmpi,
    /// That of MPI 5, for a program that another MPI's compiler has built
    Standard,
    /// The MPI that each program was built with, with weft only as its launcher
    Own,
}

impl From<Abi> for weft_launcher::Abi {
    fn from(abi: Abi) -> Self {
        match abi {
            Abi::Mpich => Self::Mpich,
            Abi::Openmpi => Self::OpenMpi,
            Abi::Standard => Self::Standard,
            Abi::Own => Self::Own,
        }
    }
}

/// What Open MPI's `--runtime-options` takes.
const RUNTIME_OPTIONS: &str = "timeout donotlaunch recoverable continuous report-state-on-timeout \
    error-nonzero-status abort-nonzero-status show-progress notifyerrors autorestart max-restarts \
    exec-agent default-exec-agent output-proctable stop-on-exec stop-in-init stop-in-app spawn-timeout \
    get-stack-traces report-child-jobs-separately aggregate-help-messages fwd-environment";

/// The value of `--usize`. `None` stands for the hosts' slots.
#[derive(Clone, Copy)]
struct Universe(Option<NonZero<u32>>);

/// `name` is what the command is called in its help.
pub fn run(name: &str, words: &[OsString]) -> ExitCode {
    let Parts { parts, mut warnings, .. } = Parts::read(name, words).unwrap_or_else(|it| it.exit());
    if parts.iter().any(|part| part.info) {
        return print_info();
    }
    let job = job_of(&parts, &mut warnings).unwrap_or_else(|it| mistake(it).exit());
    let mut told = std::collections::HashSet::new();
    for warning in warnings.iter().filter(|it| !job.is_quiet && told.insert(*it)) {
        _ = writeln!(io::stderr(), "weft: warning: {warning}");
    }
    if let Some(path) = parts.iter().rev().find_map(|part| part.report_pid.as_deref()) {
        report_pid(path).unwrap_or_else(|it| mistake(it).exit());
    }
    job.run()
}

fn mistake(words: String) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, words + "\n")
}

fn job_of(parts: &[Args], warnings: &mut Vec<String>) -> Result<JobSpec, String> {
    // `all` has what holds for every program.
    let (mut job, mut all) = (JobSpec::default(), Program::default());
    warnings.extend(remote::apply(parts.iter().map(|it| &it.remote), &mut job, &mut all));
    for part in parts {
        part.environment.apply_global(&mut all)?;
        all.variables.extend(part.settings()?);
        warnings.extend(part.apply_to(&mut job, &mut all)?);
    }
    // The first program's hosts serve those that name none, unless some come before it.
    let first = parts.iter().position(|part| !part.command.is_empty()).unwrap_or(0);
    for (index, part) in parts.iter().enumerate() {
        let (list, file) = part.placement.hosts(warnings)?;
        let is_jobs = index < first || index == first && job.hosts.is_none();
        let has_followers = index == first && index + 1 < parts.len();
        let hosts = match (list, file) {
            // The list confines the first program, and leaves the whole file to the others.
            (Some(list), Some(file)) if is_jobs && has_followers => {
                job.hosts = Some(file);
                Some(list)
            }
            (list, file) if is_jobs => {
                job.hosts = list.or(file).or(job.hosts);
                None
            }
            (list, file) => list.or(file),
        };
        if index == first {
            part.environment.export(&mut all)?;
        }
        let Some((name, args)) = part.command.split_first() else {
            part.describe(&mut all)?;
            continue;
        };
        let mut program = Program { name: name.clone(), args: args.into(), hosts, ..all.clone() };
        part.describe(&mut program)?;
        job.programs.push(program);
    }
    if job.hosts.is_none() {
        let default = parts.iter().rev().find_map(|it| it.placement.default_hosts(warnings));
        job.hosts = default.transpose()?;
    }
    warnings.extend(output::apply(parts.iter().map(|it| &it.output), &mut job)?);
    warnings.extend(placement::apply(parts.iter().map(|it| &it.placement), &mut job)?);
    if job.is_dry_run && job.listings.is_empty() {
        job.listings.push(Listing::Map);
    }
    Ok(job)
}

fn print_info() -> ExitCode {
    let written = writeln!(
        io::stdout(),
        "weft build details:\n    Version: {}\n    Process managers: PMI-1, PMIx\n    \
         Launchers available: ssh rsh fork slurm lsf sge\n    \
         Resource management kernels available: user slurm lsf sge pbs\n\
         `weft info` shows the transports, devices, topology and settings.",
        env!("CARGO_PKG_VERSION")
    );
    written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn report_pid(path: &Path) -> Result<(), String> {
    let line = format!("{}\n", std::process::id());
    let written = match path.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => std::fs::write(path, line),
    };
    written.map_err(|cause| format!("--report-pid cannot write {}: {cause}", path.display()))
}

impl Args {
    /// The options that are settings of every rank.
    fn settings(&self) -> Result<Vec<(OsString, OsString)>, String> {
        let switches = [
            ("WEFT_CHECK", self.check || self.check_and_warn || self.suppressions.is_some()),
            ("WEFT_SYNCHRONOUS", self.synchronous),
            ("WEFT_PROFILE", self.profile),
        ];
        let switches = switches
            .into_iter()
            .filter(|(_, is_on)| *is_on)
            .map(|(name, _)| (name.into(), "on".into()));
        let mut settings = Vec::from_iter(switches);
        settings.extend(self.check_and_warn.then(|| ("WEFT_FINDING".into(), "warn".into())));
        // The ranks may run in another directory.
        for (name, path) in [("trace", &self.trace), ("suppressions", &self.suppressions)] {
            let path = path.as_ref().map(std::path::absolute).transpose();
            let path = path.map_err(|cause| format!("--{name} names no file: {cause}"))?;
            settings
                .extend(path.map(|it| (format!("WEFT_{}", name.to_uppercase()).into(), it.into())));
        }
        Ok(settings)
    }

    /// Applies the options that hold for one program.
    fn describe(&self, program: &mut Program) -> Result<(), String> {
        program.ranks = self.ranks.or(program.ranks);
        program.directory = self.wdir.clone().or(program.directory.take());
        program.search_path = self.path.clone().or(program.search_path.take());
        self.environment.apply_local(program)
    }

    /// Applies the options that hold for the whole job, and for `all` its programs. Returns warnings.
    fn apply_to(&self, job: &mut JobSpec, all: &mut Program) -> Result<Vec<String>, String> {
        job.abi = self.abi.map(Into::into).or(job.abi);
        job.universe = self.usize.map_or(job.universe, |Universe(size)| size);
        all.directory = self.gwdir.clone().or(all.directory.take());
        all.search_path = self.gpath.clone().or(all.search_path.take());

        let (mut timeout, mut warnings) = (self.timeout, Vec::new());
        let mut survives =
            self.disable_auto_cleanup || self.with_ft.as_ref().is_some_and(|it| it != "no");
        for option in &self.runtime_options {
            let (name, value) = option.split_once('=').unwrap_or((option, "true"));
            let is_on = !value.to_ascii_lowercase().starts_with(['0', 'f', 'n']);
            match keyword(name, RUNTIME_OPTIONS) {
                Some("timeout") => {
                    timeout = Some(parse_seconds(value).map_err(|it| format!("{option}: {it}"))?)
                }
                Some("donotlaunch") => job.is_dry_run |= is_on,
                Some("recoverable" | "continuous") => survives |= is_on,
                Some("report-state-on-timeout") => {}
                Some(_) => warnings.push(ignored::warning(option, "it tunes Open MPI's runtime")),
                None => {
                    return Err(format!(
                        "--runtime-options has no {name:?}: use timeout=SECONDS, donotlaunch or recoverable"
                    ));
                }
            }
        }
        job.time_limit = timeout.or(job.time_limit).filter(|limit| !limit.is_zero());
        all.variables.extend(survives.then(|| ("WEFT_RECOVERY".into(), "on".into())));
        Ok(warnings)
    }
}

fn parse_count(text: &str) -> Result<NonZero<u32>, &'static str> {
    text.trim().parse().map_err(|_| "use a whole number from 1 up")
}

/// Hydra's words for "the slots" and "no limit" both give the slots, since more may always be spawned.
fn parse_universe(text: &str) -> Result<Universe, &'static str> {
    if ["system", "infinite"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
        return Ok(Universe(None));
    }
    let size = parse_count(text).ok().filter(|size| i32::try_from(size.get()).is_ok());
    size.map(Some).map(Universe).ok_or("use a whole number from 1 up, SYSTEM or INFINITE")
}

/// Reads seconds, or Open MPI's `[[DAYS:]HOURS:]MINUTES:SECONDS`.
fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let mut units = [1.0, 60.0, 3600.0, 86400.0].into_iter();
    let seconds =
        |it: &str| Some(it.trim().parse::<f64>().ok().filter(|it| *it >= 0.0)? * units.next()?);
    let seconds = text.rsplit(':').map(seconds).sum::<Option<f64>>().filter(|it| *it <= 1e9);
    seconds.map(Duration::from_secs_f64).ok_or("use a number of seconds")
}
