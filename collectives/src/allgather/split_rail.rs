//! Ring allgather in which every rank of a host carries a part of the data between hosts.

use weft_core::{Data, Result};

use crate::rails::Rails;
use crate::subgroup::Hierarchy;
use crate::{Blocks, Coll, Composed, Scratch};

/// The groups form a ring, and each block goes round it on a rail of its own. While a group passes on the blocks
/// that it received last, it allgathers them among its ranks.
///
/// Cost: a step for each group. Each block enters each group once. Unless a group's blocks are adjacent, they are
/// staged in scratch.
pub fn run<'a>(coll: &'a Coll<'_>, mine: &'a Data, all: &'a Blocks) -> Composed<'a> {
    Box::pin(async move {
        let (hierarchy, inner, _) = coll.hierarchy();
        let groups = hierarchy.group_count();
        let before = |distance| (hierarchy.group + groups - distance) % groups;
        let mut held = GroupBlocks::new(hierarchy, all, hierarchy.group)?;
        held.blocks.get(inner.rank()).copy_from(mine);
        for distance in 1..groups {
            let arriving = GroupBlocks::new(hierarchy, all, before(distance))?;
            let [sends, receives] = [(&held, groups - 1), (&arriving, 1)].map(|(it, distance)| {
                let message =
                    |rail| (it.rails.carrier(before(distance), rail), it.blocks.get(rail).buffer());
                Vec::from_iter(it.rails.ours().map(message))
            });
            coll.overlap(coll.exchange(sends, receives), held.share(&inner, all)).await?;
            held = arriving;
        }
        held.share(&inner, all).await
    })
}

/// The blocks of one group's ranks, adjacent.
struct GroupBlocks<'a> {
    group: usize,
    rails: Rails<'a>,
    blocks: Blocks,
    scratch: Option<Scratch>,
}

impl<'a> GroupBlocks<'a> {
    fn new(hierarchy: &'a Hierarchy, all: &Blocks, group: usize) -> Result<Self> {
        let rails = Rails::for_ranks_of(hierarchy, group);
        let (scratch, blocks) = match all {
            Blocks::Adjacent(..) if hierarchy.is_in_rank_order() => {
                (None, all.some(hierarchy.group_start(group)..hierarchy.group_start(group + 1)))
            }
            _ => {
                all.stage(rails.ranks_of(group)).map(|(scratch, staged)| (Some(scratch), staged))?
            }
        };
        Ok(Self { group, rails, blocks, scratch })
    }

    /// Gives all of the blocks to every rank of this process's group.
    async fn share(&self, inner: &Coll<'_>, all: &Blocks) -> Result<()> {
        let shares = self.rails.shares(&self.blocks);
        super::run(inner, &shares.get(inner.rank()), &shares).await?;
        if self.scratch.is_some() {
            all.unstage(self.rails.ranks_of(self.group), &self.blocks);
        }
        Ok(())
    }
}
