//! Every rank gives every rank a block.

mod bruck;
mod direct;

use weft_core::Result;

use crate::select::table::Alltoall as Algorithm;
use crate::{Blocks, Coll, Collective};

/// An exchange of all with all.
pub struct Alltoall {
    /// What this rank gives, or with `None`, what `incoming` holds at first.
    pub outgoing: Option<Blocks>,
    /// Where what it is given goes.
    pub incoming: Blocks,
    /// Whether all know the blocks to be equal. Otherwise none can pass on another's.
    pub is_equal: bool,
}

impl Collective for Alltoall {
    async fn within(&self, coll: &Coll<'_>) -> Result<()> {
        let Self { outgoing, incoming, is_equal } = self;
        match (coll.choose(incoming.canonical_bytes()), outgoing) {
            (Algorithm::Bruck, _) if *is_equal => {
                Box::pin(bruck::run(coll, outgoing.as_ref().unwrap_or(incoming), incoming)).await
            }
            (_, Some(outgoing)) => direct::run(coll, outgoing, incoming).await,
            (_, None) => Box::pin(direct::in_place(coll, incoming)).await,
        }
    }

    async fn between(&self, coll: &Coll<'_>) -> Result<()> {
        let (incoming, far_size) = (&self.incoming, self.incoming.count());
        let outgoing = self.outgoing.as_ref().expect("nothing is in place between groups");
        // Ranks begin with different peers, so that no one is everyone's first.
        let peers = || (0..far_size).map(|peer| (peer + coll.rank()) % far_size);
        let sends = peers().map(|peer| outgoing.numbered(peer));
        coll.across().exchange(sends, peers().map(|peer| incoming.numbered(peer))).await
    }
}
