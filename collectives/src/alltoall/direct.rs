//! All-to-all by direct sends.

use weft_core::Result;

use crate::{Blocks, Coll, Scratch};

/// How many peers a rank exchanges with at once. Messages to more peers would only wait in queues.
pub const WINDOW: usize = 32;

/// The ranks to which blocks go, and those from which blocks come.
#[derive(Clone, Copy)]
pub struct Peers<'a>(pub Option<[&'a [bool]; 2]>);

/// Every block is sent.
pub const ALL: Peers<'static> = Peers(None);

impl Peers<'_> {
    #[inline(always)]
    fn has_destination(self, rank: usize) -> bool {
        self.0.is_none_or(|[destinations, _]| destinations[rank])
    }

    #[inline(always)]
    fn has_source(self, rank: usize) -> bool {
        self.0.is_none_or(|[_, sources]| sources[rank])
    }
}

/// Each block goes straight to its rank, in an order that gives each rank a different first peer.
///
/// Cost: p - 1 messages from each rank, in which each byte travels once.
pub async fn run(
    coll: &Coll<'_>,
    outgoing: &Blocks,
    incoming: &Blocks,
    peers: Peers<'_>,
) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    for first in (0..p).step_by(WINDOW) {
        let distances = || first.max(1)..p.min(first + WINDOW);
        let sends = distances().map(|it| coll.after(it)).filter(|&to| peers.has_destination(to));
        let receives = distances().map(|it| coll.before(it)).filter(|&from| peers.has_source(from));
        let window = coll.exchange(
            sends.map(|to| outgoing.with_rank(to)),
            receives.map(|from| incoming.with_rank(from)),
        );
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
pub async fn in_place(coll: &Coll<'_>, blocks: &Blocks, peers: Peers<'_>) -> Result<()> {
    let (me, p) = (coll.rank(), coll.size());
    for partner in (0..p).map(|round| (round + p - me) % p).filter(|&partner| partner != me) {
        let copy = peers
            .has_destination(partner)
            .then(|| Scratch::copy_of(&blocks.get(partner)))
            .transpose()?;
        let receive = peers.has_source(partner).then(|| blocks.with_rank(partner));
        coll.exchange(copy.as_ref().map(|it| (partner, it.buffer())), receive).await?;
    }
    Ok(())
}
