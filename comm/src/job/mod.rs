//! A process's entry into its job, and its exit.

mod activity;
mod exit;
mod farewell;
mod helpers;
mod in_process;
mod managed;
mod nics;
mod pause;
mod standard_streams;
mod ward;

use std::sync::Arc;

use weft_core::{Error, Members, Result, error, sim};
use weft_settings::Settings;
use weft_topology::HostMap;

pub(crate) use self::activity::is_point_to_point;
pub(crate) use self::helpers::Helpers;
pub use self::managed::Member;
pub(crate) use self::pause::Pauses;
use crate::comm::Parts;
use crate::context::Contexts;
use crate::dynamic::Identity;
use crate::{Comm, Runtime};

/// One process's part in a job.
pub struct Job {
    /// Every process of the job.
    pub world: Comm,
    /// This process alone.
    pub alone: Comm,
    /// Joins the job to those that spawned it, if any did. It is for a face to take.
    pub parents: Option<Comm>,
}

impl Job {
    fn new(runtime: Runtime, size: u32) -> Self {
        let (rank, runtime) = (runtime.rank, Arc::new(runtime));
        Self {
            world: Comm::new(
                &runtime,
                Contexts::WORLD,
                Parts::of_one_group(Members::range(0..size), rank),
            ),
            alone: Comm::new(
                &runtime,
                Contexts::ALONE,
                Parts::of_one_group(Members::range(rank..rank + 1), 0),
            ),
            parents: None,
        }
    }

    /// The part of one rank of a simulated job of `size` ranks. Only calls that do not block may
    /// be made on it. With `sends_empty_data`, its collectives are those of a Rust program.
    pub fn simulated(
        process: &sim::Process,
        size: u32,
        settings: &Settings,
        sends_empty_data: bool,
    ) -> Result<Self> {
        let worker = Arc::clone(&process.worker);
        let hosts = process.network.with_model(|model| match &model.hosts[..] {
            [] => HostMap::blocks(size, 1),
            hosts => HostMap::from_hosts(hosts),
        });
        Ok(Self::new(
            Runtime::new(
                worker,
                (Identity { sends_empty_data, ..Identity::default() }, process.rank),
                None,
                hosts,
                settings.clone(),
            )?,
            size,
        ))
    }

    /// This process.
    #[inline]
    pub fn runtime(&self) -> &Arc<Runtime> {
        self.world.runtime()
    }
}

fn other(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
