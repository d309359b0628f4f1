//! Bruck's allgather.

use weft_core::{Data, Result};

use crate::blocks::ring_ranges;
use crate::{Blocks, Coll};

/// A rank that holds k blocks, starting with its own, gets the next k from the rank that is k after it.
///
/// Cost: ceil(log2 p) rounds, in which each byte arrives once. A range of blocks that wraps past the last
/// rank goes as two messages, so adjacent blocks need no scratch.
pub async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    if let Blocks::Adjacent(..) = all {
        return in_place(coll, mine, all).await;
    }
    let (_scratch, staged) = all.stage(0..coll.size())?;
    in_place(coll, mine, &staged).await?;
    all.unstage(0..coll.size(), &staged);
    Ok(())
}

async fn in_place(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    all.get(me).copy_from(mine);
    let mut held = 1;
    while held < p {
        let (to, from, count) = (coll.before(held), coll.after(held), held.min(p - held));
        let messages = |peer, first| {
            ring_ranges(first, count, p).map(|blocks| (peer, all.span(blocks).buffer()))
        };
        coll.exchange(messages(to, me), messages(from, from)).await?;
        held += count;
    }
    Ok(())
}
