//! Reduce: the root gets the reduction of all ranks' data.

mod hierarchical;
mod knomial;
mod reduce_scatter_gather;
mod shared_memory;
mod split_rail;

use weft_core::{Data, Result, TypeHash};

use crate::op::Reducer;
use crate::select::table::Reduce as Algorithm;
use crate::tree::RADIX;
use crate::{Coll, Collective, Kind, Root, Scratch};

/// The arguments of a reduce.
pub struct Reduce {
    /// The data and the operation. Only the root has a result.
    pub reduction: Reduction,
    /// The rank that gets the result.
    pub root: Root,
}

/// The arguments that all reducing collectives have in common.
#[derive(Clone)]
pub struct Reduction {
    /// This rank's data. For `MPI_IN_PLACE` it is `result`.
    pub mine: Data,
    /// Where the reduction goes.
    pub result: Data,
    /// The operation.
    pub reducer: Reducer,
}

impl Reduction {
    /// The same operation on other data.
    pub(crate) fn of(&self, mine: &Data, result: &Data) -> Self {
        Self { mine: mine.clone(), result: result.clone(), reducer: self.reducer.clone() }
    }
}

impl Collective for Reduce {
    const KIND: Kind = Kind::Reduce;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.reduction.mine.element()
    }

    #[inline(always)]
    fn intra(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> {
        run(coll, &self.reduction, self.root.rank())
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let remote_view = coll.remote_view();
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => remote_view.exchange([], [(0, self.reduction.result.buffer())]).await,
            Root::Rank(root) => {
                let total = to_rank_zero(coll, &self.reduction).await?;
                remote_view.exchange(total.as_ref().map(|total| (root, total.buffer())), []).await
            }
        }
    }
}

pub(crate) async fn run(coll: &Coll<'_>, reduction: &Reduction, root: usize) -> Result<()> {
    match coll.choose_to_reduce(reduction.mine.canonical_bytes(), &reduction.reducer) {
        _ if coll.skips(reduction.mine.bytes()) => Ok(()),
        Algorithm::Binomial => knomial::run::<2>(coll, reduction, root).await,
        Algorithm::Knomial => Box::pin(knomial::run::<RADIX>(coll, reduction, root)).await,
        Algorithm::ScatterGather => reduce_scatter_gather::run(coll, reduction, root).await,
        Algorithm::Hierarchical => hierarchical::run(coll, reduction, root).await,
        Algorithm::SharedMemory => shared_memory::run(coll, reduction, root).await,
        Algorithm::SplitRail => split_rail::run(coll, reduction, root).await,
    }
}

/// Reduces to rank 0, and returns the result there in scratch. The other ranks get `None`.
pub(crate) async fn to_rank_zero(
    coll: &Coll<'_>,
    reduction: &Reduction,
) -> Result<Option<Scratch>> {
    let total = (coll.rank() == 0).then(|| Scratch::like(&reduction.mine)).transpose()?;
    let reduction = reduction.of(&reduction.mine, total.as_deref().unwrap_or(&reduction.mine));
    run(coll, &reduction, 0).await.map(|()| total)
}

/// On an intercommunicator, gives rank 0 of each group the reduction of the remote group's data, in `result`.
pub(crate) async fn swap(coll: &Coll<'_>, reduction: &Reduction, result: &Data) -> Result<()> {
    match to_rank_zero(coll, reduction).await? {
        Some(total) => {
            coll.remote_view().exchange([(0, total.buffer())], [(0, result.buffer())]).await
        }
        None => Ok(()),
    }
}
