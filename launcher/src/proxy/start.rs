//! Starts the ranks of this host.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs};

use rustix::fs::Access;
use rustix::process::{self, Resource, Rlimit, Signal};
use weft_pmi::SOCKET_VARIABLE;
use weft_topology::{CpuSet, Level, Topology, cpu_list, host_name};

use super::gpus::{self, GpuShare};
use crate::Program;
use crate::abi::{Swap, lone_rank_guards};
use crate::failure::Failure;
use crate::proxy_protocol::HostPlan;

/// The proxy keeps two pipes and a socket for each rank.
const FILES_PER_RANK: u64 = 3;
const FILES_OF_THE_PROXY: u64 = 32;
/// Shell scripts use the descriptors below this for themselves.
const LOWEST_PMI_FD: i32 = 10;

// Wrapper scripts read the names of whichever launcher they were written for.
const RANK_VARIABLES: &[&str] = &["PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK"];
const SIZE_VARIABLES: &[&str] = &["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"];
const LOCAL_RANK_VARIABLES: &[&str] = &[
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_NODE_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
];
const LOCAL_SIZE_VARIABLES: &[&str] =
    &["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"];

pub(crate) struct RankStarter {
    pub plan: HostPlan,
    /// The CPUs of each of the plan's ranks. Empty if they are not bound.
    shares: Vec<Vec<usize>>,
    /// The GPUs of each. Empty if all ranks see all.
    gpus: Vec<GpuShare>,
    /// Keeps free the number that every rank finds in `PMI_FD`.
    pmi_slot: OwnedFd,
    /// The limit that the user set, which the ranks get back.
    file_limit: Rlimit,
    swap: Swap,
}

impl RankStarter {
    pub fn new(plan: HostPlan) -> Result<Self, Failure> {
        let shares = shares(&plan)?;
        let pmi_slot = rustix::io::fcntl_dupfd_cloexec(io::stderr().as_fd(), LOWEST_PMI_FD)?;
        let file_limit = process::getrlimit(Resource::Nofile);
        let swap = Swap::locate(plan.abi).map_err(Failure::of_host)?;
        let mut starter = Self { plan, shares, gpus: Vec::new(), pmi_slot, file_limit, swap };
        starter.gpus = starter.gpu_shares().map_err(Failure::of_host)?;
        for program in BTreeSet::from_iter(starter.plan.ranks.iter().map(|&(_, program)| program)) {
            starter.check_abi(&starter.plan.programs[program as usize])?;
        }
        Ok(starter)
    }

    /// The first rank's environment says which GPUs there are.
    fn gpu_shares(&self) -> Result<Vec<GpuShare>, String> {
        let Some((each, &(_, first))) = self.plan.binding.gpus.zip(self.plan.ranks.first()) else {
            return Ok(Vec::new());
        };
        let program = &self.plan.programs[first as usize];
        let mut lister = Command::new(env::current_exe().map_err(|error| error.to_string())?);
        lister.envs(self.passed_on(program).chain(&program.variables).cloned());
        let binding = |index| match self.shares.get(index) {
            Some(cpus) => CpuSet::from_iter(Vec::clone(cpus)),
            None => CpuSet::of_this_thread().unwrap_or_default(),
        };
        let bindings = Vec::from_iter((0..self.plan.ranks.len()).map(binding));
        gpus::shares(lister, |name| self.variable(program, name), &bindings, each.get() as usize)
    }

    fn check_abi(&self, program: &Program) -> Result<(), Failure> {
        let directory = self.directory_of(program)?;
        let Some(file) = self.locate(program, directory.as_deref()) else { return Ok(()) };
        let directory = directory.as_deref().unwrap_or(Path::new("."));
        let obstacle = self.swap.obstacle(&file, directory, &|name| self.for_rank(program, name));
        obstacle.map_or(Ok(()), |cause| Err(cannot_start(program, cause, false)))
    }

