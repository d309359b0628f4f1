//! Reduce-scatter: every rank gets one block of the reduction of all ranks' data.

mod doubling;
mod halving;
mod pairwise;
mod shared_memory;
mod split_rail;

use weft_core::{Data, Result, TypeHash};

use crate::op::Reducer;
use crate::reduce::{self, Reduction};
use crate::select::table::ReduceScatter as Algorithm;
use crate::{BlockBounds, Blocks, Coll, Collective, Kind, Scratch, scatter};

/// The arguments of a reduce-scatter.
pub struct ReduceScatter {
    /// The data and the operation. The result is this rank's block. For `MPI_IN_PLACE` it is the start of the
    /// data.
    pub reduction: Reduction,
    /// How the data divides among the ranks of this group.
    pub bounds: BlockBounds,
}

impl Collective for ReduceScatter {
    const KIND: Kind = Kind::ReduceScatter;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.reduction.mine.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let Reduction { mine, result, reducer } = &self.reduction;
        let parts = Blocks::Adjacent(mine.clone(), self.bounds.clone());
        if mine.start() != result.start() {
            return run(coll, &parts, result, reducer).await;
        }
        let ours = Scratch::like(result)?;
        run(coll, &parts, &ours, reducer).await.map(|()| result.copy_from(&ours))
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let Reduction { mine, result, .. } = &self.reduction;
        let theirs =
            Scratch::packed(mine.datatype(), if coll.rank() == 0 { mine.count() } else { 0 })?;
        reduce::swap(coll, &self.reduction, &theirs).await?;
        let blocks = Blocks::Adjacent(theirs.clone(), self.bounds.clone());
        scatter::linear::run(coll, &blocks, result, 0).await
    }
}

/// `parts` must be adjacent. `result` must either be this rank's block of `parts` or overlap none of them.
pub(crate) async fn run(
    coll: &Coll<'_>,
    parts: &Blocks,
    result: &Data,
    reducer: &Reducer,
) -> Result<()> {
    match coll.choose_to_reduce(parts.canonical_bytes(), reducer) {
        Algorithm::Halving => Box::pin(halving::run(coll, parts, result, reducer)).await,
        Algorithm::Doubling => Box::pin(doubling::run(coll, parts, result, reducer)).await,
        Algorithm::Pairwise => pairwise::run(coll, parts, result, reducer).await,
        Algorithm::SharedMemory => shared_memory::run(coll, parts, result, reducer).await,
        Algorithm::SplitRail => split_rail::run(coll, parts, result, reducer).await,
    }
}
