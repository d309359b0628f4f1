//! Bruck's allgather, with any radix k.

use weft_core::{Data, Result};

use crate::blocks::ring_ranges;
use crate::{Blocks, Coll};

/// A rank that holds b blocks, starting with its own, gets the next (k - 1) b from the ranks that are b, 2b and
/// so on after it.
///
/// Cost: ceil(log_k p) rounds, in which each byte arrives once. A range of blocks that wraps past the last
/// rank goes as two messages, so adjacent blocks need no scratch.
pub async fn run<const K: usize>(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    if let Blocks::Adjacent(..) = all {
        return in_place::<K>(coll, mine, all).await;
    }
    let (_scratch, staged) = all.stage(0..coll.size())?;
    in_place::<K>(coll, mine, &staged).await?;
    all.unstage(0..coll.size(), &staged);
    Ok(())
}

async fn in_place<const K: usize>(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    all.get(me).copy_from(mine);
    let mut held = 1;
    while held < p {
        let distances = (held..p.min(K * held)).step_by(held);
        let messages = |peer, first, distance| {
            let ranges = ring_ranges(first, held.min(p - distance), p);
            ranges.map(|blocks| (peer, all.span(blocks).buffer()))
        };
        let sends = distances.clone().flat_map(|it| messages(coll.before(it), me, it));
        let receives = distances.flat_map(|it| messages(coll.after(it), coll.after(it), it));
        coll.exchange(sends, receives).await?;
        held *= K;
    }
    Ok(())
}
