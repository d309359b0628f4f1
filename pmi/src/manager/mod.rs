//! A process's link to whatever started it.

mod cpus;
mod environment;
mod neighbours;
mod output;
mod release;
mod stand_in;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use weft_process::{detach, make_room_for_peers};
use weft_topology::{HostMap, host_name};

pub(crate) use environment::with_variable;
pub use environment::{started_by_a_manager, take_variable};
pub use neighbours::SOCKET_VARIABLE;
use output::OUTPUT_PATIENCE;
pub use output::flush_c_stdout;
pub use output::wait_until_output_is_read;

use crate::client::Client;
use crate::pmix::Pmix;
use crate::{Error, JOB_NAME_PREFIX, PROCESS_MAPPING, Result, abort_status};

/// With a rank and a piece number added, a key stays under PMI's 64 bytes.
const MAX_KEY_BYTES: usize = 32;
/// The least that a rank needs, and that the first of a host needs to watch each of the others.
const LEAST_OF_A_RANK: u64 = 16;
const LEAST_TO_WATCH_A_PEER: u64 = 2;

/// This process's place in its job, and a store through which the ranks swap addresses.
pub struct Manager {
    link: Link,
    job_name: String,
    rank: u32,
    size: u32,
    hosts: HostMap,
    crowded: bool,
    release: Mutex<release::Release>,
    /// How often the job has started again. It is a part of each key.
    round: AtomicU32,
    /// The keys that this rank has put through PMIx, and whose values on this host are not yet kept.
    unkept_keys: Mutex<Vec<String>>,
}

enum Link {
    /// A job of one, which keeps its own store.
    Alone(Mutex<HashMap<String, Vec<u8>>>),
    Pmi(Client),
    Pmix(Box<Pmix>),
}

impl Manager {
    /// Joins the job that the environment names, or makes a job of one if it names none.
    ///
    /// The link becomes this process's own: it is closed on `exec`, and the variables that name it are
    /// removed from the environment. A program that a rank starts is therefore a job of one.
    pub fn from_env() -> Result<Self> {
        let (link, rank, size) = environment::join()?;
        if !matches!(link, Link::Alone(_)) {
            output::buffer_c_stdout_by_lines();
        }
        let job_name = match &link {
            Link::Alone(_) => {
                format!("alone-{:08x}", getrandom::u32().unwrap_or(std::process::id()))
            }
            Link::Pmi(client) => client.store_name().into(),
            Link::Pmix(pmix) => pmix.namespace(),
        };
        let mut manager = Self {
            link,
            job_name,
            rank,
            size,
            hosts: HostMap::blocks(1, 1),
            crowded: false,
            release: Mutex::default(),
            round: AtomicU32::new(0),
            unkept_keys: Mutex::default(),
        };
        if size > 1 {
            let mapping = match &manager.link {
                Link::Alone(_) => None,
                Link::Pmi(client) => client.get_text(PROCESS_MAPPING)?,
                Link::Pmix(pmix) => {
                    pmix.get_bytes(None, "pmix.anlmap").and_then(|it| it.try_into().ok())
                }
            };
            // For a distribution that it has no words for, SLURM says that each task has its own node.
            let is_possible = |it: &HostMap| {
                cpus::of_slurm_step("SLURM_STEP_NUM_NODES", size)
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
            manager.crowded = cpus::fewer_than(ranks_here, manager.socket(), size);
        }
        Ok(manager)
    }

    /// What the manager calls the job, with the round if it has started again. A child that a rank has
    /// forked may still hold the sockets that are named after an earlier round.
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

    pub fn is_weft(&self) -> bool {
        self.job_name.starts_with(JOB_NAME_PREFIX)
    }

    /// Whether it is `srun`, which names a job by its number and that of its step.
    pub fn is_slurm(&self) -> bool {
        let numbers = self.job_name.strip_prefix("slurm.pmix.").unwrap_or(&self.job_name);
        std::env::var("SLURM_JOB_ID").is_ok_and(|id| numbers.starts_with(&format!("{id}.")))
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if let Link::Pmi(client) = &self.link { Some(client.as_fd()) } else { None }
    }

    /// Which of the job's programs this process runs, from 0.
    pub fn program_number(&self) -> u32 {
        let told = match &self.link {
            Link::Alone(_) => None,
            Link::Pmi(client) => client.program_number(),
            Link::Pmix(pmix) => pmix.number("pmix.appnum"),
        };
        told.unwrap_or(0)
    }

    /// How many processes there is room for, these among them.
    pub fn universe_size(&self) -> u32 {
        let told = match &self.link {
            Link::Alone(_) => std::thread::available_parallelism().ok().map(|it| it.get() as u32),
            Link::Pmi(client) => client.universe_size(),
            Link::Pmix(pmix) => pmix.number("pmix.univ.size"),
        };
        told.unwrap_or(0).max(self.size)
    }

    /// The CPUs that the manager had to give out on this host, if there is one.
    pub fn cpus(&self) -> Option<rustix::thread::CpuSet> {
        (!matches!(self.link, Link::Alone(_))).then(|| cpus::of_manager(self.socket()))?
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
    pub fn crowded(&self) -> bool {
        self.crowded
    }

    /// This rank's number among those of its host, if they outnumber CPUs on any of which it may run.
    pub fn seat(&self) -> Option<usize> {
        let here = || self.hosts.ranks_on(self.hosts.host_of(self.rank));
        let has_seat = self.crowded && cpus::are_shared_by(here().count(), self.socket());
        if has_seat { here().position(|it| it == self.rank) } else { None }
    }

    /// Publishes this rank's `value`, which all can [`get`](Self::get) after the next fence.
    ///
    /// A key is 1 to 32 letters, digits, `-` or `_`. A rank puts each key once.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        if let Link::Pmix(_) = self.link {
            self.unkept_keys.lock().push(key.into());
        }
        let key = self.key_of_rank(self.rank, key)?;
        match &self.link {
            Link::Alone(store) => drop(store.lock().insert(key, value.into())),
            Link::Pmi(client) => client.put_bytes(&key, value)?,
            Link::Pmix(pmix) => pmix.put_bytes(&key, value)?,
        }
        Ok(())
    }

