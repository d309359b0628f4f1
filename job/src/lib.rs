//! Joining and leaving a job. The faces start here.
//!
//! This crate starts the transports, makes the runtime and its first communicators, and installs
//! the [hooks](weft_comm::hooks) through which communicators reach the tools and other jobs.

mod exit;
mod finalize;
mod in_process;
mod instance;
mod managed;
mod monitored_rank;
mod nics;
mod pause;
mod standard_streams;
mod thread_workers;
mod threads;
mod wakers;

use std::sync::Arc;

use weft_core::{Error, Members, Rank, Result, Worker, error, sim};
use weft_settings::Settings;
use weft_topology::HostMap;

pub use self::instance::{Instance, Model, Opened};
pub use self::managed::Member;
use weft_comm::hooks::Hooks;
use weft_comm::{Comm, Contexts, JobIdentity, Runtime};
use weft_dynamic::JobConnector;
use weft_pmi::Manager;
pub use weft_pmi::wait_until_output_is_read;
use weft_tools::{Recorder, check_collective};

/// One process's part in a job.
pub struct Job {
    /// Every process of the job.
    pub world: Comm,
    /// This process alone.
    pub alone: Comm,
    /// The intercommunicator to the processes that spawned this job, if any did. A face takes it
    /// from here.
    pub parents: Option<Comm>,
    recorder: Option<Arc<Recorder>>,
    pid: u32,
}

impl Job {
    /// Makes the runtime, with the hooks of the crates above `weft-comm`, and its two communicators.
    fn new(
        workers: Vec<Arc<Worker>>,
        (identity, rank): (JobIdentity, Rank),
        manager: Option<Arc<Manager>>,
        hosts: HostMap,
        settings: Settings,
    ) -> Result<Self> {
        let (recorder, size) = (Recorder::new(&settings, rank)?, hosts.ranks());
        let hooks = Hooks {
            check_collective,
            recorder: recorder.clone().map(|it| it as _),
            connector: Box::new(JobConnector::default()),
        };
        let runtime =
            Arc::new(Runtime::new(workers, (identity, rank), manager, hosts, settings, hooks)?);
        Ok(Self {
            world: Comm::with_members(&runtime, Contexts::WORLD, Members::range(0..size)),
            alone: Comm::with_members(&runtime, Contexts::ALONE, Members::range(rank..rank + 1)),
            parents: None,
            recorder,
            pid: std::process::id(),
        })
    }

    /// One rank of a simulated job of `size` ranks. Only calls that do not block may be made on it.
    /// With `sends_empty_data`, its collectives behave as those of a Rust program.
    pub fn simulated(
        process: &sim::Process,
        size: u32,
        settings: &Settings,
        sends_empty_data: bool,
    ) -> Result<Self> {
        let worker = Arc::clone(&process.worker);
        let hosts = process.network.with_model(|model| match &model.hosts[..] {
            [] => HostMap::blocks(size, model.ranks_per_host),
            hosts => HostMap::from_hosts(hosts),
        });
        let identity = JobIdentity { sends_empty_data, ..JobIdentity::default() };
        Self::new(vec![worker], (identity, process.rank), None, hosts, settings.clone())
    }

    /// Whether the caller is a forked copy of the rank, which is no part of the job.
    pub fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    /// This process's runtime.
    #[inline]
    pub fn runtime(&self) -> &Arc<Runtime> {
        self.world.runtime()
    }
}

fn other(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
