//! Allreduce: every rank gets the reduction of all ranks' data, and all get the same bits.

mod hierarchical;
mod linear;
pub(crate) mod recursive_doubling;
mod recursive_multiplying;
mod reduce_scatter_allgather;
mod shared_memory;
mod split_rail;

use weft_core::{Result, TypeHash};

use crate::reduce::{self, Reduction};
use crate::select::table::Allreduce as Algorithm;
use crate::{Coll, Collective, Kind, bcast};

/// The arguments of an allreduce.
pub struct Allreduce(pub Reduction);

impl Collective for Allreduce {
    const KIND: Kind = Kind::Allreduce;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.0.mine.element()
    }

    #[inline(always)]
    fn intra(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> {
        run(coll, &self.0)
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        reduce::swap(coll, &self.0, &self.0.result).await?;
        bcast::run(coll, &self.0.result, 0).await
    }
}

async fn run(coll: &Coll<'_>, reduction: &Reduction) -> Result<()> {
    match coll.choose_to_reduce(reduction.mine.canonical_bytes(), &reduction.reducer) {
        _ if coll.skips(reduction.mine.bytes()) => Ok(()),
        Algorithm::RecursiveDoubling => recursive_doubling::run(coll, reduction).await,
        Algorithm::RecursiveMultiplying => {
            Box::pin(recursive_multiplying::run(coll, reduction)).await
        }
        Algorithm::ReduceScatterAllgather => reduce_scatter_allgather::run(coll, reduction).await,
        Algorithm::Linear => Box::pin(linear::run(coll, reduction)).await,
        Algorithm::Hierarchical => hierarchical::run(coll, reduction).await,
        Algorithm::SharedMemory => shared_memory::run(coll, reduction).await,
        Algorithm::SplitRail => split_rail::run(coll, reduction).await,
    }
}
