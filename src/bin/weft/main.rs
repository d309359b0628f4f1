//! The `weft` command. Each subcommand has a module.

mod bench;
mod info;
mod run;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Why a subcommand failed, in words for the user.
type Failure = Box<dyn std::error::Error>;

/// The names under which this program is `weft run`.
const LAUNCHER_NAMES: [&str; 2] = ["mpiexec", "mpirun"];

/// An MPI library for cluster jobs
#[derive(Parser)]
#[command(name = "weft", version)]
enum Command {
    Run(run::Args),
    /// Show the transports, devices, topology and settings, and why any is unusable
    Info,
    Bench(bench::Args),
    /// Run one host's ranks for a launcher
    #[command(name = weft_launch::PROXY_SUBCOMMAND, hide = true)]
    Proxy,
}

fn main() -> ExitCode {
    let outcome = match parse(std::env::args_os().collect()) {
        Command::Run(args) => Ok(run::run(args)),
        Command::Info => info::run(),
        Command::Bench(args) => bench::run(args),
        Command::Proxy => match weft_launch::serve_as_proxy() {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => Err(format!("the proxy has no launcher: {error}").into()),
        },
    };
    outcome.unwrap_or_else(|failure| {
        eprintln!("weft: {failure}");
        ExitCode::FAILURE
    })
}

fn parse(mut words: Vec<OsString>) -> Command {
    // The stem, so that a distribution may install it as `mpiexec.weft`.
    let name = words.first().and_then(|path| Path::new(path).file_stem()?.to_str());
    if name.is_some_and(|name| LAUNCHER_NAMES.contains(&name)) {
        run::double_the_dashes(&mut words[1..]);
        return Command::Run(run::Args::parse_from(words));
    }
    if words.get(1).is_some_and(|subcommand| subcommand == "run") {
        run::double_the_dashes(&mut words[2..]);
    }
    Command::parse_from(words)
}
