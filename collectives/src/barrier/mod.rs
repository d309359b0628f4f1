//! Barrier: no rank leaves before all have entered.

mod dissemination;
mod hierarchical;
mod linear;
mod radix_dissemination;
mod shared_memory;

use weft_core::{Buffer, Result};

use crate::select::table::Barrier as Algorithm;
use crate::{Coll, Collective, Kind};

/// A barrier.
pub struct Barrier;

impl Collective for Barrier {
    const KIND: Kind = Kind::Barrier;

    #[inline(always)]
    fn intra(&self, coll: &Coll<'_>) -> impl Future<Output = Result<()>> {
        run(coll)
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        run(coll).await?;
        if coll.rank() == 0 {
            coll.remote_view().send_recv(0, Buffer::EMPTY, 0, Buffer::EMPTY).await?;
        }
        run(coll).await
    }
}

pub(crate) async fn run(coll: &Coll<'_>) -> Result<()> {
    match coll.choose(0) {
        Algorithm::Dissemination => dissemination::run(coll).await,
        Algorithm::RadixDissemination => Box::pin(radix_dissemination::run(coll)).await,
        Algorithm::Linear => linear::run(coll).await,
        Algorithm::Hierarchical => hierarchical::run(coll).await,
        Algorithm::SharedMemory => shared_memory::run(coll).await,
    }
}