    /// Waits until every rank has called this, and calls `idle` meanwhile, at first every millisecond.
    ///
    /// `idle` and other threads may [`get`](Self::get) what an earlier fence made visible.
    pub fn fence(&self, idle: impl FnMut()) -> Result<()> {
        match &self.link {
            Link::Alone(_) => Ok(()),
            Link::Pmi(client) => client.barrier(idle),
            Link::Pmix(pmix) => pmix.barrier(idle),
        }
    }

    /// What `rank` put under `key` before a fence. A value of up to 700 bytes takes one request.
    pub fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let full_key = self.key_of_rank(rank, key)?;
        let value = match &self.link {
            Link::Alone(store) => store.lock().get(&full_key).cloned(),
            Link::Pmi(client) => client.get_bytes(&full_key)?,
            Link::Pmix(pmix) => pmix.get_bytes(Some(rank), &full_key),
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
        if !matches!(self.link, Link::Alone(_)) {
            wait_until_output_is_read();
        }
        match &self.link {
            Link::Alone(_) => {}
            Link::Pmi(client) => client.abort(code),
            Link::Pmix(pmix) => pmix.abort(code),
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status) }
    }

    /// Exits with `status`, as all ranks of the job are doing. weft's own manager says `words`, if there
    /// are any, unless it already knows a cause.
    pub fn leave_for(&self, status: u8, words: &str) -> ! {
        // Its reader may have stalled, or another thread may hold it.
        let (done, flushed) = std::sync::mpsc::channel::<()>();
        _ = detach("weft-fate", move || {
            flush_c_stdout();
            drop(done);
        });
        _ = flushed.recv_timeout(OUTPUT_PATIENCE);
        match &self.link {
            Link::Pmi(client) if self.is_weft() => client.end(status, words),
            // It would kill the others, and exit with the code of that.
            _ if self.is_slurm() => {}
            _ => self.abort(status.into()),
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status.into()) }
    }

    /// For a manager that does not say where it put the ranks. Rank 0 asks for every host's name, and
    /// tells the others what it has found.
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

/// For a rank of a job of `size`. It fails if the hard limit is certain to be too low.
fn make_room_for_job(size: u32, ranks_here: usize, leads_host: bool) -> Result<()> {
    make_room_for_peers(size as usize);
    let needed = LEAST_OF_A_RANK + ranks_here as u64 * LEAST_TO_WATCH_A_PEER;
    match getrlimit(Resource::Nofile).maximum.filter(|&limit| leads_host && limit < needed) {
        Some(limit) => Err(Error::FileLimit { ranks: ranks_here, needed, limit }),
        None => Ok(()),
    }
}
