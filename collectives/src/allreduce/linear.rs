//! Linear allreduce, for oversubscribed hosts.

use weft_core::Result;

use crate::Coll;
use crate::op::{Merge, Side};
use crate::reduce::Reduction;

/// Rank 0 reduces all the data, in rank order, and sends the result to each rank. The other ranks need to be
/// scheduled on a CPU only once, and not once for each round.
///
/// Cost: 2 (p - 1) messages of n bytes through rank 0.
pub async fn run(coll: &Coll<'_>, Reduction { mine, result, reducer }: &Reduction) -> Result<()> {
    if coll.rank() > 0 {
        coll.send(0, mine.buffer()).await?;
        return coll.recv(0, result.buffer()).await;
    }
    result.copy_from(mine);
    for rank in 1..coll.size() {
        let merge = Merge::new(reducer, Side::Right, result, result)?;
        coll.recv(rank, merge.buffer()).await?;
        merge.finish()?;
    }
    coll.exchange((1..coll.size()).map(|rank| (rank, result.buffer())), []).await
}
