//! Broadcast down a k-nomial tree, of which the binomial tree is a case.

use weft_core::{Data, Result};

use crate::Coll;
use crate::tree::Tree;

/// The number of ranks that have the data grows k-fold in each round.
///
/// Cost: ceil(log_k p) rounds of k - 1 messages of n bytes.
pub async fn run<const K: usize>(coll: &Coll<'_>, data: &Data, root: usize) -> Result<()> {
    let tree = Tree::new::<K>(coll, root);
    if let Some(parent) = tree.parent {
        coll.recv(parent, data.buffer()).await?;
    }
    for child in &tree.children {
        coll.send(child.start, data.buffer()).await?;
    }
    Ok(())
}
