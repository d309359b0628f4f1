//! What all of a process's communicators share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use weft_collectives::CollConfig;
use weft_collectives::select::AlgorithmSettings;
use weft_core::{Context, DropReport, Error, Guard, PeerId, Result, Worker};
use weft_monitor::Monitor;
use weft_pmi::Manager;
use weft_settings::Settings;
use weft_topology::{CpuLocation, HostMap, Locality};
use weft_transport::EndpointInfo;

use crate::awaiter::Awaiters;
use crate::buffer_check::ReceiveBlocks;
use crate::buffered::SendBuffer;
use crate::connections::RemoteProcesses;
use crate::departures::Departures;
use crate::hooks::{Connector, Hooks};
use crate::recovery::Recovery;
use crate::registry::CommRegistry;
use crate::{Findings, JobIdentity, calls, is_point_to_point};

const TIME_TO_REPORT_A_DEATH: Duration = Duration::from_secs(1);

/// The state of one process of a job: its worker, its settings, and what it knows of other
/// processes.
pub struct Runtime {
    pub(crate) worker: Arc<Worker>,
    /// That one, and the thread workers.
    pub(crate) workers: Box<[Arc<Worker>]>,
    /// One for each worker.
    pub(crate) awaiters: Box<[Arc<Awaiters>]>,
    pub(crate) rank: PeerId,
    pub(crate) identity: JobIdentity,
    pub(crate) remote_processes: Mutex<RemoteProcesses>,
    /// Absent for a rank that shares its process with the others.
    pub(crate) manager: Option<Arc<Manager>>,
    pub(crate) send_buffer: Arc<SendBuffer>,
    pub(crate) receive_blocks: ReceiveBlocks,
    findings: Arc<Findings>,
    pub(crate) coll_config: Arc<CollConfig>,
    /// Where on its host the process is bound. It is read from hwloc when first needed.
    pub(crate) location: OnceLock<CpuLocation>,
    pub(crate) registry: Arc<CommRegistry>,
    pub(crate) hooks: Hooks,
    /// Absent unless the process joined a job as a program does.
    monitor: OnceLock<Monitor>,
    pub(crate) departures: Departures,
    /// How many generalized requests the program has yet to complete.
    pub(crate) open_promises: AtomicUsize,
    expects_threads: AtomicBool,
    is_finalizing: AtomicBool,
    serial: AtomicU64,
    settings: Settings,
}

impl Runtime {
    /// The runtime of the process `rank` of a job. The first of the `workers` is the default one. It has no
    /// communicator yet.
    pub fn new(
        workers: Vec<Arc<Worker>>,
        (identity, rank): (JobIdentity, PeerId),
        manager: Option<Arc<Manager>>,
        hosts: HostMap,
        settings: Settings,
        hooks: Hooks,
    ) -> Result<Self> {
        let (locality, algorithms) = (Locality::new(hosts), AlgorithmSettings::new(&settings)?);
        workers.iter().for_each(|worker| worker.name_calls_by(calls::current));
        let worker = Arc::clone(&workers[0]);
        if settings.check || settings.synchronous {
            worker.with(|it| *it.drop_report() = Some(DropReport::new(is_point_to_point)));
        }
        let findings = Arc::new(Findings::new(rank, &settings)?);
        if findings.is_lenient() {
            let findings = Arc::clone(&findings);
            worker.with(|it| {
                it.judge_types_by(Box::new(move |site, it| findings.judge_at(site, it)))
            });
        }
        let registry = Arc::default();
        Recovery::start(&workers, rank, &registry);
        Ok(Self {
            registry,
            hooks,
            monitor: OnceLock::new(),
            departures: Departures::default(),
            open_promises: AtomicUsize::new(0),
            expects_threads: AtomicBool::new(false),
            is_finalizing: AtomicBool::new(false),
            worker,
            awaiters: workers.iter().map(|_| Arc::default()).collect(),
            workers: workers.into(),
            rank,
            identity,
            remote_processes: Mutex::default(),
            manager,
            send_buffer: Arc::default(),
            receive_blocks: ReceiveBlocks::default(),
            findings,
            coll_config: Arc::new(CollConfig {
                locality,
                algorithms,
                segments: Default::default(),
            }),
            location: OnceLock::new(),
            serial: AtomicU64::new(0),
            settings,
        })
    }

    /// A number that this runtime has not given out before.
    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// The default worker.
    #[inline(always)]
    pub fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks this process's job has.
    pub fn job_size(&self) -> u32 {
        self.coll_config.locality.hosts().ranks()
    }

