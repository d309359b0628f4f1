//! Broadcast down a binomial tree.

use weft_core::{Data, Result};

use crate::Coll;
use crate::tree::Tree;

/// The number of ranks that have the data doubles in each round.
///
/// Cost: ceil(log2 p) rounds of n bytes.
pub async fn run(coll: &Coll<'_>, data: &Data, root: usize) -> Result<()> {
    let tree = Tree::new(coll, root);
    if let Some(parent) = tree.parent {
        coll.recv(parent, data.buffer()).await?;
    }
    for child in &tree.children {
        coll.send(child.start, data.buffer()).await?;
    }
    Ok(())
}
