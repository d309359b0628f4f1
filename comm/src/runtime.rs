//! What all of a process's communicators share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use weft_collectives::CollConfig;
use weft_collectives::select::AlgorithmSettings;
use weft_core::{DropReport, Error, Guard, PeerId, Result, Worker};
use weft_monitor::Monitor;
use weft_pmi::Manager;
use weft_settings::Settings;
use weft_topology::{HostMap, Locality, Place};
use weft_transport::EndpointInfo;

use crate::buffered::SendBuffer;
use crate::calls::{self, Recorder};
use crate::dynamic::{Identity, Relations};
use crate::job::{Helpers, Pauses, is_point_to_point};
use crate::register::Register;

const TIME_TO_REPORT_A_DEATH: Duration = Duration::from_secs(1);

/// One process of a job.
pub struct Runtime {
    pub(crate) worker: Arc<Worker>,
    pub(crate) rank: PeerId,
    pub(crate) identity: Identity,
    pub(crate) relations: Relations,
    /// Absent for a rank that shares its process with the others.
    pub(crate) manager: Option<Arc<Manager>>,
    pub(crate) send_buffer: Arc<SendBuffer>,
    pub(crate) coll_config: Arc<CollConfig>,
    /// Read from hwloc when first asked for.
    pub(crate) place: OnceLock<Place>,
    pub(crate) register: Register,
    pub(crate) recorder: Option<Box<Recorder>>,
    /// Absent unless the process joined a job as a program does.
    pub(crate) watch: OnceLock<Monitor>,
    pub(crate) helpers: Helpers,
    pub(crate) pauses: Pauses,
    serial: AtomicU64,
    settings: Settings,
}

impl Runtime {
    pub(crate) fn new(
        worker: Arc<Worker>,
        (identity, rank): (Identity, PeerId),
        manager: Option<Arc<Manager>>,
        hosts: HostMap,
        settings: Settings,
    ) -> Result<Self> {
        let (locality, algorithms) = (Locality::new(hosts), AlgorithmSettings::new(&settings)?);
        worker.name_calls_by(calls::current);
        if settings.check || settings.synchronous {
            worker.with(|it| *it.drop_report() = Some(DropReport::new(is_point_to_point)));
        }
        Ok(Self {
            register: Register::default(),
            recorder: Recorder::new(&settings, rank)?,
            watch: OnceLock::new(),
            helpers: Helpers::default(),
            pauses: Pauses::default(),
            worker,
            rank,
            identity,
            relations: Relations::default(),
            manager,
            send_buffer: Arc::default(),
            coll_config: Arc::new(CollConfig { locality, algorithms }),
            place: OnceLock::new(),
            serial: AtomicU64::new(0),
            settings,
        })
    }

    /// A number that it has not given before.
    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// The worker that carries this process's messages.
    #[inline(always)]
    pub fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub(crate) fn job_size(&self) -> u32 {
        self.coll_config.locality.hosts().ranks()
    }

    /// Which of its job's programs this process runs, from 0.
    pub fn program_number(&self) -> u32 {
        self.manager.as_ref().map_or(0, |manager| manager.program_number())
    }

    /// How many processes there is room for, this job's among them.
    pub fn universe_size(&self) -> u32 {
        self.manager.as_ref().map_or(self.job_size(), |manager| manager.universe_size())
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How messages travel to the job's rank `peer`. It connects if need be.
    pub fn endpoint_info(&self, peer: PeerId) -> Result<EndpointInfo> {
        self.worker.with(|engine| engine.endpoint_info(peer))
    }

    /// What lets one thread at a time into the engine.
    pub fn guard(&self) -> &Guard<impl Sized> {
        self.worker.guard()
    }

    /// For a process that is about to fail. If that may be because a peer has died, it first gives
    /// whoever watches that peer the time to end the job with the real cause.
    pub fn yield_to_a_death(&self) {
        if self.worker.with(|engine| engine.misses_a_peer()) {
            std::thread::sleep(TIME_TO_REPORT_A_DEATH);
        }
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32) -> ! {
        match (self.watch.get(), &self.manager) {
            (Some(watch), _) => watch.abort(code),
            (None, Some(manager)) => manager.abort(code),
            (None, None) => std::process::exit(code),
        }
    }

    /// Ends the whole job for what a check has found. Ranks that share a process get it back instead.
    #[must_use]
    pub fn stop_for(&self, finding: Error) -> Error {
        match self.watch.get() {
            Some(watch) => watch.stop_for(finding),
            None => finding,
        }
    }
}
