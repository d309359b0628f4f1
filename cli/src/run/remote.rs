//! The options that say how other hosts are reached.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use weft_launcher::{Agent, JobSpec, Program};

use super::ignored;
use super::spelling::{has_word, is_program};

/// Hydra's and Intel MPI's names. Those with no agent cannot carry a proxy's standard streams.
const LAUNCHERS: &[(&str, Option<Agent>)] = &[
    ("ssh", Some(Agent::Ssh)),
    ("rsh", Some(Agent::Rsh)),
    ("fork", Some(Agent::Fork)),
    ("slurm srun", Some(Agent::Srun)),
    ("lsf blaunch", Some(Agent::Blaunch)),
    ("sge qrsh", Some(Agent::Qrsh)),
    ("pbs pbsdsh pbs_tmrsh pdsh ll manual persist jmi", None),
];

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Other hosts")]
pub(super) struct Args {
    /// What starts ranks there: ssh, rsh, fork, slurm, lsf or sge [default: the scheduler's, or ssh]
    #[arg(long, alias = "bootstrap", value_name = "KIND", value_parser = parse_launcher)]
    launcher: Option<Launcher>,

    /// The program that does so
    #[arg(long, alias = "bootstrap-exec", value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    launcher_exec: Option<OsString>,

    #[arg(long, hide = true, alias = "bootstrap-exec-args", allow_hyphen_values = true)]
    launcher_exec_args: Option<String>,

    /// Open MPI's agent: commands with their arguments, of which the first that exists is used.
    #[arg(short = 'r', long, hide = true)]
    rsh: Option<String>,

    /// Intel MPI's name for `WEFT_LAUNCH_WIDTH`. 0 and below mean no tree.
    #[arg(long, hide = true, allow_hyphen_values = true)]
    branch_count: Option<i64>,

    #[arg(long, hide = true)]
    enable_x: bool,

    /// Where they have weft, and the bin and lib that their ranks search first
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    prefix: Option<PathBuf>,

    /// The network interface that carries messages
    #[arg(long, value_name = "NAME")]
    iface: Option<String>,
}

#[derive(Clone)]
struct Launcher {
    name: String,
    agent: Option<Agent>,
}

fn parse_launcher(name: &str) -> Result<Launcher, &'static str> {
    let row = LAUNCHERS.iter().find(|it| has_word(it.0, &name.to_ascii_lowercase()));
    let (_, agent) = *row.ok_or("use ssh, rsh, fork, slurm, lsf or sge")?;
    Ok(Launcher { name: name.into(), agent })
}

/// Applies the options of all parts of the command line, which hold for the whole job and for `all`
/// its programs. Returns warnings.
pub(super) fn apply<'a>(
    parts: impl Iterator<Item = &'a Args>,
    job: &mut JobSpec,
    all: &mut Program,
) -> Vec<String> {
    const NO_STREAMS: &str = "it does not connect to the standard streams of what it starts";
    let (remote, mut warnings, mut is_hydras) = (&mut job.remote, Vec::new(), false);
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(OsString::from));
    for part in parts {
        if let Some(Launcher { name, agent }) = &part.launcher {
            // A program that an earlier part has named was of another kind.
            (remote.agent, remote.command) = (*agent, Vec::new());
            warnings.extend(
                agent.is_none().then(|| ignored::warning(format!("-launcher {name}"), NO_STREAMS)),
            );
        }
        if let Some(program) = &part.launcher_exec {
            (remote.command, is_hydras) = (vec![program.clone()], true);
        }
        if let Some(agents) = &part.rsh {
            let agents = Vec::from_iter(agents.split(':').map(words).filter(|it| !it.is_empty()));
            let agent = agents.iter().find(|it| is_program(&it[0])).or(agents.first());
            (remote.agent, remote.command, is_hydras) =
                (None, agent.cloned().unwrap_or_default(), false);
        }
        remote.arguments.extend(part.launcher_exec_args.iter().flat_map(|it| words(it)));
        if let Some(count) = part.branch_count {
            let width = if count > 0 { count.to_string() } else { "unlimited".into() };
            all.variables.push(("WEFT_LAUNCH_WIDTH".into(), width.into()));
        }
        remote.forwards_x11 |= part.enable_x;
        remote.prefix = part.prefix.clone().or(remote.prefix.take());
        if let Some(interface) = &part.iface {
            match device_of(interface) {
                Some(device) => all.variables.push(("WEFT_DEVICE".into(), device)),
                None => warnings.push(ignored::warning(
                    format!("-iface {interface}"),
                    "messages use this host's RDMA device, unless WEFT_DEVICE names another",
                )),
            }
        }
    }

    let name = remote.command.first().and_then(|it| Path::new(it).file_name()?.to_str());
    match name.and_then(|it| parse_launcher(it).ok()) {
        Some(Launcher { name, agent: None }) => {
            warnings.push(ignored::warning(name, NO_STREAMS));
            (remote.agent, remote.command) = (None, Vec::new());
        }
        Some(Launcher { agent, .. }) => remote.agent = agent,
        // A script of the user's expects no more options than the other launchers give it.
        None if !remote.command.is_empty() && matches!(remote.agent, None | Some(Agent::Ssh)) => {
            remote.agent = Some(Agent::Rsh);
            remote
                .arguments
                .extend(is_hydras.then(|| if remote.forwards_x11 { "-X" } else { "-x" }.into()));
        }
        None => {}
    }
    warnings
}

/// What is to carry messages, given `interface`. Other MPIs take the option for their TCP traffic alone,
/// so it must not move a job from RDMA to TCP.
fn device_of(interface: &str) -> Option<OsString> {
    let first_in = |folder: &Path| Some(folder.read_dir().ok()?.next()?.ok()?.file_name());
    let own = first_in(&Path::new("/sys/class/net").join(interface).join("device/infiniband"));
    own.or_else(|| first_in("/sys/class/infiniband".as_ref()).is_none().then(|| interface.into()))
}
