//! Every rank gives a block to each of its neighbours in a topology.

use std::sync::Arc;

use weft_core::{Data, PROC_NULL, Rank, Result, TypeHash};

use crate::{Blocks, Coll, Collective, Kind, Sizes};

/// The edges at one rank. Two that join the same ranks match in order.
#[derive(Debug, Default)]
pub struct Neighbors {
    /// Whom it receives from. [`PROC_NULL`] leaves a block as it is.
    pub sources: Vec<Rank>,
    /// Whom it sends to.
    pub destinations: Vec<Rank>,
    /// Whether they are a grid's: down and then up each dimension. What is sent down arrives from
    /// above, which matters where both are one rank.
    pub are_paired: bool,
}

/// What a rank sends to its neighbours.
pub enum Outgoing {
    /// One block, to each.
    Same(Data),
    /// A block for each.
    Each(Blocks),
}

/// An exchange with the neighbours.
pub struct Exchange {
    /// Who they are.
    pub neighbors: Arc<Neighbors>,
    /// What they are sent.
    pub outgoing: Outgoing,
    /// Where what they send goes.
    pub incoming: Blocks,
    /// What is known of those blocks.
    pub sizes: Sizes,
}

impl Collective for Exchange {
    const KIND: Kind = Kind::Neighbor;

    #[inline(always)]
    fn element(&self) -> TypeHash {
        self.incoming.element()
    }

    async fn intra(&self, coll: &Coll<'_>) -> Result<()> {
        let coll = &coll.expecting(self.sizes);
        let Neighbors { sources, destinations, are_paired } = &*self.neighbors;
        let edge =
            |rank: Rank, data: Data| (rank != PROC_NULL).then(|| (rank as usize, data.buffer()));
        let sends = destinations.iter().enumerate().filter_map(|(at, &to)| match &self.outgoing {
            Outgoing::Same(data) => edge(to, data.clone()),
            Outgoing::Each(blocks) => edge(to, blocks.get(at)),
        });
        let order = (0..sources.len()).map(|at| at ^ usize::from(*are_paired));
        coll.exchange(sends, order.filter_map(|at| edge(sources[at], self.incoming.get(at)))).await
    }
}
