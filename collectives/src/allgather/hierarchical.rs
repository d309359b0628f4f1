//! Hierarchical allgather.

use weft_core::Data;

use crate::{BlockBounds, Blocks, Coll, Composed, bcast};

/// Each group gathers its blocks, the leaders exchange their groups' blocks, and each leader broadcasts the
/// result to its group. The blocks are staged in scratch, sorted by group, so any placement of ranks works.
///
/// Cost: an allgather within a group, one among the leaders, a broadcast, and a copy.
pub fn run<'a>(coll: &'a Coll<'_>, mine: &'a Data, all: &'a Blocks) -> Composed<'a> {
    Box::pin(async move {
        let (hierarchy, inner, leaders) = coll.hierarchy();
        let order: Vec<_> = (0..coll.size()).map(|it| hierarchy.rank_in_ring(it)).collect();
        let ranks_of =
            |group| &order[hierarchy.group_start(group)..hierarchy.group_start(group + 1)];
        let groups: Vec<_> = (0..hierarchy.group_count()).map(ranks_of).collect();
        let lengths = |ranks: &'_ [usize]| -> Vec<_> {
            ranks.iter().map(|&it| all.get(it).count()).collect()
        };

        let (scratch, staged) = all.stage(order.iter().copied())?;
        let group_blocks =
            BlockBounds::of_lengths(groups.iter().map(|ranks| lengths(ranks).iter().sum()));
        let group_blocks = Blocks::Adjacent(scratch.clone(), group_blocks);
        let ours = hierarchy.group;
        let our_blocks = Blocks::Adjacent(
            group_blocks.get(ours),
            BlockBounds::of_lengths(lengths(groups[ours])),
        );

        super::run(&inner, mine, &our_blocks).await?;
        if let Some(leaders) = leaders {
            super::run(&leaders, &group_blocks.get(ours), &group_blocks).await?;
        }
        bcast::run(&inner, &scratch, 0).await?;
        all.unstage(order.iter().copied(), &staged);
        Ok(())
    })
}
