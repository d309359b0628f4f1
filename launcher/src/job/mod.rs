//! Describes a job: what the user asks to run, and where each rank goes.

mod allocation;
mod hosts;
mod output;
mod placement;
mod rank_file;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weft_topology::{BindingRule, Ranges};

pub(crate) use self::allocation::{Allocation, Scheduler};
pub use self::hosts::Hosts;
pub(crate) use self::output::Piece;
pub use self::output::{Field, Output, Pattern};
pub(crate) use self::placement::{Placement, is_this_host};
pub use self::rank_file::RankFile;
pub use weft_settings::TextFile;

/// Programs to run as the ranks of one job.
///
/// ```no_run
/// let mut program = weft_launcher::Program::new("echo", ["hello"]);
/// program.ranks = std::num::NonZero::new(2);
/// let code = weft_launcher::JobSpec::of(program).run();
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct JobSpec {
    /// The programs, in the order of their ranks. There is at least one.
    pub programs: Vec<Program>,
    /// The hosts. By default they are the scheduler's allocation, or else this host.
    pub hosts: Option<Hosts>,
    /// Overrides the hosts' own numbers of slots.
    pub ranks_per_host: Option<NonZero<u32>>,
    /// How many ranks the launcher's host has CPUs for. If that host has more slots, all hosts' slots shrink
    /// in proportion.
    pub ranks_that_fit: Option<NonZero<u32>>,
    /// What ranks get as `MPI_UNIVERSE_SIZE`, unless they are more. By default the hosts' slots.
    pub universe: Option<NonZero<u32>>,
    /// Ranks are dealt round the hosts so many at a time, instead of filling each.
    pub at_a_time: Option<NonZero<u32>>,
    /// Whether each entry of the hosts takes one rank, whatever its slots.
    pub is_sequential: bool,
    /// Whether the launcher's own host gets no rank.
    pub skips_this_host: bool,
    /// Whether a host may have no more ranks than slots.
    pub keeps_to_slots: bool,
    /// Numbers each program's ranks anew, once it is known how many each host has.
    pub ranking: Option<Ranking>,
    /// Overrides all other rules for hosts and CPUs.
    pub rank_file: Option<RankFile>,
    /// How each host gives out its CPUs.
    pub binding: BindingRule,
    /// Where the ranks' output goes.
    pub output: Output,
    /// The ranks that get standard input. By default that is rank 0.
    pub readers: Option<Ranges>,
    /// How other hosts are reached.
    pub remote: Remote,
    /// What is printed before the ranks start.
    pub listings: Vec<Listing>,
    /// Whether the job ends after the listings.
    pub is_dry_run: bool,
    /// Whether a rank's failure shows only in the exit code.
    pub is_quiet: bool,
    /// Whether each host's exit codes are printed.
    pub reports_exits: bool,
    /// How long the job may run before it is ended.
    pub time_limit: Option<Duration>,
    /// Which MPI the programs get. By default weft, in the ABI that each asks for.
    pub abi: Option<crate::Abi>,
}

/// One program of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The program's file. It is sought in `search_path`, on `PATH`, in `directory`, and where the job was
    /// started.
    pub name: OsString,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// How many ranks run the program. The default is one for each slot, or with no hosts, for each core.
    pub ranks: Option<NonZero<u32>>,
    /// The program's hosts. By default they are the job's.
    pub hosts: Option<Hosts>,
    /// The variables that the program gets besides the launcher's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// If set, the only variables of the launcher's, besides weft's settings, that the program gets on other
    /// hosts.
    pub passed_on: Option<Vec<OsString>>,
    /// Variables of the launcher's that the program does not get.
    pub withheld: Vec<OsString>,
    /// The working directory. By default it is the launcher's.
    pub directory: Option<PathBuf>,
    /// The folders in which the program is sought first, with colons between them.
    pub search_path: Option<OsString>,
}

/// An order of the ranks among their hosts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Ranking {
    /// Each host's ranks are consecutive.
    ByHost,
    /// The ranks go round the hosts, so many at a time.
    Round(NonZero<u32>),
}

/// Something to print on standard output before a job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// Each host's slots.
    Allocation,
    /// The CPUs of the launcher's host.
    Topology,
    /// Each rank's host and program.
    Map,
    /// Each host's ranks, as Intel MPI prints them.
    RanksOfHosts,
}

/// How the launcher starts a job's part on another host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remote {
    /// The kind of command. By default it is the scheduler's own, or else ssh.
    pub agent: Option<Agent>,
    /// The agent's program and first arguments, if they are not the usual ones.
    pub command: Vec<OsString>,
    /// More arguments for an agent that logs in.
    pub arguments: Vec<OsString>,
    /// Whether ssh forwards X11.
    pub forwards_x11: bool,
    /// Where the other hosts have their `bin` and `lib`.
    pub prefix: Option<PathBuf>,
}

/// A kind of command that runs a program on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Agent {
    /// No command: the host's ranks run on the launcher's host.
    Fork,
    /// A command that takes OpenSSH's options.
    Ssh,
    /// A command that takes only a host and a command line.
    Rsh,
    /// SLURM's.
    Srun,
    /// LSF's.
    Blaunch,
    /// Grid Engine's.
    Qrsh,
}

impl JobSpec {
    /// A job of one program.
    pub fn of(program: Program) -> Self {
        Self { programs: vec![program], ..Self::default() }
    }

    pub(crate) fn readers(&self) -> Ranges {
        self.readers.clone().unwrap_or(Ranges::only(0))
    }
}

impl Program {
    /// A program with its arguments.
    pub fn new(name: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self {
            name: name.into(),
            args: args.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}
