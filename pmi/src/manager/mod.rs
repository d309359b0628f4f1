//! One interface to the process manager, whether it speaks PMI-1 or PMIx, or there is none.

mod cpus;
mod environment;
mod finalizer;
mod neighbours;
mod output;
mod release;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use weft_process::{detach, make_room_for_peers};
use weft_topology::{HostMap, host_name};

pub(crate) use environment::with_variable;
pub use environment::{started_by_a_manager, take_variable};
pub use neighbours::SOCKET_VARIABLE;
use output::OUTPUT_TIMEOUT;
pub use output::flush_c_stdout;
pub use output::wait_until_output_is_read;

use crate::client::PmiClient;
use crate::pmix::Pmix;
use crate::{Error, JOB_NAME_PREFIX, Result, abort_status};

/// With a rank and a piece number added, a key stays under PMI's 64 bytes.
const MAX_KEY_BYTES: usize = 32;
/// The fewest descriptors that a rank needs, and how many more the first rank of a host needs to monitor
/// each of the others.
const MIN_FILES_OF_A_RANK: u64 = 16;
const FILES_TO_MONITOR_A_PEER: u64 = 2;

/// A process's connection to its process manager. It gives the process's rank and the job's layout, and a
/// key-value store through which the ranks exchange addresses.
pub struct Manager {
    backend: Backend,
    job_name: String,
    rank: u32,
    size: u32,
    hosts: HostMap,
    is_oversubscribed: bool,
    release: Mutex<release::Release>,
    /// How many times the job has started MPI again. The number is part of each key.
    round: AtomicU32,
    /// The keys that this rank has put through PMIx, and whose values on this host are not yet kept.
    unkept_keys: Mutex<Vec<String>>,
}

enum Backend {
    /// A job of one, which keeps its own store.
    Alone(Mutex<HashMap<String, Vec<u8>>>),
    Pmi(PmiClient),
    Pmix(Box<Pmix>),
}

impl Manager {
    /// Joins the job that the environment names, or makes a job of one if it names none.
    ///
    /// The link becomes this process's own: it is closed on `exec`, and the variables that name it are
    /// removed from the environment. A program that a rank starts is therefore a job of one.
    pub fn from_env() -> Result<Self> {
        let (backend, rank, size) = environment::join()?;
        if !matches!(backend, Backend::Alone(_)) {
            output::buffer_c_stdout_by_lines();
        }
        let job_name = match &backend {
            Backend::Alone(_) => {
                format!("alone-{:08x}", getrandom::u32().unwrap_or(std::process::id()))
            }
            Backend::Pmi(client) => client.store_name().into(),
            Backend::Pmix(pmix) => pmix.namespace(),
        };
        let mut manager = Self {
            backend,
            job_name,
            rank,
            size,
            hosts: HostMap::blocks(size, size),
            is_oversubscribed: false,
            release: Mutex::default(),
            round: AtomicU32::new(0),
            unkept_keys: Mutex::default(),
        };
        if size > 1 {
            let mapping = match &manager.backend {
                Backend::Alone(_) => None,
                Backend::Pmi(client) => client.mapping()?,
                Backend::Pmix(pmix) => {
                    pmix.get_bytes(None, "pmix.anlmap").and_then(|it| it.try_into().ok())
                }
            };
            // For a distribution that its mapping cannot express, SLURM wrongly says that each task has its
            // own node.
            let is_possible = |it: &HostMap| {
                manager.is_weft()
                    || cpus::of_slurm_step("SLURM_STEP_NUM_NODES", size)
                        .is_none_or(|nodes| it.host_count() as usize <= nodes)
            };
            manager.hosts = match mapping
                .and_then(|text| HostMap::from_mapping(&text, size))
                .filter(is_possible)
            {
                Some(hosts) => hosts,
                None => manager.hosts_by_name()?,
            };
            let ranks_here = manager.hosts.ranks_on(manager.hosts.host_of(rank)).count();
            make_room_for_job(size, ranks_here, manager.leads_host())?;
            manager.is_oversubscribed = cpus::fewer_than(ranks_here, manager.socket(), size);
        }
        Ok(manager)
    }

    /// The manager's name for the job, with the round if the job has started again. Each round has its own
    /// name, since a child that a rank has forked may still hold the sockets that are named after an earlier
    /// round.
    pub fn round_name(&self) -> String {
        match self.round.load(Relaxed) {
            0 => self.job_name.clone(),
            round => format!("{}.restart{round}", self.job_name),
        }
    }

