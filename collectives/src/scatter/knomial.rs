//! Scatter down a k-nomial tree, of which the binomial tree is a case.

use weft_core::{Data, Result};

use crate::tree::Tree;
use crate::{Blocks, Coll};

/// Each rank gets its subtree's blocks in one message, and passes them down. All blocks must have the same
/// size.
///
/// Cost: ceil(log_k p) rounds, with up to 1 / k of all the blocks in scratch.
pub async fn run<const K: usize>(
    coll: &Coll<'_>,
    all: &Blocks,
    mine: &Data,
    root: usize,
) -> Result<()> {
    let tree = Tree::new::<K>(coll, root);
    let Some(parent) = tree.parent else {
        mine.copy_from(&all.get(root));
        return coll.exchange(tree.child_blocks(all), []).await;
    };
    if tree.children.is_empty() {
        return coll.exchange([], [(parent, mine.buffer())]).await;
    }
    let (scratch, subtree) = tree.stage(mine)?;
    coll.exchange([], [(parent, scratch.buffer())]).await?;
    mine.copy_from(&subtree.get(0));
    coll.exchange(tree.child_blocks(&subtree), []).await
}
