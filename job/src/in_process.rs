//! A whole job inside one process: a thread for each rank, over real shared memory.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use weft_core::{
    AddressBook, CpuSharing, PeerAddress, PeerId, Platform, Result, Worker, WorkerId, error,
};
use weft_settings::{Settings, TransportChoice};
use weft_topology::HostMap;
use weft_transport::{Fabric, JobLayout};

use crate::{Job, other};
use weft_comm::JobIdentity;

/// Each rank takes a thread and three descriptors.
const MAX_RANKS: usize = 256;

impl Job {
    /// Runs `program` on `size` ranks, and returns their results in rank order.
    ///
    /// The first rank to fail or panic makes every call of the others fail. This function then
    /// fails or panics as that rank did.
    pub fn in_process<T: Send, E: From<weft_core::Error> + Send>(
        size: usize,
        settings: &Settings,
        program: impl Fn(&Self) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let jobs = Self::side_by_side(size, settings)?;
        let first_to_fail = OnceLock::new();
        let run_rank = |job: &Self| {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let result = program(job)?;
                Ok(job.finalize().map(|()| result)?)
            }));
            let rank = job.world.rank();
            if !matches!(outcome, Ok(Ok(_))) && first_to_fail.set(rank as usize).is_ok() {
                // All ranks stop copying before any gets its buffers back.
                let workers = || jobs.iter().map(|job| job.world.worker());
                workers().for_each(|it| it.with(|engine| engine.halt()));
                let error = error!(ProcAborted, "rank {rank} has failed");
                workers().for_each(|it| it.with(|engine| engine.isolate(&error)));
            }
            outcome
        };
        let mut outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = jobs.iter().map(|job| scope.spawn(|| run_rank(job))).collect();
            threads.into_iter().map(|thread| thread.join().flatten()).collect()
        });
        jobs.iter().for_each(|job| job.world.worker().stop_progress_thread());
        // Ends the tasks of abandoned requests, which would otherwise keep their rank alive.
        jobs.iter().for_each(|job| job.world.worker().with(|engine| engine.halt()));
        for job in &jobs {
            let error = error!(Other, "the job has ended");
            job.world.worker().with(|engine| engine.isolate(&error));
            job.world.worker().run_tasks();
        }
        outcomes.swap(0, first_to_fail.into_inner().unwrap_or(0));
        outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|it| resume_unwind(it))).collect()
    }

    fn side_by_side(size: usize, settings: &Settings) -> Result<Vec<Self>> {
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(error!(Arg, "a process cannot hold {size} ranks: use 1 to {MAX_RANKS}"));
        }
        crate::standard_streams::reserve();
        // A network card would go on writing into the buffers of a rank that was halted.
        let settings = Settings { transport: TransportChoice::Shm, ..settings.clone() };
        let layout = JobLayout::on_one_host(size);
        let fabrics = (0..size).map(|_| Fabric::start(&settings, &layout).map_err(other));
        let fabrics = fabrics.collect::<Result<Vec<_>>>()?;
        let addresses: Arc<[_]> = fabrics.iter().map(Fabric::address).collect();
        let identity = JobIdentity::new()?;
        // Tests run side by side, so one CPU for each rank is not enough.
        let is_oversubscribed = 2 * size > weft_process::usable_cpus();
        let cpus = CpuSharing { is_oversubscribed, ..CpuSharing::default() };
        let jobs = (0..).zip(fabrics).map(|(rank, fabric)| {
            let addresses_of_ranks =
                Box::new(ThreadAddresses { rank, addresses: Arc::clone(&addresses) });
            let worker = Worker::new(
                WorkerId::DEFAULT,
                fabric,
                addresses_of_ranks,
                Platform::native(cpus.clone()),
                &settings,
            );
            let hosts = HostMap::blocks(size as u32, size as u32);
            Self::new(vec![worker], (identity, rank), None, hosts, settings.clone())
        });
        jobs.collect()
    }
}

struct ThreadAddresses {
    rank: PeerId,
    addresses: Arc<[Vec<u8>]>,
}

impl AddressBook for ThreadAddresses {
    fn lookup(&mut self, peer: PeerId) -> Result<PeerAddress> {
        let address = self.addresses[peer as usize].clone();
        Ok(PeerAddress { address, known_as: self.rank, same_host: true })
    }
}
