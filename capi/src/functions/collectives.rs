//! Collective communication. One body serves all of an operation's functions.

use weft_comm::{BlockBounds, Blocks, Builtin, Call, Collective, Data, Op, Outgoing, Result, Root};

use crate::abi::Number;
use crate::arguments::{
    Arg, Array, PeerBlocks, PersistentOut, Reduction, RequestOut, UniformBlocks, times,
};
use crate::objects::Communicator;

/// What a function does with its operation.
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

pub fn barrier(comm: &Communicator, form: impl Form) -> Result<()> {
    form.perform(comm.barrier(), comm)
}

#[inline(always)]
pub fn bcast(data: UniformBlocks, root: Root, comm: &Communicator, form: impl Form) -> Result<()> {
    let data = if root == Root::Beside { Data::EMPTY } else { data.data()? };
    form.perform(comm.bcast(data, root)?, comm)
}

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

/// Gives `make` a rank's own block and the root's blocks, each empty where it does not count.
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

pub fn allgather(
    mine: UniformBlocks,
    all: impl PeerBlocks,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let all = all.blocks(comm.peer_count() as usize)?;
    form.perform(comm.allgather(mine.data_unless_in_place()?, all)?, comm)
}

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

pub fn reduce(
    data: Reduction<Arg<i64>>,
    root: Root,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let role = comm.role(root)?;
    if root == Root::Beside {
        // No argument counts here, so valid ones stand in for them.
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

#[inline(always)]
pub fn allreduce(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let (mine, result, op) = data.operands(count, count)?;
    form.perform(comm.allreduce(mine, result, op)?, comm)
}

pub fn reduce_scatter_block(
    data: Reduction<Arg<i64>>,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let size = comm.size() as usize;
    scatter_reduction(&data, BlockBounds::even(times(data.count.count()?, size)?, size), comm, form)
}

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

pub fn scan(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let (mine, result, op) = data.operands(count, count)?;
    form.perform(comm.scan(mine, result, op, true)?, comm)
}

pub fn exscan(data: Reduction<Arg<i64>>, comm: &Communicator, form: impl Form) -> Result<()> {
    let count = data.count.count()?;
    let wanted = if comm.rank() > 0 || data.is_in_place() { count } else { 0 };
    let (mine, result, op) = data.operands(count, wanted)?;
    form.perform(comm.scan(mine, result, op, false)?, comm)
}

pub fn neighbor_allgather<P: PeerBlocks>(
    mine: UniformBlocks,
    all: P,
    comm: &Communicator,
    form: impl Form,
) -> Result<()> {
    let incoming = all.blocks(comm.neighbors()?.sources.len())?;
    form.perform(comm.neighbor_exchange(Outgoing::Same(mine.data()?), incoming, P::SIZES)?, comm)
}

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
