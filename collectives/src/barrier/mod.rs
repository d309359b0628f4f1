//! No rank leaves before all have come.

mod dissemination;

use weft_core::Result;

use crate::{Coll, Collective};

/// A barrier.
pub struct Barrier;

impl Collective for Barrier {
    async fn run(&self, coll: &Coll<'_>) -> Result<()> {
        dissemination::run(coll).await
    }
}
