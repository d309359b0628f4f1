use crate::reduce::Reduction;
use crate::{BlockBounds, Blocks, Coll, Composed, allgather, reduce_scatter};

/// Each rank reduces one part of the data, and tells all the others.
///
/// Cost: under 2n bytes sent by each rank, which reduces n / p of them p - 1 times.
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
