//! Every rank gets the reduction of all ranks' data.

mod recursive_doubling;

use weft_core::{Data, Result};

use crate::reduce::Reducer;
use crate::{Coll, Collective};

/// A reduction to all.
pub struct Allreduce {
    /// This rank's part. It may be `result` itself.
    pub mine: Data,
    /// Where the reduction goes.
    pub result: Data,
    /// The operation.
    pub reducer: Reducer,
}

impl Collective for Allreduce {
    async fn run(&self, coll: &Coll<'_>) -> Result<()> {
        recursive_doubling::run(coll, self).await
    }
}
