//! Allgather: every rank gets every rank's block.

mod bruck;
mod hierarchical;
mod ring;
mod shared_memory;
mod split_rail;

use weft_core::{Data, Result, TypeHash};

use crate::select::table::Allgather as Algorithm;
use crate::tree::RADIX;
use crate::{Blocks, Coll, Collective, Kind, bcast};

/// The arguments of an allgather.
pub struct Allgather {
    /// This rank's block. For `MPI_IN_PLACE` it is this rank's block of `all`.
    pub mine: Data,
    /// Where the blocks of all ranks go. They have one datatype.
    pub all: Blocks,
}

impl Collective for Allgather {
    const KIND: Kind = Kind::Allgather;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.mine.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        run(coll, &self.mine, &self.all).await
    }

    /// Rank 0 of each group gathers the remote group's blocks, and broadcasts them to its own group.
    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let blocks = 0..self.all.count();
        let (scratch, staged) = self.all.stage(blocks.clone())?;
        let receives = blocks.clone().filter(|_| coll.rank() == 0).map(|it| staged.with_rank(it));
        coll.remote_view().exchange([(0, self.mine.buffer())], receives).await?;
        bcast::run(coll, &scratch, 0).await?;
        self.all.unstage(blocks, &staged);
        Ok(())
    }
}

pub(crate) async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    match coll.choose(all.canonical_bytes()) {
        Algorithm::Bruck => Box::pin(bruck::run::<2>(coll, mine, all)).await,
        Algorithm::RadixBruck => Box::pin(bruck::run::<RADIX>(coll, mine, all)).await,
        Algorithm::Ring => ring::run(coll, mine, all).await,
        Algorithm::Hierarchical => hierarchical::run(coll, mine, all).await,
        Algorithm::SharedMemory => shared_memory::run(coll, mine, all).await,
        Algorithm::SplitRail => split_rail::run(coll, mine, all).await,
    }
}
