//! Ring allgather.

use weft_core::{Data, Result};

use crate::{Blocks, Coll};

/// In each round, a rank sends the next rank the block that it received last. The ring follows the hierarchy,
/// so a block enters each host once.
///
/// Cost: p - 1 rounds of one block. It needs no scratch, and talks only to two neighbours.
pub async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    let (next, prev) = (coll.before_in_hierarchy(coll.size() - 1), coll.before_in_hierarchy(1));
    let pass = |outgoing: &Data, round| {
        coll.exchange(
            [(next, outgoing.buffer())],
            [(prev, all.get(coll.before_in_hierarchy(round)).buffer())],
        )
    };
    // Copy this rank's block into place while the first message is in flight.
    let first = (coll.size() > 1).then(|| pass(mine, 1));
    all.get(coll.rank()).copy_from(mine);
    if let Some(first) = first {
        first.await?;
    }
    for round in 2..coll.size() {
        pass(&all.get(coll.before_in_hierarchy(round - 1)), round).await?;
    }
    Ok(())
}
