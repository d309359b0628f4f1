//! All-to-all: every rank sends every rank a block.

mod bruck;
mod direct;
mod hierarchical;
mod shared_memory;

use weft_core::{Result, TypeHash};

use crate::select::table::Alltoall as Algorithm;
use crate::{Blocks, Coll, Collective, Kind, Messages, Sizes};

/// The arguments of an all-to-all.
pub struct Alltoall {
    /// The blocks that this rank sends. `None` is `MPI_IN_PLACE`: they are taken from `incoming`.
    pub outgoing: Option<Blocks>,
    /// Where the received blocks go.
    pub incoming: Blocks,
    /// What the ranks know of the blocks' sizes.
    pub sizes: Sizes,
}

impl Alltoall {
    #[inline(always)]
    fn algorithm(&self, coll: &Coll<'_>) -> Algorithm {
        match coll.choose_for_blocks(self.sizes, || self.incoming.canonical_bytes()) {
            Algorithm::SharedMemory | Algorithm::Bruck if self.sizes != Sizes::Equal => {
                Algorithm::Direct
            }
            algorithm => algorithm,
        }
    }
}

impl Collective for Alltoall {
    const KIND: Kind = Kind::Alltoall;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.incoming.element()
    }

    /// This rank's own block is a message too.
    fn messages(&self, coll: &Coll<'_>) -> Option<Messages> {
        let outgoing = self.outgoing.as_ref()?;
        let with_block = |blocks: &Blocks, rank: usize| (rank, blocks.get(rank));
        matches!(self.algorithm(coll), Algorithm::Direct).then(|| Messages {
            sends: (0..coll.size()).map(|it| with_block(outgoing, coll.after(it))).collect(),
            receives: (0..coll.size())
                .map(|it| with_block(&self.incoming, coll.before(it)))
                .collect(),
            sizes: self.sizes,
            window: direct::WINDOW,
        })
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let coll = &coll.expecting(self.sizes);
        let Self { outgoing, incoming, .. } = self;
        match (self.algorithm(coll), outgoing) {
            (Algorithm::SharedMemory, _) => shared_memory::run(coll, self).await,
            (Algorithm::Bruck, _) => {
                Box::pin(bruck::run(coll, outgoing.as_ref().unwrap_or(incoming), incoming)).await
            }
            (Algorithm::Hierarchical, _) => {
                Box::pin(hierarchical::run(coll, outgoing.as_ref(), incoming)).await
            }
            (_, Some(outgoing)) => direct::run(coll, outgoing, incoming, direct::ALL).await,
            (_, None) => Box::pin(direct::in_place(coll, incoming, direct::ALL)).await,
        }
    }

    async fn inter(&self, coll: &Coll<'_>) -> Result<()> {
        let (incoming, far_size) = (&self.incoming, self.incoming.count());
        let outgoing = self.outgoing.as_ref().expect("nothing is in place between groups");
        // Ranks begin with different peers, so that they do not all send to one peer first.
        let peers = || (0..far_size).map(|peer| (peer + coll.rank()) % far_size);
        let sends = peers().map(|peer| outgoing.with_rank(peer));
        coll.expecting(self.sizes)
            .remote_view()
            .exchange(sends, peers().map(|peer| incoming.with_rank(peer)))
            .await
    }
}
