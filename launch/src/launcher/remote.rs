//! How a proxy is started on a host: directly, by `srun` or by `ssh`.
//!
//! The command holds only the path of this program. All else follows over its standard input.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, io};

use crate::PROXY_SUBCOMMAND;
use crate::failure::Failure;
use crate::job::{Allocation, is_this_host};
use crate::proxy::start::is_of_a_manager;

/// The step shares the node with any other, and leaves binding and PMI to the proxy.
const SRUN: &str = "--nodes=1 --ntasks=1 --overlap --overcommit --mpi=none --cpu-bind=none --quiet";
/// There is no terminal to ask for a password on.
const SSH: &str = "-T -x -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=15";
/// The start of the names of variables that describe one host, or one session on it.
const OF_ONE_HOST: [&str; 8] =
    ["SLURM", "SRUN_", "SSH_", "HOSTNAME", "HOST", "DISPLAY", "XDG_RUNTIME_DIR", "TMPDIR"];

pub(super) struct Carrier {
    host: String,
    way: Way,
}

enum Way {
    Here,
    Srun,
    /// The command, and any first arguments.
    Ssh(Vec<String>),
}

impl Carrier {
    /// `ssh` is the user's command for it.
    pub fn to(host: &str, allocation: Option<&Allocation>, ssh: &[String]) -> Self {
        match allocation.and_then(|it| it.name_of(host)) {
            _ if is_this_host(host) => Self { host: host.into(), way: Way::Here },
            Some(node) => Self { host: node.into(), way: Way::Srun },
            None => Self { host: host.into(), way: Way::Ssh(ssh.into()) },
        }
    }

    pub fn is_remote(&self) -> bool {
        !matches!(self.way, Way::Here)
    }

    /// What the proxy does not inherit of this process's environment.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let travels = |name: &OsString| {
            let name = name.to_string_lossy();
            let (prefixes, names) = OF_ONE_HOST.split_at(3);
            !prefixes.iter().any(|it| name.starts_with(it)) && !names.contains(&&*name)
        };
        env::vars_os()
            .filter(|(name, _)| self.is_remote() && travels(name) && !is_of_a_manager(name))
            .collect()
    }

    pub fn command(&self) -> io::Result<Command> {
        let weft = env::current_exe()?;
        let mut command = Command::new(self.program().map_or(weft.as_os_str(), |it| it.as_ref()));
        match &self.way {
            Way::Here => _ = command.arg0("weft").arg(PROXY_SUBCOMMAND),
            Way::Srun => {
                // Those of the job or step around us would be taken for options.
                let is_kept = |name: &OsString| {
                    ["SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER"].iter().any(|it| name == it)
                };
                let is_slurms = |name: &OsString| {
                    name.as_bytes().starts_with(b"SLURM") || name.as_bytes().starts_with(b"SRUN_")
                };
                for (name, _) in env::vars_os()
                    .filter(|(it, _)| is_of_a_manager(it) || (is_slurms(it) && !is_kept(it)))
                {
                    command.env_remove(name);
                }
                command.args(SRUN.split(' ')).arg(format!("--nodelist={}", self.host));
                command.arg(weft).arg(PROXY_SUBCOMMAND).stderr(Stdio::piped());
            }
            Way::Ssh(ssh) => {
                // The far side gives this to a shell.
                let words = [weft.as_os_str().as_bytes(), PROXY_SUBCOMMAND.as_bytes()];
                let line = shlex::bytes::try_join(words).map_err(io::Error::other)?;
                command.args(&ssh[1..]).args(SSH.split(' ')).args(["--", &self.host]);
                command.arg(OsString::from_vec(line)).stderr(Stdio::piped());
            }
        }
        Ok(command)
    }

    fn program(&self) -> Option<&str> {
        match &self.way {
            Way::Here => None,
            Way::Srun => Some("srun"),
            Way::Ssh(words) => Some(&words[0]),
        }
    }

    pub fn failure_to_start(&self, cause: &io::Error) -> Failure {
        let cause = format!("`{}` cannot be run here: {cause}", self.program().unwrap_or("weft"));
        Failure::Host { host: self.host.clone(), cause }
    }

    /// The link has ended early, for `cause`.
    pub fn failure(&self, has_greeted: bool, cause: &str) -> Failure {
        let remedy = match self.way {
            Way::Ssh(_) => "it needs a login with no password, and weft at the same path",
            _ => "it needs weft at the same path",
        };
        let cause = match self.program().filter(|_| !has_greeted) {
            Some(program) => format!("{program} failed ({cause}); {remedy}"),
            None => format!("the `weft proxy` process was lost ({cause})"),
        };
        Failure::Host { host: self.host.clone(), cause }
    }
}
