//! Hierarchical reduce.

use super::Reduction;
use crate::{Coll, Composed};

/// Each group reduces to its leader, and the leaders reduce to the leader of the root's group.
///
/// Cost: a reduction within a group, one among the leaders, and one message more if the root does
/// not lead its group.
pub fn run<'a>(coll: &'a Coll<'_>, reduction: &'a Reduction, root: usize) -> Composed<'a> {
    Box::pin(async move {
        let (hierarchy, inner, leaders) = coll.hierarchy();
        let (roots_group, root_within) = hierarchy.locate(root);
        let total = super::to_rank_zero(&inner, reduction).await?;
        match leaders.zip(total) {
            Some((leaders, total)) if coll.rank() == root => {
                super::run(&leaders, &reduction.of(&total, &reduction.result), roots_group).await
            }
            Some((leaders, total)) => {
                super::run(&leaders, &reduction.of(&total, &total), roots_group).await?;
                let to_root =
                    (leaders.rank() == roots_group).then(|| (root_within, total.buffer()));
                inner.exchange(to_root, []).await
            }
            None if coll.rank() == root => inner.recv(0, reduction.result.buffer()).await,
            None => Ok(()),
        }
    })
}
