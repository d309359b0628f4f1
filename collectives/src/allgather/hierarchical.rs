use weft_core::Data;

use crate::{Blocks, Coll, Composed, Cuts, bcast};

/// Each group pools its blocks, the leaders swap the pools, and each tells its group. That is done
/// in scratch where a group's blocks lie together, so any placement will do.
///
/// Cost: an allgather within a group, one among the leaders, a broadcast, and a copy.
pub fn run<'a>(coll: &'a Coll<'_>, mine: &'a Data, all: &'a Blocks) -> Composed<'a> {
    Box::pin(async move {
        let (tiers, inner, leaders) = coll.tiers();
        let order: Vec<_> = tiers.order.iter().map(|&rank| rank as usize).collect();
        let groups: Vec<_> =
            order.chunk_by(|&a, &b| tiers.group_of[a] == tiers.group_of[b]).collect();
        let lengths = |ranks: &'_ [usize]| -> Vec<_> {
            ranks.iter().map(|&it| all.get(it).count()).collect()
        };

        let (scratch, staged) = all.stage(order.iter().copied())?;
        let pools = Cuts::of_lengths(groups.iter().map(|ranks| lengths(ranks).iter().sum()));
        let pools = Blocks::Adjacent(scratch.clone(), pools);
        let ours = tiers.group_of[coll.rank()] as usize;
        let pool = Blocks::Adjacent(pools.get(ours), Cuts::of_lengths(lengths(groups[ours])));

        super::run(&inner, mine, &pool).await?;
        if let Some(leaders) = leaders {
            super::run(&leaders, &pools.get(ours), &pools).await?;
        }
        bcast::run(&inner, &scratch, 0).await?;
        all.unstage(order.iter().copied(), &staged);
        Ok(())
    })
}
