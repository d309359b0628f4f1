//! Broadcast: every rank gets the root's data.

mod hierarchical;
mod knomial;
mod scatter_allgather;
mod shared_memory;
mod split_rail;

use weft_core::{Data, Result, TypeHash};

use crate::select::table::Bcast as Algorithm;
use crate::tree::RADIX;
use crate::{Coll, Collective, Kind, Root};

/// The arguments of a broadcast.
pub struct Bcast {
    /// Read at the root and written elsewhere.
    pub data: Data,
    /// The rank that has the data.
    pub root: Root,
}

impl Collective for Bcast {
    const KIND: Kind = Kind::Bcast;

    /// The hash includes the length, since ranks that pass different lengths may run different algorithms.
    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.data.element().with_length(|| self.data.canonical_bytes())
    }

    #[inline(always)]
    fn intra(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> {
        run(coll, &self.data, self.root.rank())
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        match self.root {
            Root::Beside => Ok(()),
            Root::Here => coll.remote_view().exchange([(0, self.data.buffer())], []).await,
            Root::Rank(root) => {
                if coll.rank() == 0 {
                    coll.remote_view().exchange([], [(root, self.data.buffer())]).await?;
                }
                run(coll, &self.data, 0).await
            }
        }
    }
}

pub(crate) async fn run(coll: &Coll<'_>, data: &Data, root: usize) -> Result<()> {
    match coll.choose(data.canonical_bytes()) {
        _ if coll.skips(data.bytes()) => Ok(()),
        Algorithm::Binomial => knomial::run::<2>(coll, data, root).await,
        Algorithm::Knomial => Box::pin(knomial::run::<RADIX>(coll, data, root)).await,
        Algorithm::ScatterAllgather => Box::pin(scatter_allgather::run(coll, data, root)).await,
        Algorithm::Hierarchical => hierarchical::run(coll, data, root).await,
        Algorithm::SharedMemory => shared_memory::run(coll, data, root).await,
        Algorithm::SplitRail => split_rail::run(coll, data, root).await,
    }
}
