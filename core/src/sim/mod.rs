//! Runs a whole job on one thread, over the simulated network. Each rank is an `async` function.

mod cpu;
mod device;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use weft_settings::Settings;
use weft_transport::Fabric;
pub use weft_transport::sim::{Distance, Hardware, Model, Network, Work, hollow, meter, seeds};

pub(crate) use self::cpu::Lines;
pub use self::cpu::{SharedCounts, SimulatedCpu};
pub use self::device::{DeviceMemory, SimulatedDevice};
use crate::WorkerId;
use crate::datatype::Representation;
use crate::{AddressBook, CpuSharing, Engine, PeerAddress, PeerId, Platform, Result, Worker};

/// A simulated job.
pub struct Job {
    /// The network, for its clock and its counts.
    pub network: Arc<Network>,
    /// What it is like.
    pub model: Model,
    workers: Vec<Arc<Worker>>,
    seed: u64,
}

/// What a simulated rank's function is given.
#[derive(Clone)]
pub struct Process {
    /// Its rank in the job.
    pub rank: PeerId,
    /// Its messaging. Only the calls that do not block may be used.
    pub worker: Arc<Worker>,
    /// The network that it is on.
    pub network: Arc<Network>,
}

impl Job {
    /// A job of `ranks` ranks, in which everything follows from `seed`.
    pub fn new(model: Model, ranks: u32, seed: u64, settings: &Settings) -> Self {
        Self::mixed(model, &vec![Representation::NATIVE; ranks as usize], seed, settings)
    }

    /// A job with a rank for each of `kinds`, which stores numbers in that way.
    pub fn mixed(model: Model, kinds: &[Representation], seed: u64, settings: &Settings) -> Self {
        let ranks = kinds.len() as u32;
        let network = Arc::new(Network::new(model.clone(), ranks, seed));
        let fabrics: Vec<_> =
            (0..ranks).map(|it| Fabric::simulated(network.transport(it))).collect();
        let addresses: Arc<[_]> = fabrics.iter().map(Fabric::address).collect();
        let cpus = cpu::Shared::new(Arc::clone(&network), ranks, model.hardware.is_some());
        let shared_model = Arc::new(model.clone());
        let workers = (0..).zip(fabrics).map(|(rank, fabric)| {
            let addresses = Box::new(Addresses {
                rank,
                all: Arc::clone(&addresses),
                model: Arc::clone(&shared_model),
            });
            let clock = Arc::clone(&network);
            let platform = Platform {
                cpus: CpuSharing::default(),
                now_ns: Box::new(move || clock.clock_ns(rank)),
                representation: kinds[rank as usize],
                simulated_cpu: Some(SimulatedCpu::new(rank, &cpus)),
            };
            Worker::new(WorkerId::DEFAULT, fabric, addresses, platform, settings)
        });
        Self { workers: workers.collect(), network, model, seed }
    }

    /// Runs `program` on every rank until nothing is in flight, and returns the results by rank.
    /// A rank that was killed has none.
    ///
    /// # Panics
    /// If the job deadlocks. That and any panic of `program` print the seed.
    pub fn run<T, F: Future<Output = T>>(&self, program: impl Fn(Process) -> F) -> Vec<T> {
        let _reminder = SeedReminder(self.seed);
        let results = (0..).zip(self.run_until_still(program, || {}));
        let living = results.filter(|(rank, _)| !self.network.is_dead(*rank));
        let deadlock = |rank| panic!("deadlock: rank {rank} waits, and nothing is in flight");
        living.map(|(rank, result)| result.unwrap_or_else(|| deadlock(rank))).collect()
    }

    /// As [`run`](Self::run), but a rank that has not ended gives `None`. `observe` follows each turn.
    pub fn run_until_still<T, F: Future<Output = T>>(
        &self,
        program: impl Fn(Process) -> F,
        mut observe: impl FnMut(),
    ) -> Vec<Option<T>> {
        let _reminder = SeedReminder(self.seed);
        let mut ranks: Vec<_> = (0..)
            .zip(&self.workers)
            .map(|(rank, worker)| {
                self.network.schedule_turn(rank, 0);
                let (worker, network) = (Arc::clone(worker), Arc::clone(&self.network));
                Run::Going(Box::pin(program(Process { rank, worker, network })))
            })
            .collect();
        while let Some(rank) = self.network.next_turn() {
            let (run, worker) = (&mut ranks[rank as usize], &self.workers[rank as usize]);
            run.step();
            while !self.network.is_dead(rank) && worker.progress() {
                run.step();
            }
            observe();
        }
        ranks
            .into_iter()
            .map(|run| if let Run::Ended(result) = run { Some(result) } else { None })
            .collect()
    }

    /// The messaging of each rank.
    pub fn workers(&self) -> &[Arc<Worker>] {
        &self.workers
    }
}

impl Process {
    /// Computes for `duration_ns`. Messages still make progress meanwhile.
    pub async fn pause(&self, duration_ns: u64) {
        let until_ns = self.network.schedule_turn(self.rank, duration_ns);
        self.until(|_| (self.network.now_ns() >= until_ns).then_some(())).await;
    }

    /// Waits until `check` finds something.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut Engine) -> Option<T>) -> T {
        poll_fn(|_| self.worker.with(&mut check).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Ends this rank as a crash would.
    pub async fn die(&self) -> ! {
        self.network.kill(self.rank);
        std::future::pending().await
    }
}

enum Run<T, F> {
    Going(Pin<Box<F>>),
    Ended(T),
}

impl<T, F: Future<Output = T>> Run<T, F> {
    fn step(&mut self) {
        if let Self::Going(future) = self
            && let Poll::Ready(result) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            *self = Self::Ended(result);
        }
    }
}

struct SeedReminder(u64);

impl Drop for SeedReminder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with WEFT_SEED={}", self.0);
        }
    }
}

struct Addresses {
    rank: PeerId,
    all: Arc<[Vec<u8>]>,
    model: Arc<Model>,
}

impl AddressBook for Addresses {
    fn lookup(&mut self, peer: PeerId) -> Result<PeerAddress> {
        let address = self.all[peer as usize].clone();
        let same_host = self.model.host_of(peer) == self.model.host_of(self.rank);
        Ok(PeerAddress { address, known_as: self.rank, same_host })
    }
}