    /// Lets this process open as many files as its ranks need.
    pub fn raise_file_limit(&self) -> Result<(), Failure> {
        let (ranks, most) = (self.plan.ranks.len(), self.file_limit.maximum);
        let readers = self.plan.ranks.iter().filter(|it| self.plan.readers.contains(it.0));
        let needed =
            ranks as u64 * FILES_PER_RANK + readers.skip(1).count() as u64 + FILES_OF_THE_PROXY;
        if let Some(limit) = most.filter(|&limit| limit < needed) {
            return Err(Failure::of_host(format!(
                "{ranks} ranks need {needed} open files, and the limit is {limit}; \
                 raise `ulimit -Hn` or start fewer ranks"
            )));
        }
        Ok(process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
    }

    /// Gives this process the memory policy that its ranks are to inherit. If the user has named the ranks'
    /// CPUs, the process binds itself to those too, since a rank judges by its manager's CPUs whether the
    /// host is oversubscribed.
    pub fn confine(&self) -> Result<(), Failure> {
        if self.plan.binding.names_cpus() {
            _ = CpuSet::from_iter(self.shares.concat()).bind_this_thread();
        }
        self.plan.binding.memory.iter().try_for_each(|it| it.apply()).map_err(Failure::of_host)
    }

    /// A line for each rank that says where it may run.
    pub fn bindings(&self) -> impl Iterator<Item = String> {
        self.plan.ranks.iter().enumerate().map(|(index, (rank, _))| {
            let cpus =
                self.shares.get(index).map(|cpus| format!("bound to CPUs {}", cpu_list(cpus)));
            let gpus = self.gpus.get(index).map(|GpuShare { visible, pci_addresses }| {
                format!(", and has GPUs {} at {}", visible.1, pci_addresses.join(", "))
            });
            let (cpus, gpus) = (cpus.unwrap_or("not bound".into()), gpus.unwrap_or_default());
            format!("rank {rank} on {} is {cpus}{gpus}", host_name())
        })
    }

    /// Starts the plan's rank at `index`, and returns it with the proxy's end of its PMI socket. `finish`
    /// makes the last changes to the command.
    pub fn start(
        &self,
        index: usize,
        finish: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(Child, UnixStream), Failure> {
        let (ours, theirs) = UnixStream::pair()?;
        let (rank, program) = self.plan.ranks[index];
        let program = &self.plan.programs[program as usize];
        let directory = self.directory_of(program)?;
        let file = self.locate(program, directory.as_deref());

        let mut command = Command::new(file.as_deref().map_or(&*program.name, Path::as_os_str));
        command.arg0(&program.name).args(&program.args).envs(self.passed_on(program).cloned());
        // What a manager around the launcher has set would mislead a rank.
        for (name, _) in env::vars_os().filter(|(name, _)| is_of_a_manager(name)) {
            command.env_remove(name);
        }
        program.withheld.iter().for_each(|name| _ = command.env_remove(name));
        if let Some(directory) = &directory {
            command.current_dir(directory).env("PWD", directory);
        }
        command.envs(program.variables.iter().cloned());
        let given = |name: &str| self.for_rank(program, name);
        let guards = lone_rank_guards(self.plan.size, &given);
        for (name, value) in self.swap.variables(&given).into_iter().chain(guards) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(GpuShare { visible, pci_addresses }) = self.gpus.get(index) {
            command.env(&visible.0, &visible.1).env("WEFT_NEAR_GPU", &pci_addresses[0]);
        }
        command.env("PMI_FD", self.pmi_slot.as_raw_fd().to_string());
        let (local_rank, local_size) = (index as u32, self.plan.ranks.len() as u32);
        for (names, number) in [
            (RANK_VARIABLES, rank),
            (SIZE_VARIABLES, self.plan.size),
            (LOCAL_RANK_VARIABLES, local_rank),
            (LOCAL_SIZE_VARIABLES, local_size),
        ] {
            command.envs(names.iter().map(|name| (name, number.to_string())));
        }
        self.prepare(&mut command, index, &theirs);
        let _socket = pass_datagram_socket(&mut command)?;
        let child = finish(&mut command).spawn();
        Ok((child.map_err(|error| explain(program, file.is_some(), index, &error))?, ours))
    }

    fn prepare(&self, command: &mut Command, index: usize, pmi: &UnixStream) {
        let (pmi, slot) = (pmi.as_raw_fd(), self.pmi_slot.as_raw_fd());
        let (proxy, file_limit) = (process::getpid(), self.file_limit);
        let share = self.shares.get(index).map(|cpus| CpuSet::from_iter(cpus.iter().copied()));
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
                _ = cpus.bind_this_thread();
            }
            Ok(process::setrlimit(Resource::Nofile, file_limit)?)
        };
        // SAFETY: `prepare` only makes system calls, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(prepare) };
    }

    /// The working directory of `program`. It is `None` if this process is there already, or if the host
    /// lacks the launcher's directory.
    fn directory_of(&self, program: &Program) -> Result<Option<PathBuf>, Failure> {
        let launchers = &self.plan.directory;
        let Some(asked) = &program.directory else {
            let is_elsewhere = env::current_dir().is_ok_and(|it| it != *launchers);
            return Ok((is_elsewhere && launchers.is_dir()).then(|| launchers.clone()));
        };
        let directory = launchers.join(asked);
        let cannot =
            |cause| format!("the directory {} cannot be entered: {cause}", directory.display());
        fs::metadata(directory.join(".")).map_err(|cause| Failure::of_host(cannot(cause)))?;
        Ok(Some(directory))
    }

