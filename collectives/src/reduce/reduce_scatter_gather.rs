//! Rabenseifner's reduce: a reduce-scatter, and then a gather.

use super::Reduction;
use crate::{BlockBounds, Blocks, Coll, Composed, Scratch, gather, reduce_scatter};

/// Each rank reduces one part of the data, and sends that to the root.
///
/// Cost: under n bytes sent by each rank, and under 2n received by the root.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction, root: usize) -> Composed<'a> {
    Box::pin(async move {
        let (me, bounds) = (coll.rank(), BlockBounds::even(reduction.mine.count(), coll.size()));
        let parts = Blocks::Adjacent(reduction.mine.clone(), bounds.clone());
        let scratch = (me != root).then(|| Scratch::like(&parts.get(me))).transpose()?;
        let results = Blocks::Adjacent(reduction.result.clone(), bounds);
        let ours = scratch.as_deref().cloned().unwrap_or_else(|| results.get(me));
        reduce_scatter::run(coll, &parts, &ours, &reduction.reducer).await?;
        gather::linear::run(coll, &ours, &results, root).await
    })
}
