//! Rabenseifner's allreduce: a reduce-scatter, and then an allgather.

use crate::reduce::Reduction;
use crate::{BlockBounds, Blocks, Coll, Composed, allgather, reduce_scatter};

/// Each rank reduces one part of the data, and sends that part to all the others.
///
/// Cost: each rank sends under 2n bytes, and reduces n / p bytes p - 1 times.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction) -> Composed<'a> {
    Box::pin(async move {
        let Reduction { mine, result, reducer } = reduction;
        let parts = |data| Blocks::Adjacent(data, BlockBounds::even(mine.count(), coll.size()));
        let (parts, results) = (parts(mine.clone()), parts(result.clone()));
        let ours = results.get(coll.rank());
        reduce_scatter::run(coll, &parts, &ours, reducer).await?;
        allgather::run(coll, &ours, &results).await
    })
}
