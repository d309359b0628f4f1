//! Ring reduce-scatter in which every rank of a host carries a part of the data between hosts.

use weft_core::{Buffer, Data, Result};

use crate::op::Reducer;
use crate::rails::Rails;
use crate::subgroup::Hierarchy;
use crate::{BlockBounds, Blocks, Coll, Composed, Scratch};

/// The groups form a ring. The total of a block starts at the group after its owner's, and goes round on a rail of
/// its own. While a group receives the totals of some blocks, it reduce-scatters its own terms of them.
///
/// Cost: a step for each group. Under n bytes enter and leave each group.
pub fn run<'a>(
    coll: &'a Coll<'_>,
    parts: &'a Blocks,
    result: &'a Data,
    reducer: &'a Reducer,
) -> Composed<'a> {
    Box::pin(async move {
        let (hierarchy, inner, _) = coll.hierarchy();
        let groups = hierarchy.group_count();
        let before = |distance| (hierarchy.group + groups - distance) % groups;
        let mut held = GroupParts::new(hierarchy, parts, before(1))?;
        held.reduce(&inner, reducer).await?;
        for distance in 2..=groups {
            let next = GroupParts::new(hierarchy, parts, before(distance))?;
            let theirs = Scratch::like(&next.total)?;
            let sends = held.messages(&held.total, before(groups - 1));
            let crossing = coll.exchange(sends, next.messages(&theirs, before(1)));
            coll.overlap(crossing, next.reduce(&inner, reducer)).await?;
            reducer.combine(&theirs, &next.total, &next.total)?;
            held = next;
        }
        result.copy_from(&held.total);
        Ok(())
    })
}

/// This process's terms of the blocks of one group's ranks, adjacent, and the totals of those that it carries.
struct GroupParts<'a> {
    rails: Rails<'a>,
    parts: Blocks,
    total: Scratch,
    _staged: Option<Scratch>,
}

impl<'a> GroupParts<'a> {
    fn new(hierarchy: &'a Hierarchy, all: &Blocks, group: usize) -> Result<Self> {
        let rails = Rails::for_ranks_of(hierarchy, group);
        let (staged, parts) = if hierarchy.is_in_rank_order() {
            (None, all.some(hierarchy.group_start(group)..hierarchy.group_start(group + 1)))
        } else {
            let bounds =
                BlockBounds::of_lengths(rails.ranks_of(group).map(|it| all.get(it).count()));
            let scratch = Scratch::like_with_count(&all.get(0), bounds.of(0..rails.count).end)?;
            let parts = Blocks::Adjacent(scratch.clone(), bounds);
            rails
                .ranks_of(group)
                .enumerate()
                .for_each(|(at, it)| parts.get(at).copy_from(&all.get(it)));
            (Some(scratch), parts)
        };
        let total = Scratch::like(&parts.span(rails.ours()))?;
        Ok(Self { rails, parts, total, _staged: staged })
    }

    async fn reduce(&self, inner: &Coll<'_>, reducer: &Reducer) -> Result<()> {
        super::run(inner, &self.rails.shares(&self.parts), &self.total, reducer).await
    }

    /// The messages that carry `totals` to or from `group`.
    fn messages(&self, totals: &Data, group: usize) -> Vec<(usize, Buffer)> {
        let piece = |rail| self.rails.piece_within(totals, &self.parts, rail).buffer();
        self.rails.ours().map(|rail| (self.rails.carrier(group, rail), piece(rail))).collect()
    }
}
