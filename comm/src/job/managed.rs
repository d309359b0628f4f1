//! Joining the job that a process manager started.

use std::sync::Arc;
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use weft_core::{Directory, Endpoint, Introduction, PeerId, Result};
use weft_launch::{Binding, Machine, Manager};
use weft_settings::{LogLevel, Settings};
use weft_transport::Fabric;

use super::{Job, other};
use crate::Runtime;

const CARD_KEY: &str = "card";

impl Job {
    /// Joins the job that this process was started in; with none, it is a job of one.
    /// An error is reported as that of `call`.
    pub fn join(call: &'static str) -> Result<Self> {
        let manager = Arc::new(Manager::from_env().map_err(other)?);
        Self::join_through(&manager).map_err(|error| error.at(manager.rank(), call))
    }

    fn join_through(manager: &Arc<Manager>) -> Result<Self> {
        let (settings, unknown_names) = Settings::from_env().map_err(other)?;
        log_to_stderr(settings.log);
        if manager.rank() == 0 {
            unknown_names.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let fabric = Fabric::start(&settings, manager.hosts().host_count() > 1).map_err(other)?;
        manager.put(CARD_KEY, &fabric.card()).and_then(|()| manager.fence(|| {})).map_err(other)?;
        let is_crowded = manager.crowded();
        let directory =
            Published { is_crowded, manager: Arc::clone(manager), started: Instant::now() };
        let endpoint = Arc::new(Endpoint::new(fabric, Box::new(directory), &settings));
        let (rank, hosts) = (manager.rank(), manager.hosts().clone());
        let runtime = Runtime::new(endpoint, rank, Some(Arc::clone(manager)), hosts, settings)?;
        let job = Self::new(runtime, manager.size());
        job.runtime().block_on(job.survey(Binding::current(), is_crowded, Machine::load))?;
        Ok(job)
    }
}

/// A program that has installed a subscriber of its own gets our events there instead.
fn log_to_stderr(level: LogLevel) {
    let level = match level {
        LogLevel::Off => return,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
    _ = subscriber.with_max_level(level).try_init();
}

/// Asks the process manager for a peer's card when it is first needed.
struct Published {
    manager: Arc<Manager>,
    is_crowded: bool,
    started: Instant,
}

impl Directory for Published {
    fn introduce(&mut self, peer: PeerId) -> Result<Introduction> {
        let (hosts, rank) = (self.manager.hosts(), self.manager.rank());
        Ok(Introduction {
            card: self.manager.get(peer, CARD_KEY).map_err(other)?,
            known_as: rank,
            same_host: hosts.host_of(peer) == hosts.host_of(rank),
        })
    }

    fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }
}
