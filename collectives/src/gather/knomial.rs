//! Gather up a k-nomial tree, of which the binomial tree is a case.

use weft_core::{Data, Result};

use crate::tree::Tree;
use crate::{Blocks, Coll};

/// Each rank collects its subtree's blocks, and passes them up in one message. All blocks must have the same
/// size. The caller has already copied the root's own block.
///
/// Cost: ceil(log_k p) rounds, with up to 1 / k of all the blocks in scratch.
pub async fn run<const K: usize>(
    coll: &Coll<'_>,
    mine: &Data,
    all: &Blocks,
    root: usize,
) -> Result<()> {
    let tree = Tree::new::<K>(coll, root);
    let Some(parent) = tree.parent else {
        return coll.exchange([], tree.child_blocks(all)).await;
    };
    if tree.children.is_empty() {
        return coll.exchange([(parent, mine.buffer())], []).await;
    }
    let (scratch, subtree) = tree.stage(mine)?;
    subtree.get(0).copy_from(mine);
    coll.exchange([], tree.child_blocks(&subtree)).await?;
    coll.exchange([(parent, scratch.buffer())], []).await
}