    /// What `program` gets of the launcher's variables, besides those that this process has inherited.
    fn passed_on(
        &self,
        program: &Program,
    ) -> impl DoubleEndedIterator<Item = &(OsString, OsString)> {
        // The ranks of a job must agree on weft's settings.
        let is_setting = |name: &OsString| name.as_encoded_bytes().starts_with(b"WEFT_");
        self.plan.environment.iter().filter(move |(name, _)| {
            program.passed_on.as_ref().is_none_or(|names| names.contains(name) || is_setting(name))
        })
    }

    /// The value that the user has given `program` for the variable `name`.
    fn variable(&self, program: &Program, name: &str) -> Option<OsString> {
        let given = self.passed_on(program).chain(&program.variables).rfind(|it| it.0 == name);
        given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
    }

    /// As [`variable`](Self::variable), but `None` if the variable is withheld from the ranks.
    fn for_rank(&self, program: &Program, name: &str) -> Option<OsString> {
        let is_set = program.variables.iter().any(|it| it.0 == name);
        self.variable(program, name)
            .filter(|_| is_set || !program.withheld.iter().any(|it| it == name))
    }

    /// Finds the program's file. Like other launchers, and unlike a shell, it looks in the working directory
    /// after `PATH`.
    fn locate(&self, program: &Program, directory: Option<&Path>) -> Option<PathBuf> {
        let path = self.variable(program, "PATH");
        let is_bare = !program.name.as_encoded_bytes().contains(&b'/');
        let searched = program.search_path.iter().chain(path.iter().filter(|_| is_bare));
        let nearby = directory.into_iter().chain([&*self.plan.directory]).map(PathBuf::from);
        let folders = searched.flat_map(env::split_paths).chain(nearby);
        let files = folders.map(|folder| self.plan.directory.join(folder).join(&program.name));
        let files: Vec<_> = files.filter(|file| file.is_file()).collect();
        let runnable = files.iter().find(|file| rustix::fs::access(*file, Access::EXEC_OK).is_ok());
        runnable.or(files.first()).cloned()
    }
}

/// Has the rank inherit a datagram socket of this network namespace. The result must outlive the start.
fn pass_datagram_socket(command: &mut Command) -> io::Result<OwnedFd> {
    let socket = rustix::io::fcntl_dupfd_cloexec(UnixDatagram::unbound()?, LOWEST_PMI_FD)?;
    let number = socket.as_raw_fd();
    command.env(SOCKET_VARIABLE, number.to_string());
    // SAFETY: the socket is open, and `fcntl` is allowed between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || match libc::fcntl(number, libc::F_SETFD, 0) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
    Ok(socket)
}

pub(crate) fn is_of_a_manager(variable: &OsStr) -> bool {
    ["PMI_", "PMIX_"]
        .iter()
        .any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn explain(program: &Program, exists: bool, started: usize, error: &io::Error) -> Failure {
    let cause = match error.kind() {
        ErrorKind::NotFound if exists => {
            "its interpreter is missing; check its `#!` line, also for a Windows line end".into()
        }
        ErrorKind::NotFound => "there is no such program; check its name and PATH".into(),
        ErrorKind::PermissionDenied => "it is not an executable file; check its mode".into(),
        ErrorKind::WouldBlock => {
            format!("no more processes are allowed after {started} ranks; raise `ulimit -u`")
        }
        _ => error.to_string(),
    };
    cannot_start(program, cause, error.kind() == ErrorKind::NotFound)
}

fn cannot_start(program: &Program, cause: String, missing: bool) -> Failure {
    let program = program.name.display().to_string();
    Failure::Program { program, host: host_name(), cause, missing }
}

/// The CPUs of each rank. hwloc is loaded only if the answer depends on it.
fn shares(HostPlan { ranks, binding, .. }: &HostPlan) -> Result<Vec<Vec<usize>>, Failure> {
    // This is less than the affinity allows where a cgroup has a quota.
    let usable = weft_process::usable_cpus();
    let binds = match binding.to {
        None => binding.width.is_some() || (2..=usable).contains(&ranks.len()),
        Some(level) => level != Level::Host,
    };
    if !binds && !binding.names_cpus() {
        return Ok(Vec::new());
    }
    let topology = Topology::load().map_err(Failure::of_host)?;
    topology.bindings(ranks.len(), binding).map_err(Failure::of_host)
}
