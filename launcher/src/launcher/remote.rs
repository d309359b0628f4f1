//! How a proxy is started on a host: directly, by a scheduler's command, or by a login.
//!
//! The command holds only the path of this program. All else follows over its standard input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::failure::Failure;
use crate::job::{Allocation, Scheduler, is_this_host};
use crate::proxy::start::is_of_a_manager;
use crate::{Agent, PROXY_SUBCOMMAND, Remote};

/// The options of `srun`. The step shares the node with any other, and leaves binding and PMI to the proxy.
const SRUN: &str = "--nodes=1 --ntasks=1 --overlap --overcommit --mpi=none --cpu-bind=none --quiet";
/// The options of ssh. There is no terminal to ask for a password on.
const SSH: &str = "-T -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=15";
/// Runs the `weft` under the prefix `$0` if the host has one, and else `$1`.
const PREFIXED: &str = r#"test -x "$0/bin/weft" && exec "$0/bin/weft" "$2"; exec "$1" "$2""#;
/// Variables that describe one host, or one session on it. A `*` stands for any ending.
const OF_ONE_HOST: &str = "SLURM* SRUN_* SSH_* HOSTNAME HOST DISPLAY XDG_RUNTIME_DIR TMPDIR";
/// Variables that name a job's devices. A scheduler's command passes on the launcher's values, except
/// where the node has its own.
const OF_DEVICES: &str = "CUDA_VISIBLE_DEVICES* ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES \
                          GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK SLINGSHOT_*";

/// The command that starts the proxy of one host.
pub(super) struct AgentCommand {
    host: String,
    agent: Agent,
    /// The agent's command and its first arguments. Empty for [`Agent::Fork`].
    words: Vec<OsString>,
    /// What the far side runs the proxy under.
    wrapper: Vec<OsString>,
    prefix: Option<PathBuf>,
}

