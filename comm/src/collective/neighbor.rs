//! The collectives among the neighbours in a topology.

use std::sync::Arc;

use weft_collectives::neighbor::{Exchange, Outgoing};
use weft_collectives::{Blocks, Sizes};
use weft_core::Result;

use super::Call;
use super::moving::require_blocks;
use crate::Comm;

impl Comm {
    /// Sends to each of this rank's destinations, and receives a block from each of its sources.
    pub fn neighbor_exchange(
        &self,
        outgoing: Outgoing,
        incoming: Blocks,
        sizes: Sizes,
    ) -> Result<Call<'_, Exchange>> {
        let neighbors = Arc::clone(self.neighbors()?);
        require_blocks(&incoming, neighbors.sources.len())?;
        if let Outgoing::Each(blocks) = &outgoing {
            require_blocks(blocks, neighbors.destinations.len())?;
        }
        Ok(self.call(Exchange { neighbors, outgoing, incoming, sizes }))
    }
}
