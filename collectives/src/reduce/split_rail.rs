//! Pipelined reduce in which every rank of a host carries a part of the data between hosts.

use weft_core::Result;

use super::Reduction;
use crate::forest::{Forest, Piece, Subtotals, messages};
use crate::{Blocks, Coll, Composed, Scratch, gather, reduce_scatter};

/// A segment is reduce-scattered within each group. Each piece is then reduced up its tree of the [`Forest`] to
/// the root's group, where the root gathers the segment. The stages of different segments overlap.
///
/// Cost: about n bytes enter and leave each group, in s + d + 1 steps for s segments and trees of depth d. Each
/// rank of a group of g has n / g bytes of scratch.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction, root: usize) -> Composed<'a> {
    Box::pin(async move {
        let (Reduction { mine, result, reducer }, (hierarchy, inner, _)) =
            (reduction, coll.hierarchy());
        let (root_group, root_index) = hierarchy.locate(root);
        let forest = Forest::new(hierarchy, mine.canonical_bytes(), Some(root_group));
        let room = |segment| Scratch::like(&forest.pieces(mine, segment).span(forest.rails.ours()));
        let totals = (0..forest.segments).map(room).collect::<Result<Vec<_>>>()?;
        let total_of = |Piece { segment, rail }| {
            forest.rails.piece_within(&totals[segment], &forest.pieces(mine, segment), rail)
        };
        let first_gather = 1 + forest.depth;
        for step in 0..first_gather + forest.segments {
            let up = forest.up(step, 1);
            let subtotals = Subtotals::new(&up, total_of)?;
            let within_group = async {
                if let Some(segment) = forest.segment_in(step, 0) {
                    let parts = forest.shares(mine, segment);
                    reduce_scatter::run(&inner, &parts, &totals[segment], reducer).await?;
                }
                let arrived = forest.segment_in(step, first_gather);
                if let Some(segment) = arrived.filter(|_| hierarchy.group == root_group) {
                    let mut results = Blocks::NONE;
                    if coll.rank() == root {
                        results = forest.shares(result, segment);
                        results.get(root_index).copy_from(&totals[segment]);
                    }
                    gather::linear::run(&inner, &totals[segment], &results, root_index).await?;
                }
                Ok(())
            };
            let crossing = coll.exchange(messages(&up.to_parents, total_of), subtotals.receives());
            coll.overlap(crossing, within_group).await?;
            subtotals.reduce(reducer)?;
        }
        Ok(())
    })
}
