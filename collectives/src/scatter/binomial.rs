//! Scatter down a binomial tree.

use weft_core::{Data, Result};

use crate::tree::Tree;
use crate::{Blocks, Coll};

/// Each rank gets its subtree's blocks in one message, and passes them down. All blocks must have the same
/// size.
///
/// Cost: ceil(log2 p) rounds, with up to half of all the blocks in scratch.
pub async fn run(coll: &Coll<'_>, all: &Blocks, mine: &Data, root: usize) -> Result<()> {
    let tree = Tree::new(coll, root);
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