    /// What tells this process's job from others.
    pub fn identity(&self) -> JobIdentity {
        self.identity
    }

    /// The link to the process manager. A rank that shares its process with the others has none.
    pub fn manager(&self) -> Option<&Arc<Manager>> {
        self.manager.as_ref()
    }

    /// The monitor, which reports deaths and deadlocks. Only a program that has joined a job has one.
    pub fn monitor(&self) -> Option<&Monitor> {
        self.monitor.get()
    }

    /// Installs the monitor, once.
    pub fn set_monitor(&self, monitor: Monitor) {
        assert!(self.monitor.set(monitor).is_ok(), "a runtime has one monitor");
    }

    /// The [`Hooks::connector`] that this runtime was made with.
    pub fn connector(&self) -> &dyn Connector {
        &*self.hooks.connector
    }

    /// Says that several threads may make calls at once.
    pub fn expect_threads(&self) {
        self.expects_threads.store(true, Relaxed);
    }

    /// Whether a thread that is outside MPI may make a call while another waits.
    pub fn may_threads_call(&self) -> bool {
        (self.expects_threads.load(Relaxed)
            || self.guard().is_shared()
            || self.has_thread_workers())
            && !self.is_finalizing()
    }

    /// Says that this process has begun to leave its job.
    pub fn begin_finalizing(&self) {
        self.is_finalizing.store(true, Relaxed);
    }

    /// Whether this process has begun to leave its job.
    pub fn is_finalizing(&self) -> bool {
        self.is_finalizing.load(Relaxed)
    }

    /// Whether the program has a generalized request that it has yet to complete.
    pub fn has_open_promises(&self) -> bool {
        self.open_promises.load(Relaxed) > 0
    }

    /// Whether any process has been lost, or any two cannot reach each other.
    pub fn has_losses(&self) -> bool {
        self.registry.has_losses()
    }

    /// The job's dead ranks in order, and whether two of the others cannot reach each other.
    pub fn damage(&self) -> (Vec<PeerId>, bool) {
        self.registry.damage(self.job_size())
    }

    /// How many collective steps the communicators that this rank now has have started.
    pub fn collectives_started(&self) -> u64 {
        self.registry.collectives_started()
    }

    /// What a report calls the communicator that has `context`.
    pub fn label_of(&self, context: Context) -> String {
        self.registry.label_of(context)
    }

    /// Which of its job's programs this process runs, from 0.
    pub fn program_number(&self) -> u32 {
        self.manager.as_ref().map_or(0, |manager| manager.program_number())
    }

    /// `MPI_UNIVERSE_SIZE`: how many processes there is room for, this job's among them.
    pub fn universe_size(&self) -> u32 {
        self.manager.as_ref().map_or(self.job_size(), |manager| manager.universe_size())
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What overrides the choice of collective algorithms.
    pub fn algorithms(&self) -> &AlgorithmSettings {
        &self.coll_config.algorithms
    }

    /// How messages travel to the job's rank `peer`. This connects to the peer if need be.
    pub fn endpoint_info(&self, peer: PeerId) -> Result<EndpointInfo> {
        self.worker.with(|engine| engine.endpoint_info(peer))
    }

    /// The lock that lets one thread at a time into the engine.
    pub fn guard(&self) -> &Guard<impl Sized> {
        self.worker.guard()
    }

    /// Called by a process that is about to fail. If the cause may be a peer's death, this waits a
    /// moment, so that whoever monitors that peer can end the job with the real cause.
    pub fn yield_to_a_death(&self) {
        if self.misses_a_peer() {
            std::thread::sleep(TIME_TO_REPORT_A_DEATH);
            // On a busy host the end may be late, and each rank of the job would add its own message.
            self.monitor().iter().for_each(|monitor| monitor.exit_within(TIME_TO_REPORT_A_DEATH));
        }
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32) -> ! {
        match (self.monitor(), &self.manager) {
            (Some(monitor), _) => monitor.abort(code),
            (None, Some(manager)) => manager.abort(code),
            (None, None) => std::process::exit(code),
        }
    }

    /// What decides on the mistakes that checks find.
    pub fn findings(&self) -> &Arc<Findings> {
        &self.findings
    }

    /// Ends the whole job for an error that a check has found. With no monitor, as when ranks share
    /// a process, this returns the error instead.
    #[must_use]
    pub fn stop_for(&self, finding: Error) -> Error {
        match self.monitor() {
            Some(monitor) => monitor.abort_with(finding),
            None => finding,
        }
    }
}