impl AgentCommand {
    /// Chooses how to reach `host`. `ssh` is the user's command for ssh.
    pub fn to(
        host: &str,
        allocation: Option<&Allocation>,
        remote: &Remote,
        ssh: &[String],
    ) -> Self {
        let node = allocation.and_then(|it| Some((it.scheduler, it.name_of(host)?)));
        let scheduler = node.map(|(scheduler, _)| scheduler);
        let agent = match (remote.agent, scheduler) {
            _ if is_this_host(host) => Agent::Fork,
            (Some(agent), _) => agent,
            _ if !remote.command.is_empty() => Agent::Ssh,
            (_, Some(Scheduler::Slurm)) => Agent::Srun,
            (_, Some(Scheduler::Lsf)) if find("blaunch").is_some() => Agent::Blaunch,
            (_, Some(Scheduler::GridEngine)) if find("qrsh").is_some() => Agent::Qrsh,
            // PBS's own commands do not connect a task's standard streams to their caller.
            _ => Agent::Ssh,
        };
        let found = |name: &str| vec![find(name).map_or(name.into(), OsString::from)];
        let mut words = match agent {
            Agent::Fork => Vec::new(),
            _ if !remote.command.is_empty() => remote.command.clone(),
            Agent::Ssh => ssh.iter().map(Into::into).collect(),
            Agent::Rsh => vec!["rsh".into()],
            Agent::Srun => vec!["srun".into()],
            Agent::Blaunch => found("blaunch"),
            Agent::Qrsh => found("qrsh"),
        };
        let is_login = matches!(agent, Agent::Ssh | Agent::Rsh);
        if is_login {
            words.extend(remote.arguments.iter().cloned());
        }
        if agent == Agent::Ssh {
            words.push(if remote.forwards_x11 { "-X" } else { "-x" }.into());
        }
        let is_outside_pbs = is_login && scheduler == Some(Scheduler::Pbs);
        Self {
            host: node.filter(|_| agent != Agent::Fork && !is_login).map_or(host, |it| it.1).into(),
            agent,
            words,
            wrapper: is_outside_pbs.then(pbs_attach).flatten().unwrap_or_default(),
            prefix: remote.prefix.clone().filter(|_| agent != Agent::Fork),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.agent != Agent::Fork
    }

    /// What the proxy does not inherit of this process's environment.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let is_schedulers = matches!(self.agent, Agent::Srun | Agent::Blaunch | Agent::Qrsh);
        let travels = |name: &OsString| {
            !(is_among(OF_ONE_HOST, name) || is_schedulers && is_among(OF_DEVICES, name))
        };
        let prefixed = self.prefix.iter().flat_map(|prefix| {
            [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")].map(|(name, folder)| {
                let mut value = prefix.join(folder).into_os_string();
                let rest = env::var_os(name).filter(|it| !it.is_empty());
                value.extend(rest.iter().flat_map(|rest| [OsStr::new(":"), rest]));
                (name.into(), value)
            })
        });
        env::vars_os()
            .filter(|(name, _)| self.is_remote() && travels(name) && !is_of_a_manager(name))
            .chain(prefixed)
            .collect()
    }

    pub fn command(&self) -> io::Result<Command> {
        let weft = env::current_exe()?;
        let Some((program, arguments)) = self.words.split_first() else {
            let mut command = Command::new(weft);
            command.arg0("weft").arg(PROXY_SUBCOMMAND);
            return Ok(command);
        };
        let mut proxy = self.wrapper.clone();
        if let Some(prefix) = &self.prefix {
            proxy.extend(["/bin/sh".into(), "-c".into(), PREFIXED.into(), prefix.into()]);
        }
        proxy.extend([weft.into(), PROXY_SUBCOMMAND.into()]);

        let mut command = Command::new(program);
        command.args(arguments).stderr(Stdio::piped());
        match self.agent {
            Agent::Srun => {
                leave_step(&mut command);
                command.args(SRUN.split(' ')).arg(format!("--nodelist={}", self.host)).args(proxy);
                return Ok(command);
            }
            Agent::Ssh => _ = command.args(SSH.split(' ')).arg("--"),
            Agent::Qrsh => _ = command.args(["-inherit", "-V"]),
            Agent::Rsh | Agent::Blaunch | Agent::Fork => {}
        }
        // The far side gives this to a shell.
        let line = shlex::bytes::try_join(proxy.iter().map(|word| word.as_bytes()));
        command.arg(&self.host).arg(OsString::from_vec(line.map_err(io::Error::other)?));
        Ok(command)
    }

    fn program(&self) -> Option<impl std::fmt::Display> {
        self.words.first().map(|program| program.display())
    }

    pub fn failure_to_start(&self, cause: &io::Error) -> Failure {
        let program = self.program().map_or("weft".into(), |it| it.to_string());
        Failure::Host {
            host: self.host.clone(),
            cause: format!("`{program}` cannot be run here: {cause}"),
        }
    }

    /// The failure for a proxy whose output has ended early, for `cause`.
    pub fn failure(&self, has_greeted: bool, cause: &str) -> Failure {
        let remedy = match self.agent {
            Agent::Ssh | Agent::Rsh => {
                "it needs a login with no password, and weft at the same path"
            }
            Agent::Qrsh => {
                "it needs a parallel environment with control_slaves, and weft at the same path"
            }
            _ => "it needs weft at the same path",
        };
        let cause = match self.program().filter(|_| !has_greeted) {
            Some(program) => format!("{program} failed ({cause}); {remedy}"),
            None => format!("the `weft proxy` process was lost ({cause})"),
        };
        Failure::Host { host: self.host.clone(), cause }
    }
}

fn is_among(patterns: &str, name: &OsStr) -> bool {
    patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.as_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    })
}

/// Removes the variables of the job or step around this process, which `srun` would take for options.
pub(super) fn leave_step(srun: &mut Command) {
    let is_kept = |name: &OsString| is_among("SLURM_JOB_ID SLURM_CONF SLURM_CONF_SERVER", name);
    let is_slurms = |name: &OsString| is_among("SLURM* SRUN_*", name);
    for (name, _) in
        env::vars_os().filter(|(it, _)| is_of_a_manager(it) || (is_slurms(it) && !is_kept(it)))
    {
        srun.env_remove(name);
    }
}

/// The command that makes a login's processes part of the PBS job, which then counts and ends them.
fn pbs_attach() -> Option<Vec<OsString>> {
    Some(vec![find("pbs_attach")?.into(), "-j".into(), env::var_os("PBS_JOBID")?])
}

/// A scheduler's command: on `PATH`, or where the scheduler's variables say that it is installed.
fn find(name: &str) -> Option<PathBuf> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from);
    let of_grid_engine =
        folder("SGE_ROOT").zip(folder("ARC")).map(|it| it.0.join("bin").join(it.1));
    let installed =
        [folder("LSF_BINDIR"), of_grid_engine, folder("PBS_EXEC").map(|it| it.join("bin"))];
    let path = env::var_os("PATH").unwrap_or_default();
    let mut files =
        env::split_paths(&path).chain(installed.into_iter().flatten()).map(|it| it.join(name));
    files.find(|file| Path::is_absolute(file) && file.is_file())
}
