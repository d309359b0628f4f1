//! Neighbourhood collectives: every rank sends a block to each of its neighbours in a topology.

use std::sync::Arc;

use weft_core::{Data, PROC_NULL, Rank, Result, TypeHash};

use crate::{Blocks, Coll, Collective, Kind, Messages, Sizes};

/// The edges at one rank. Several edges between the same two ranks match in order.
#[derive(Debug, Default)]
pub struct Neighbors {
    /// The ranks that this rank receives from. [`PROC_NULL`] leaves its block unchanged.
    pub sources: Vec<Rank>,
    /// The ranks that this rank sends to.
    pub destinations: Vec<Rank>,
    /// Whether the edges are a Cartesian grid's: the lower and then the upper neighbour in each dimension. A
    /// block that is sent down arrives from above, which matters when both neighbours are the same rank.
    pub are_paired: bool,
}

/// What a rank sends to its neighbours.
pub enum Outgoing {
    /// The same block for every neighbour, as in an allgather.
    Same(Data),
    /// A different block for each neighbour, as in an all-to-all.
    Each(Blocks),
}

/// The arguments of a neighbourhood collective.
pub struct Exchange {
    /// This rank's edges.
    pub neighbors: Arc<Neighbors>,
    /// What this rank sends.
    pub outgoing: Outgoing,
    /// Where the received blocks go.
    pub incoming: Blocks,
    /// What the ranks know of the blocks' sizes.
    pub sizes: Sizes,
}

impl Collective for Exchange {
    const KIND: Kind = Kind::Neighbor;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.incoming.element()
    }

    fn messages(&self, _: &Coll<'_>) -> Option<Messages> {
        let (sends, receives) = (self.sends().collect(), self.receives().collect());
        Some(Messages { sends, receives, sizes: self.sizes, window: usize::MAX })
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let coll = &coll.expecting(self.sizes);
        let on_host = |(rank, data): (usize, Data)| (rank, data.buffer());
        coll.exchange(self.sends().map(on_host), self.receives().map(on_host)).await
    }
}

impl Exchange {
    #[inline(always)]
    fn sends(&self) -> impl Iterator<Item = (usize, Data)> {
        let destinations = self.neighbors.destinations.iter().enumerate();
        destinations.filter_map(|(at, &to)| match &self.outgoing {
            Outgoing::Same(data) => edge(to, data.clone()),
            Outgoing::Each(blocks) => edge(to, blocks.get(at)),
        })
    }

    #[inline(always)]
    fn receives(&self) -> impl Iterator<Item = (usize, Data)> {
        let Neighbors { sources, are_paired, .. } = &*self.neighbors;
        let order = (0..sources.len()).map(|at| at ^ usize::from(*are_paired));
        order.filter_map(|at| edge(sources[at], self.incoming.get(at)))
    }
}

#[inline(always)]
fn edge(rank: Rank, data: Data) -> Option<(usize, Data)> {
    (rank != PROC_NULL).then_some((rank as usize, data))
}
