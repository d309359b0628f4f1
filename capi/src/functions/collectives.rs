//! Collective communication. One body serves an operation's blocking, nonblocking and persistent functions.

use weft_comm::{BlockBounds, Blocks, Builtin, Call, Collective, Data, Op, Outgoing, Result, Root};

use crate::abi::Number;
use crate::arguments::{
    Arg, Array, PeerBlocks, PersistentOut, Reduction, RequestOut, UniformBlocks, times,
};
use crate::objects::Communicator;

/// What a function does with its operation: run it, start it or make it persistent.
pub trait Form {
    fn perform(self, call: Call<'_, impl Collective>, comm: &Communicator) -> Result<()>;
}

/// The form of a function that has no request.
pub struct Blocking;

impl Form for Blocking {
    #[inline(always)]
    fn perform(self, call: Call<'_, impl Collective>, _: &Communicator) -> Result<()> {
        call.run()
    }
}

impl Form for RequestOut {
    fn perform(self, call: Call<'_, impl Collective>, comm: &Communicator) -> Result<()> {
        self.set(call.start(), comm.error_target())
    }
}

impl Form for PersistentOut {
    fn perform(self, call: Call<'_, impl Collective>, comm: &Communicator) -> Result<()> {
        self.0.set_persistent(call.persist(), comm.error_target())
    }
}

/// Implements `MPI_Barrier`, `MPI_Ibarrier` and `MPI_Barrier_init`.
pub fn barrier(comm: &Communicator, form: impl Form) -> Result<()> {
    form.perform(comm.barrier(), comm)
}

/// Implements `MPI_Bcast`, `MPI_Bcast_c`, `MPI_Ibcast`, `MPI_Ibcast_c`, `MPI_Bcast_init` and `MPI_Bcast_init_c`.
#[inline(always)]
pub fn bcast(data: UniformBlocks, root: Root, comm: &Communicator, form: impl Form) -> Result<()> {
    let data = if root == Root::Beside { Data::EMPTY } else { data.data()? };
    form.perform(comm.bcast(data, root)?, comm)
}

/// Implements `MPI_Gather`, `MPI_Gather_c`, `MPI_Igather`, `MPI_Igather_c`, `MPI_Gather_init`, `MPI_Gather_init_c`,
/// `MPI_Gatherv`, `MPI_Gatherv_c`, `MPI_Igatherv`, `MPI_Igatherv_c`, `MPI_Gatherv_init` and `MPI_Gatherv_init_c`.
pub fn gather<P: PeerBlocks>(
    mine: UniformBlocks,
    all: P,
    root: Root,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    form.perform(
        rooted(&mine, &all, root, comm, |mine, all| comm.gather(mine, all, P::SIZES, root))?,
        comm,
    )
}

/// Implements `MPI_Scatter`, `MPI_Scatter_c`, `MPI_Iscatter`, `MPI_Iscatter_c`, `MPI_Scatter_init`,
/// `MPI_Scatter_init_c`, `MPI_Scatterv`, `MPI_Scatterv_c`, `MPI_Iscatterv`, `MPI_Iscatterv_c`, `MPI_Scatterv_init`
/// and `MPI_Scatterv_init_c`.
pub fn scatter<P: PeerBlocks>(
    all: P,
    mine: UniformBlocks,
    root: Root,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    form.perform(
        rooted(&mine, &all, root, comm, |mine, all| comm.scatter(all, mine, P::SIZES, root))?,
        comm,
    )
}

/// Passes `make` a rank's own block and the root's blocks. Each is empty on a rank where it is not significant.
fn rooted<C>(
    mine: &UniformBlocks,
    all: &impl PeerBlocks,
    root: Root,
    comm: &Communicator,
    make: impl FnOnce(Option<Data>, Blocks) -> Result<C>,
) -> Result<C> {
    let role = comm.role(root)?;
    let mine = if role.is_leaf { mine.data_unless_in_place()? } else { Some(Data::EMPTY) };
    let all = if role.is_root { all.blocks(comm.peer_count() as usize)? } else { Blocks::NONE };
    make(mine, all)
}

/// Implements `MPI_Allgather`, `MPI_Allgather_c`, `MPI_Iallgather`, `MPI_Iallgather_c`, `MPI_Allgather_init`,
/// `MPI_Allgather_init_c`, `MPI_Allgatherv`, `MPI_Allgatherv_c`, `MPI_Iallgatherv`, `MPI_Iallgatherv_c`,
/// `MPI_Allgatherv_init` and `MPI_Allgatherv_init_c`.
pub fn allgather(
    mine: UniformBlocks,
    all: impl PeerBlocks,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let all = all.blocks(comm.peer_count() as usize)?;
    form.perform(comm.allgather(mine.data_unless_in_place()?, all)?, comm)
}

/// Implements `MPI_Alltoall`, `MPI_Alltoall_c`, `MPI_Ialltoall`, `MPI_Ialltoall_c`, `MPI_Alltoall_init`,
/// `MPI_Alltoall_init_c`, `MPI_Alltoallv`, `MPI_Alltoallv_c`, `MPI_Ialltoallv`, `MPI_Ialltoallv_c`,
/// `MPI_Alltoallv_init`, `MPI_Alltoallv_init_c`, `MPI_Alltoallw`, `MPI_Alltoallw_c`, `MPI_Ialltoallw`,
/// `MPI_Ialltoallw_c`, `MPI_Alltoallw_init` and `MPI_Alltoallw_init_c`.
pub fn alltoall<P: PeerBlocks>(
    sends: P,
    receives: P,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let peers = comm.peer_count() as usize;
    let outgoing = (!sends.is_in_place()).then(|| sends.blocks(peers)).transpose()?;
    outgoing.iter().try_for_each(|outgoing| sends.require_apart(outgoing, &receives))?;
    form.perform(comm.alltoall(outgoing, receives.blocks(peers)?, P::SIZES)?, comm)
}

/// Implements `MPI_Reduce`, `MPI_Reduce_c`, `MPI_Ireduce`, `MPI_Ireduce_c`, `MPI_Reduce_init` and
/// `MPI_Reduce_init_c`.
#[inline(always)]
pub fn reduce(
    data: Reduction<Arg<i64>>,
    root: Root,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let role = comm.role(root)?;
    if root == Root::Beside {
        // No argument is significant on this rank, so valid ones stand in for them.
        return form.perform(
            comm.reduce(Some(Data::EMPTY), Data::EMPTY, Op::Builtin(Builtin::BitOr), root)?,
            comm,
        );
    }
    let count = data.count.count()?;
    let [given, wanted] = [role.is_leaf, role.is_root].map(|counts| if counts { count } else { 0 });
    let (mine, result, op) = data.operands(given, wanted)?;
    form.perform(comm.reduce(mine, result, op, root)?, comm)
}

/// Implements `MPI_Allreduce`, `MPI_Allreduce_c`, `MPI_Iallreduce`, `MPI_Iallreduce_c`, `MPI_Allreduce_init` and
/// `MPI_Allreduce_init_c`.
#[inline(always)]
pub fn allreduce(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let (mine, result, op) = data.operands(count, count)?;
    form.perform(comm.allreduce(mine, result, op)?, comm)
}

/// Implements `MPI_Reduce_scatter_block`, `MPI_Reduce_scatter_block_c`, `MPI_Ireduce_scatter_block`,
/// `MPI_Ireduce_scatter_block_c`, `MPI_Reduce_scatter_block_init` and `MPI_Reduce_scatter_block_init_c`.
pub fn reduce_scatter_block(
    data: Reduction<Arg<i64>>,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let size = comm.size() as usize;
    scatter_reduction(&data, BlockBounds::even(times(data.count.count()?, size)?, size), comm, form)
}

/// Implements `MPI_Reduce_scatter`, `MPI_Reduce_scatter_c`, `MPI_Ireduce_scatter`, `MPI_Ireduce_scatter_c`,
/// `MPI_Reduce_scatter_init` and `MPI_Reduce_scatter_init_c`.
pub fn reduce_scatter(
    data: Reduction<Array<impl Number>>,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    scatter_reduction(
        &data,
        BlockBounds::of_lengths(data.count.counts(comm.size() as usize)?),
        comm,
        form,
    )
}

fn scatter_reduction<Count>(
    data: &Reduction<Count>,
    cuts: BlockBounds,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let (all, rank) = (cuts.of(0..cuts.blocks()).end, comm.rank() as usize);
    let wanted = if data.is_in_place() { all } else { cuts.of(rank..rank + 1).len() };
    let (mine, result, op) = data.operands(all, wanted)?;
    form.perform(comm.reduce_scatter(mine, result, cuts, op)?, comm)
}

/// Implements `MPI_Scan`, `MPI_Scan_c`, `MPI_Iscan`, `MPI_Iscan_c`, `MPI_Scan_init` and `MPI_Scan_init_c`.
pub fn scan(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let (mine, result, op) = data.operands(count, count)?;
    form.perform(comm.scan(mine, result, op, true)?, comm)
}

/// Implements `MPI_Exscan`, `MPI_Exscan_c`, `MPI_Iexscan`, `MPI_Iexscan_c`, `MPI_Exscan_init` and
/// `MPI_Exscan_init_c`.
pub fn exscan(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let wanted = if comm.rank() > 0 || data.is_in_place() { count } else { 0 };
    let (mine, result, op) = data.operands(count, wanted)?;
    form.perform(comm.scan(mine, result, op, false)?, comm)
}

/// Implements `MPI_Neighbor_allgather`, `MPI_Neighbor_allgather_c`, `MPI_Ineighbor_allgather`,
/// `MPI_Ineighbor_allgather_c`, `MPI_Neighbor_allgather_init`, `MPI_Neighbor_allgather_init_c`,
/// `MPI_Neighbor_allgatherv`, `MPI_Neighbor_allgatherv_c`, `MPI_Ineighbor_allgatherv`,
/// `MPI_Ineighbor_allgatherv_c`, `MPI_Neighbor_allgatherv_init` and `MPI_Neighbor_allgatherv_init_c`.
pub fn neighbor_allgather<P: PeerBlocks>(
    mine: UniformBlocks,
    all: P,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let incoming = all.blocks(comm.neighbors()?.sources.len())?;
    form.perform(comm.neighbor_exchange(Outgoing::Same(mine.data()?), incoming, P::SIZES)?, comm)
}

/// Implements `MPI_Neighbor_alltoall`, `MPI_Neighbor_alltoall_c`, `MPI_Ineighbor_alltoall`,
/// `MPI_Ineighbor_alltoall_c`, `MPI_Neighbor_alltoall_init`, `MPI_Neighbor_alltoall_init_c`,
/// `MPI_Neighbor_alltoallv`, `MPI_Neighbor_alltoallv_c`, `MPI_Ineighbor_alltoallv`, `MPI_Ineighbor_alltoallv_c`,
/// `MPI_Neighbor_alltoallv_init`, `MPI_Neighbor_alltoallv_init_c`, `MPI_Neighbor_alltoallw`,
/// `MPI_Neighbor_alltoallw_c`, `MPI_Ineighbor_alltoallw`, `MPI_Ineighbor_alltoallw_c`,
/// `MPI_Neighbor_alltoallw_init` and `MPI_Neighbor_alltoallw_init_c`.
pub fn neighbor_alltoall<P: PeerBlocks>(
    sends: P,
    receives: P,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let neighbors = comm.neighbors()?;
    let outgoing = Outgoing::Each(sends.blocks(neighbors.destinations.len())?);
    form.perform(
        comm.neighbor_exchange(outgoing, receives.blocks(neighbors.sources.len())?, P::SIZES)?,
        comm,
    )
}
