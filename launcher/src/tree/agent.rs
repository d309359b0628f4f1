//! How a proxy is started on a host: directly, by a scheduler's command, or by a login.
//!
//! The command holds only the path of this program. All else follows over its standard input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use serde::{Deserialize, Serialize};

use crate::job::{Allocation, Scheduler, is_this_host};
use crate::proxy::start::is_of_a_manager;
use crate::{Agent, PROXY_SUBCOMMAND, Remote, STEP_SUBCOMMAND};

/// The options of `srun`. The step shares the node with any other, and leaves binding and PMI to the proxy.
const SRUN: &str = "--overlap --overcommit --mpi=none --cpu-bind=none --quiet";
/// More options for a step of several proxies. Only task 0 talks to the launcher. Tasks may end early, but the
/// tree would wait for good for one that has failed to start.
const SRUN_MANY: &str = "--ntasks-per-node=1 --input=0 --wait=0 --kill-on-bad-exit=1";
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

/// The command that starts a proxy on a host.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AgentCommand {
    agent: Agent,
    /// The agent's command and its first arguments. Empty for [`Agent::Fork`].
    words: Vec<OsString>,
    /// What the far side runs the proxy under.
    wrapper: Vec<OsString>,
    prefix: Option<PathBuf>,
    /// The launcher's executable. Empty for [`Agent::Fork`].
    weft: OsString,
}

impl AgentCommand {
    /// Starts a proxy on the host of its parent.
    pub fn fork() -> Self {
        let (words, wrapper, prefix, weft) = Default::default();
        Self { agent: Agent::Fork, words, wrapper, prefix, weft }
    }

    /// Chooses how to reach `host`, and changes that to the name by which the agent knows it. `ssh` is the user's
    /// command for ssh, and `weft` the launcher's executable.
    pub fn to(
        host: &mut String,
        allocation: Option<&Allocation>,
        remote: &Remote,
        ssh: &[String],
        weft: &Path,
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
            Agent::Fork => return Self::fork(),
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
        if let Some((_, name)) = node.filter(|_| !is_login) {
            *host = name.into();
        }
        Self {
            agent,
            words,
            wrapper: is_outside_pbs.then(pbs_attach).flatten().unwrap_or_default(),
            prefix: remote.prefix.clone(),
            weft: weft.into(),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.agent != Agent::Fork
    }

    pub fn is_srun(&self) -> bool {
        self.agent == Agent::Srun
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

    /// The command that starts one proxy on `host`.
    pub(super) fn command(&self, host: &str) -> io::Result<Command> {
        let mut command = match self.agent {
            Agent::Fork => {
                let mut command = Command::new(env::current_exe()?);
                command.arg0("weft").arg(PROXY_SUBCOMMAND);
                return Ok(command);
            }
            Agent::Srun => {
                let mut command = self.srun(host, 1);
                command.args(self.proxy(PROXY_SUBCOMMAND));
                return Ok(command);
            }
            _ => self.bare_command(),
        };
        match self.agent {
            Agent::Ssh => _ = command.args(SSH.split(' ')).arg("--"),
            Agent::Qrsh => _ = command.args(["-inherit", "-V"]),
            _ => {}
        }
        // The far side gives this to a shell.
        let proxy = self.proxy(PROXY_SUBCOMMAND);
        let line = shlex::bytes::try_join(proxy.iter().map(|word| word.as_bytes()));
        command.arg(host).arg(OsString::from_vec(line.map_err(io::Error::other)?));
        Ok(command)
    }

    /// The `srun` that starts a proxy on each of `count` `nodes`.
    pub(super) fn step_command(&self, nodes: &str, count: usize) -> Command {
        let mut command = self.srun(nodes, count);
        command.args(SRUN_MANY.split(' ')).args(self.proxy(STEP_SUBCOMMAND));
        command
    }

    fn srun(&self, nodes: &str, count: usize) -> Command {
        let mut command = self.bare_command();
        leave_step(&mut command);
        command.args(["--nodes", "--ntasks"].map(|option| format!("{option}={count}")));
        command.args(SRUN.split(' ')).arg(format!("--nodelist={nodes}"));
        command
    }

    fn bare_command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stderr(Stdio::piped());
        command
    }

    /// The words that run on the far side.
    fn proxy(&self, subcommand: &str) -> Vec<OsString> {
        let mut words = self.wrapper.clone();
        if let Some(prefix) = &self.prefix {
            words.extend(["/bin/sh".into(), "-c".into(), PREFIXED.into(), prefix.into()]);
        }
        words.extend([self.weft.clone(), subcommand.into()]);
        words
    }

    /// The agent's name, if there is an agent.
    pub(super) fn program(&self) -> Option<String> {
        self.words.first().map(|program| program.display().to_string())
    }

    /// What to check if the agent fails.
    pub(super) fn remedy(&self) -> &'static str {
        match self.agent {
            Agent::Ssh | Agent::Rsh => {
                "it needs a login with no password, and weft at the same path"
            }
            Agent::Qrsh => {
                "it needs a parallel environment with control_slaves, and weft at the same path"
            }
            _ => "it needs weft at the same path",
        }
    }
}

fn is_among(patterns: &str, name: &OsStr) -> bool {
    patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.as_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    })
}

/// Removes the variables of the job or step around this process, which `srun` would take for options.
pub(crate) fn leave_step(srun: &mut Command) {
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
