//! Times a program or one collective on simulated hardware, beside the least that the hardware allows.

use weft_comm::sim::{Hardware, Process, hollow};
use weft_comm::{
    BlockBounds, Blocks, Builtin, Comm, Data, Datatype, Op, Predefined, Result, Root, Sizes,
};

use crate::rig::{Cluster, perform};

/// Each round starts on all ranks at a multiple of this, by when the round before has long ended.
const ROUND_NS: u64 = 1000 * 1_000_000_000;

/// A collective on doubles. The root is rank 0, and reductions add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timed {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

/// Simulated times, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From when all ranks start until the last has ended.
    pub ns: u64,
    /// The time that the busiest host's NICs need for the bytes that must leave it or enter it.
    pub nic_bound_ns: u64,
    /// The time that a host's memory needs to read each input once, and to write each result once.
    pub memory_bound_ns: u64,
}

/// `bytes` of doubles, which are never really moved.
pub fn hollow_doubles(bytes: usize) -> Data {
    let doubles = Datatype::new(Predefined::Double);
    // SAFETY: hollow memory is always valid, and nothing depends on what it holds.
    unsafe { Data::from_raw(hollow::allocate(bytes), bytes / 8, doubles) }.unwrap()
}

impl Timed {
    pub const ALL: [Self; 9] = [
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];

    /// Runs it on hollow buffers. Where a buffer has a block for each rank, `bytes` is the length of a block.
    pub async fn run(self, world: &Comm, bytes: usize) -> Result<()> {
        let (size, root, sum) = (world.size() as usize, Root::Rank(0), Op::Builtin(Builtin::Sum));
        let (one, count) = (|| hollow_doubles(bytes), bytes / 8);
        let all = || Blocks::equal(hollow_doubles(size * bytes), size, count);
        let at_root = || if world.rank() == 0 { all() } else { Blocks::NONE };
        match self {
            Self::Barrier => perform(world, world.barrier()).await,
            Self::Bcast => perform(world, world.bcast(one(), root)?).await,
            Self::Reduce => perform(world, world.reduce(Some(one()), one(), sum, root)?).await,
            Self::Allreduce => perform(world, world.allreduce(Some(one()), one(), sum)?).await,
            Self::ReduceScatter => {
                let bounds = BlockBounds::even(size * count, size);
                let mine = Some(hollow_doubles(size * bytes));
                perform(world, world.reduce_scatter(mine, one(), bounds, sum)?).await
            }
            Self::Gather => {
                perform(world, world.gather(Some(one()), at_root(), Sizes::Equal, root)?).await
            }
            Self::Scatter => {
                perform(world, world.scatter(at_root(), Some(one()), Sizes::Equal, root)?).await
            }
            Self::Allgather => perform(world, world.allgather(Some(one()), all())?).await,
            Self::Alltoall => {
                perform(world, world.alltoall(Some(all()), all(), Sizes::Equal)?).await
            }
        }
    }

    /// In blocks: what most ranks' buffers hold, and what must cross the busiest host's NICs in one direction.
    fn blocks(self, hosts: f64, ranks_per_host: f64) -> (f64, f64) {
        let ranks = hosts * ranks_per_host;
        let (elsewhere, once) = (ranks - ranks_per_host, (hosts - 1.0).min(1.0));
        match self {
            Self::Barrier => (0.0, 0.0),
            Self::Bcast | Self::Reduce => (1.0, once),
            Self::Allreduce => (2.0, 2.0 * (hosts - 1.0) / hosts),
            Self::Gather | Self::Scatter => (1.0, elsewhere),
            Self::ReduceScatter | Self::Allgather => (ranks + 1.0, elsewhere),
            Self::Alltoall => (2.0 * ranks, ranks_per_host * elsewhere),
        }
    }
}

impl Cluster {
    /// The time of one `collective` of `bytes`, after a barrier has built what a communicator's first call builds.
    pub fn time(&self, collective: Timed, bytes: usize) -> Timing {
        let hardware: &Hardware = self.model.hardware.as_ref().expect("the job is timed");
        let ranks_per_host = self.model.ranks_per_host;
        let hosts = self.kinds.len() as f64 / f64::from(ranks_per_host);
        let (held, crossing) = collective.blocks(hosts, ranks_per_host.into());
        let working_set = held as usize * bytes;
        let times = self.time_rounds(2, working_set, async |world, round| match round {
            0 => perform(world, world.barrier()).await,
            _ => collective.run(world, bytes).await,
        });
        let missed = working_set as f64 * hardware.miss_ratio(ranks_per_host, working_set);
        let memory_rate = f64::from(hardware.nodes()) * hardware.node_memory_rate;
        let nic_rate = f64::from(hardware.nics) * hardware.nic_rate;
        Timing {
            ns: times[1],
            nic_bound_ns: (crossing * bytes as f64 / nic_rate) as u64,
            memory_bound_ns: (f64::from(ranks_per_host) * missed / memory_rate) as u64,
        }
    }

    /// The time of each of `rounds` runs of `program`, in which a rank works on `working_set_bytes` of buffers.
    pub fn time_rounds(
        &self,
        rounds: usize,
        working_set_bytes: usize,
        program: impl AsyncFn(&Comm, usize) -> Result<()>,
    ) -> Vec<u64> {
        let times = self.run(async |world, process @ Process { rank, network, .. }| {
            let mut times = Vec::new();
            for (round, start_ns) in (0..rounds).zip((1..).map(|it| it * ROUND_NS)) {
                process.pause(start_ns - network.now_ns()).await;
                network.set_working_set(working_set_bytes);
                program(world, round).await?;
                times.push(network.clock_ns(*rank) - start_ns);
            }
            Ok(times)
        });
        (0..rounds).map(|round| times.iter().map(|it| it[round]).max().unwrap()).collect()
    }
}
