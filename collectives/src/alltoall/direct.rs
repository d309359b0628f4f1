//! All-to-all by direct sends.

use weft_core::Result;

use crate::{Blocks, Coll, Scratch};

/// How many peers a rank exchanges with at once. Messages to more peers would only wait in queues.
const WINDOW: usize = 32;

/// Each block goes straight to its rank, in an order that gives each rank a different first peer.
///
/// Cost: p - 1 messages from each rank, in which each byte travels once.
pub async fn run(coll: &Coll<'_>, outgoing: &Blocks, incoming: &Blocks) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    for first in (0..p).step_by(WINDOW) {
        let distances = || first.max(1)..p.min(first + WINDOW);
        let sends = distances().map(|distance| outgoing.with_rank(coll.after(distance)));
        let receives = distances().map(|distance| incoming.with_rank(coll.before(distance)));
        let window = coll.exchange(sends, receives);
        if first == 0 {
            incoming.get(me).copy_from(&outgoing.get(me));
        }
        window.await?;
    }
    Ok(())
}

/// For `MPI_IN_PLACE`. In round k, the two ranks whose sum is k modulo p swap blocks.
///
/// Cost: p rounds, with one block in scratch.
pub async fn in_place(coll: &Coll<'_>, blocks: &Blocks) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    for partner in (0..p).map(|round| (round + p - me) % p).filter(|&partner| partner != me) {
        let copy = Scratch::copy_of(&blocks.get(partner))?;
        coll.exchange([(partner, copy.buffer())], [blocks.with_rank(partner)]).await?;
    }
    Ok(())
}
