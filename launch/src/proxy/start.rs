//! Starts the ranks of this host.

use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::failure::Failure;
use crate::link::Plan;
use crate::{Topology, host_name};

/// Two pipes and a socket.
const FILES_PER_RANK: u64 = 3;
const FILES_OF_THE_PROXY: u64 = 32;
/// Shell scripts help themselves to the descriptors below this.
const LOWEST_PMI_FD: i32 = 10;
/// What a manager around the launcher may have set, and would mislead a rank.
const OUTER_VARIABLES: [&str; 4] = ["PMI_PORT", "PMI_ID", "PMI_JOBID", "PMI_SPAWNED"];

pub(super) struct Starter {
    plan: Plan,
    ranks: u32,
    /// The CPUs of each rank. Empty if they are not bound.
    shares: Vec<CpuSet>,
    /// Keeps free the number that every rank finds in `PMI_FD`.
    pmi_slot: OwnedFd,
    /// The limit that the user set, which the ranks get back.
    file_limit: Rlimit,
}

impl Starter {
    pub fn new(plan: Plan) -> Result<Self, Failure> {
        let (ranks, shares) = place(&plan).map_err(Failure::of_host)?;
        let file_limit = process::getrlimit(Resource::Nofile);
        let needed = u64::from(ranks) * FILES_PER_RANK + FILES_OF_THE_PROXY;
        if let Some(limit) = file_limit.maximum.filter(|&limit| limit < needed) {
            return Err(Failure::of_host(format!(
                "{ranks} ranks need {needed} open files, and the limit is {limit}; \
                 raise `ulimit -Hn` or start fewer ranks"
            )));
        }
        process::setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit })?;
        let pmi_slot = rustix::io::fcntl_dupfd_cloexec(io::stderr().as_fd(), LOWEST_PMI_FD)?;
        Ok(Self { plan, ranks, shares, pmi_slot, file_limit })
    }

    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// Starts `rank` in a process group of its own, and gives it with the far end of its PMI link.
    pub fn start(&mut self, rank: u32) -> Result<(Child, UnixStream), Failure> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = self.command(rank, &theirs).spawn();
        // Like other launchers, and unlike a shell, look in the working directory after `PATH`.
        let nearby = Path::new(".").join(&self.plan.program);
        if child.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound) && nearby.is_file() {
            self.plan.program = nearby.into();
            child = self.command(rank, &theirs).spawn();
        }
        Ok((child.map_err(|error| self.explain(rank, &error))?, ours))
    }

    fn command(&self, rank: u32, pmi: &UnixStream) -> Command {
        let (pmi, slot) = (pmi.as_raw_fd(), self.pmi_slot.as_raw_fd());
        let mut command = Command::new(&self.plan.program);
        command.args(&self.plan.args).process_group(0);
        command.stdin(if rank == 0 { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        for name in OUTER_VARIABLES {
            command.env_remove(name);
        }
        command.env("PMI_FD", slot.to_string());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", self.ranks.to_string());

        let (proxy, file_limit) = (process::getpid(), self.file_limit);
        let share = self.shares.get(rank as usize).copied();
        let prepare = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(proxy) {
                return Err(ErrorKind::BrokenPipe.into());
            }
            // SAFETY: both are open, and nothing uses the descriptor that is replaced.
            if unsafe { libc::dup2(pmi, slot) } < 0 {
                return Err(io::Error::last_os_error());
            }
            if let Some(cpus) = &share {
                // Some sandboxes forbid binding. The job is then slower, but still right.
                _ = sched_setaffinity(None, cpus);
            }
            Ok(process::setrlimit(Resource::Nofile, file_limit)?)
        };
        // SAFETY: `prepare` only makes system calls, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(prepare) };
        command
    }

    fn explain(&self, rank: u32, error: &io::Error) -> Failure {
        let program = Path::new(&self.plan.program);
        let cause = match error.kind() {
            ErrorKind::NotFound if program.is_file() => {
                "its interpreter is missing; check its `#!` line, also for a Windows line end"
                    .into()
            }
            ErrorKind::NotFound => "there is no such program; check its name and PATH".into(),
            ErrorKind::PermissionDenied => "it is not an executable file; check its mode".into(),
            ErrorKind::WouldBlock => {
                format!("no more processes are allowed after {rank} ranks; raise `ulimit -u`")
            }
            _ => error.to_string(),
        };
        let missing = error.kind() == ErrorKind::NotFound;
        Failure::Program {
            program: program.display().to_string(),
            host: host_name(),
            cause,
            missing,
        }
    }
}

/// How many ranks there are and the CPUs of each. hwloc is loaded only if the answer depends on it.
fn place(plan: &Plan) -> crate::Result<(u32, Vec<CpuSet>)> {
    // This is less than the affinity allows where a cgroup has a quota.
    let usable = std::thread::available_parallelism().map_or(1, NonZero::get);
    let binds = |ranks: usize| plan.bind && (2..=usable).contains(&ranks);
    let asked = plan.ranks.map(|ranks| ranks.get() as usize);
    if let Some(ranks) = asked.filter(|&ranks| !binds(ranks)) {
        return Ok((ranks as u32, Vec::new()));
    }
    let topology = Topology::load()?;
    let ranks = asked.unwrap_or(topology.cores.min(usable));
    let shares = topology.shares(ranks).filter(|_| binds(ranks)).unwrap_or_default();
    Ok((ranks as u32, shares.iter().map(|cpus| cpu_set(cpus)).collect()))
}

fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}
