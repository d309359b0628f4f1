//! One rank's data reaches all.

mod binomial;

use weft_core::{Data, Result};

use crate::{Coll, Collective};

/// A broadcast.
pub struct Bcast {
    /// Read at the root and written elsewhere.
    pub data: Data,
    /// Who has it.
    pub root: usize,
}

impl Collective for Bcast {
    async fn run(&self, coll: &Coll<'_>) -> Result<()> {
        binomial::run(coll, &self.data.buffer(), self.root).await
    }
}