    /// Whether this is the first rank of its host.
    pub fn leads_host(&self) -> bool {
        self.hosts.first_on(self.hosts.host_of(self.rank)) == self.rank
    }

    /// Whether the manager is weft's own launcher.
    pub fn is_weft(&self) -> bool {
        self.job_name.starts_with(JOB_NAME_PREFIX)
    }

    /// Whether the manager is `srun`, which names a job by its number and that of its step.
    pub fn is_slurm(&self) -> bool {
        let numbers = self.job_name.strip_prefix("slurm.pmix.").unwrap_or(&self.job_name);
        std::env::var("SLURM_JOB_ID").is_ok_and(|id| numbers.starts_with(&format!("{id}.")))
    }

    /// The socket to the manager, if the manager speaks PMI-1.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if let Backend::Pmi(client) = &self.backend { Some(client.as_fd()) } else { None }
    }

    /// Which of the job's programs this process runs, from 0.
    pub fn program_number(&self) -> u32 {
        let told = match &self.backend {
            Backend::Alone(_) => None,
            Backend::Pmi(client) => client.program_number(),
            Backend::Pmix(pmix) => pmix.number("pmix.appnum"),
        };
        told.unwrap_or(0)
    }

    /// How many processes the job has room for, including its own ranks.
    pub fn universe_size(&self) -> u32 {
        let told = match &self.backend {
            Backend::Alone(_) => Some(weft_process::usable_cpus() as u32),
            Backend::Pmi(client) => client.universe_size(),
            Backend::Pmix(pmix) => pmix.number("pmix.univ.size"),
        };
        told.unwrap_or(0).max(self.size)
    }

    /// The CPUs that the manager had to hand out on this host, or `None` without a manager.
    pub fn cpus(&self) -> Option<weft_process::CpuSet> {
        (!matches!(self.backend, Backend::Alone(_))).then(|| cpus::of_manager(self.socket()))?
    }

    /// This process's number in the job, from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many processes the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Which ranks share a host.
    pub fn hosts(&self) -> &HostMap {
        &self.hosts
    }

    /// Whether this host has more ranks than the CPUs that affinity and cgroup give them together.
    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    /// This rank's index among the ranks of its host, if they are unbound and outnumber their CPUs. Such
    /// ranks use the index to spread themselves evenly over the CPUs.
    pub fn cpu_slot(&self) -> Option<usize> {
        let here = || self.hosts.ranks_on(self.hosts.host_of(self.rank));
        let has_slot = self.is_oversubscribed && cpus::are_shared_by(here().count(), self.socket());
        if has_slot { here().position(|it| it == self.rank) } else { None }
    }

    /// Where a second thread of this rank may run, if this host has two CPUs for each rank.
    pub fn spare_cpus(&self) -> Option<weft_process::CpuSet> {
        let ranks_here = self.hosts.ranks_on(self.hosts.host_of(self.rank)).count();
        cpus::spare(ranks_here, self.socket(), self.hosts.ranks())
    }

    /// Publishes this rank's `value`, which all can [`get`](Self::get) after the next fence.
    ///
    /// A key is 1 to 32 letters, digits, `-` or `_`. A rank puts each key once.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        if let Backend::Pmix(_) = self.backend {
            self.unkept_keys.lock().push(key.into());
        }
        let key = self.key_of_rank(self.rank, key)?;
        match &self.backend {
            Backend::Alone(store) => drop(store.lock().insert(key, value.into())),
            Backend::Pmi(client) => client.put_bytes(&key, value)?,
            Backend::Pmix(pmix) => pmix.put_bytes(&key, value)?,
        }
        Ok(())
    }

    /// Waits until every rank has called this, and calls `idle` meanwhile, at first every millisecond.
    ///
    /// `idle` and other threads may [`get`](Self::get) what an earlier fence made visible.
    pub fn fence(&self, idle: impl FnMut()) -> Result<()> {
        match &self.backend {
            Backend::Alone(_) => Ok(()),
            Backend::Pmi(client) => client.barrier(idle),
            Backend::Pmix(pmix) => pmix.barrier(idle),
        }
    }

    /// What `rank` put under `key` before a fence. A value of up to 700 bytes takes one request, for which weft's
    /// own manager may have to ask the rank's host.
    pub fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.get_by(rank, key, None)
    }

    /// As [`get`](Self::get), but under weft's own manager the value is absent if its host has not answered by
    /// the `deadline`. The link is then free for other requests.
    pub fn get_by(&self, rank: u32, key: &str, deadline: Option<Instant>) -> Result<Vec<u8>> {
        let full_key = self.key_of_rank(rank, key)?;
        let value = match &self.backend {
            Backend::Alone(store) => store.lock().get(&full_key).cloned(),
            Backend::Pmi(_) if rank >= self.size => None,
            Backend::Pmi(client) => {
                client.get_bytes(self.hosts.host_of(rank), &full_key, deadline)?
            }
            Backend::Pmix(pmix) => pmix.get_bytes(Some(rank), &full_key),
        };
        value.ok_or_else(|| Error::Absent { rank, key: key.into() })
    }

    /// Ends the whole job with `code`, whatever other threads are doing.
    ///
    /// C's `stdout` is flushed, but exit handlers do not run: they might call MPI.
    pub fn abort(&self, code: i32) -> ! {
        flush_c_stdout();
        let status = abort_status(code).into();
        // Hydra exits with the code as it is, and 256 would read as success.
        let code = if code % 256 == 0 { status } else { code };
        if !matches!(self.backend, Backend::Alone(_)) {
            wait_until_output_is_read();
        }
        match &self.backend {
            Backend::Alone(_) => {}
            Backend::Pmi(client) => client.abort(code),
            Backend::Pmix(pmix) => pmix.abort(code),
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status) }
    }

    /// Exits with `status`, as all ranks of the job are doing. weft's own manager prints `message`, unless
    /// they are empty or it already knows a cause.
    pub fn exit_with(&self, status: u8, message: &str) -> ! {
        // Another thread flushes `stdout`, since its reader may have stalled, or its lock may be held.
        let (done, flushed) = std::sync::mpsc::channel::<()>();
        _ = detach("weft-exit", move || {
            flush_c_stdout();
            drop(done);
        });
        _ = flushed.recv_timeout(OUTPUT_TIMEOUT);
        match &self.backend {
            Backend::Pmi(client) if self.is_weft() => client.end(status, message),
            // After an abort, `srun` would kill the other ranks and exit with the code of that kill.
            _ if self.is_slurm() => {}
            _ => self.abort(status.into()),
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status.into()) }
    }

    /// Builds the host map for a manager that gives none. Rank 0 collects the names of all ranks' hosts, and
    /// publishes the map.
    fn hosts_by_name(&self) -> Result<HostMap> {
        const KEYS: [&str; 2] = ["_host-name", "_hosts"];
        self.put(KEYS[0], host_name().as_bytes())?;
        self.fence(|| ())?;
        if self.rank == 0 {
            let mut numbers = HashMap::new();
            let hosts = (0..self.size).map(|rank| {
                let unused = numbers.len() as u32;
                Ok(*numbers.entry(self.get(rank, KEYS[0])?).or_insert(unused))
            });
            self.put(KEYS[1], HostMap::mapping_of(&hosts.collect::<Result<Vec<_>>>()?).as_bytes())?;
        }
        self.fence(|| ())?;
        let hosts =
            HostMap::from_mapping(&String::from_utf8_lossy(&self.get(0, KEYS[1])?), self.size);
        hosts.ok_or_else(|| Error::Protocol("it returned a damaged list of hosts".into()))
    }

    fn key_of_rank(&self, rank: u32, key: &str) -> Result<String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.bytes().all(plain) {
            return Err(Error::Key(key.into()));
        }
        Ok(match self.round.load(Relaxed) {
            0 => format!("{key}.{rank}"),
            round => format!("{round}.{key}.{rank}"),
        })
    }
}

/// Raises the limit on open files for a rank of a job of `size`. Fails if the hard limit is certain to be
/// too low.
fn make_room_for_job(size: u32, ranks_here: usize, leads_host: bool) -> Result<()> {
    make_room_for_peers(size as usize);
    let needed = MIN_FILES_OF_A_RANK + ranks_here as u64 * FILES_TO_MONITOR_A_PEER;
    match getrlimit(Resource::Nofile).maximum.filter(|&limit| leads_host && limit < needed) {
        Some(limit) => Err(Error::FileLimit { ranks: ranks_here, needed, limit }),
        None => Ok(()),
    }
}
