//! Pipelined allreduce in which every rank of a host carries a part of the data between hosts.

use crate::forest::{Forest, Subtotals, messages};
use crate::reduce::Reduction;
use crate::{Coll, Composed, allgather, reduce_scatter};

/// A segment is reduce-scattered within each group. Each piece is then reduced up its tree of the [`Forest`], and
/// broadcast down it. Last, each group allgathers the segment. The stages of different segments overlap.
///
/// Cost: about 2n bytes enter and leave each group, in s + 2d + 1 steps for s segments and trees of depth d.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction) -> Composed<'a> {
    Box::pin(async move {
        let (Reduction { mine, result, reducer }, (hierarchy, inner, _)) =
            (reduction, coll.hierarchy());
        let forest = Forest::new(hierarchy, mine.canonical_bytes(), None);
        let (total_of, first_allgather) =
            (|piece| forest.piece(result, piece), 1 + 2 * forest.depth);
        for step in 0..first_allgather + forest.segments {
            let (up, down) = (forest.up(step, 1), forest.down(step, 1 + forest.depth));
            let subtotals = Subtotals::new(&up, total_of)?;
            let sends = messages(&[up.to_parents, down.to_children].concat(), total_of);
            let receives = subtotals.receives().chain(messages(&down.to_parents, total_of));
            let within_group = async {
                if let Some(segment) = forest.segment_in(step, 0) {
                    let ours = forest.shares(result, segment).get(inner.rank());
                    reduce_scatter::run(&inner, &forest.shares(mine, segment), &ours, reducer)
                        .await?;
                }
                if let Some(segment) = forest.segment_in(step, first_allgather) {
                    let shares = forest.shares(result, segment);
                    allgather::run(&inner, &shares.get(inner.rank()), &shares).await?;
                }
                Ok(())
            };
            coll.overlap(coll.exchange(sends, receives), within_group).await?;
            subtotals.reduce(reducer)?;
        }
        Ok(())
    })
}
