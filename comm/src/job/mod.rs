//! A process's entry into its job, and its exit.

mod exit;
mod in_process;
mod managed;
mod nics;

use std::sync::Arc;

use weft_core::{Data, Datatype, Error, Members, Result, error, sim};
use weft_launch::HostMap;
use weft_settings::Settings;

pub use self::managed::Member;
use crate::comm::Parts;
use crate::context::Contexts;
use crate::dynamic::Identity;
use crate::{Builtin, Comm, Op, Runtime};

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
    /// be made on it.
    pub fn simulated(process: &sim::Process, size: u32, settings: &Settings) -> Result<Self> {
        let endpoint = Arc::clone(&process.endpoint);
        let hosts = process.network.with_model(|model| match &model.hosts[..] {
            [] => HostMap::blocks(size, 1),
            hosts => HostMap::from_hosts(hosts),
        });
        Ok(Self::new(
            Runtime::new(
                endpoint,
                (Identity::default(), process.rank),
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

    /// Whether any process of the job, all of which call, passes `true`.
    pub fn any(&self, is_so: bool) -> Result<bool> {
        let mut word = u8::from(is_so);
        // SAFETY: the reduction ends before the word is read.
        let data = unsafe { Data::from_raw(&raw mut word, 1, Datatype::BYTE) }?;
        self.world.allreduce(None, data, Op::Builtin(Builtin::BitOr))?.run()?;
        Ok(word != 0)
    }

    /// Leaves the job, once all its processes are ready to. Nothing completes afterwards.
    pub fn finalize(&self) -> Result<()> {
        self.close()?;
        self.runtime().manager.as_ref().map_or(Ok(()), |it| it.finalize().map_err(other))
    }

    /// Closes the transports, once all processes are ready to. Nothing completes afterwards.
    pub fn close(&self) -> Result<()> {
        let runtime = self.runtime();
        runtime.end_relations();
        weft_launch::set_offspring_free();
        // Past this barrier every receive that anyone waited for is complete, and with it the
        // sends that were buffered or detached.
        Comm::new(runtime, Contexts::FAREWELL, self.world.parts()).barrier().run()?;
        let Some(manager) = &runtime.manager else { return Ok(()) };
        let fabric = runtime.endpoint.with(|engine| engine.close());
        fabric.shut_down(|idle| manager.fence(idle)).map_err(other)
    }
}

fn other(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
