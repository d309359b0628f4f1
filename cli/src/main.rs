//! The `weft` command. Each subcommand has a module.

mod bench;
mod check;
mod help_files;
mod info;
mod run;
mod status;
mod tune;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Why a subcommand failed, in words for the user.
type CommandError = Box<dyn std::error::Error>;

/// The names under which this program is `weft run`.
const LAUNCHER_NAMES: [&str; 2] = ["mpiexec", "mpirun"];

/// An MPI library for cluster jobs
#[derive(Parser)]
#[command(name = "weft", version)]
enum Command {
    Run(Box<run::Args>),
    Status(status::Args),
    /// Show the transports, devices, GPUs, topology and settings, and why any is unusable
    Info,
    Bench(bench::Args),
    Tune(tune::Args),
    CheckNetwork(check::Args),
    InstallHelp(help_files::Args),
    /// Run one host's ranks for a launcher
    #[command(name = weft_launcher::PROXY_SUBCOMMAND, hide = true)]
    Proxy,
    /// The same, as a task of a SLURM step
    #[command(name = weft_launcher::STEP_SUBCOMMAND, hide = true)]
    StepProxy,
    /// Run a job that a rank has spawned
    #[command(name = weft_launcher::SPAWN_SUBCOMMAND, hide = true)]
    Spawned,
    /// Describe this host for `check-network`
    #[command(name = check::host::SUBCOMMAND, hide = true)]
    DescribeHost,
    /// List this host's GPUs for a proxy
    #[command(name = weft_launcher::GPUS_SUBCOMMAND, hide = true)]
    ListGpus,
}

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    // The stem, so that a distribution may install it as `mpiexec.weft`.
    let name = words.first().and_then(|path| Path::new(path).file_stem()?.to_str());
    if let Some(name) = name.filter(|name| LAUNCHER_NAMES.contains(name)) {
        return run::run(name, &words[1..]);
    }
    if words.get(1).is_some_and(|subcommand| subcommand == "run") {
        return run::run("weft run", &words[2..]);
    }
    let outcome = match Command::parse_from(words) {
        Command::Run(_) => unreachable!("its options are not of clap's kind, so it is read above"),
        Command::Spawned => Ok(weft_launcher::JobSpec::run_spawned()),
        Command::Status(args) => status::run(args),
        Command::Info => info::run(),
        Command::Bench(args) => bench::run(args),
        Command::Tune(args) => tune::run(args),
        Command::CheckNetwork(args) => check::run(args),
        Command::DescribeHost => check::host::print(),
        Command::ListGpus => info::gpus::print_for_proxy(),
        Command::InstallHelp(args) => help_files::run(args),
        Command::Proxy => weft_launcher::serve_as_proxy().map_err(no_launcher),
        Command::StepProxy => weft_launcher::serve_in_step().map_err(no_launcher),
    };
    outcome.unwrap_or_else(|failure| {
        eprintln!("weft: {failure}");
        ExitCode::FAILURE
    })
}

fn no_launcher(error: std::io::Error) -> CommandError {
    format!("the proxy has no launcher: {error}").into()
}
