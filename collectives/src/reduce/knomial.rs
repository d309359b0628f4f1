//! Reduce up a k-nomial tree, of which the binomial tree is a case.

use weft_core::Result;

use super::Reduction;
use crate::op::{Merge, Side};
use crate::tree::Tree;
use crate::{Coll, Scratch};

/// Each rank reduces its subtree's data, in rank order, and sends the result to its parent.
///
/// Cost: ceil(log_k p) rounds of k - 1 messages of n bytes.
pub async fn run<const K: usize>(
    coll: &Coll<'_>,
    reduction: &Reduction,
    root: usize,
) -> Result<()> {
    let (Reduction { mine, result, reducer }, tree) = (reduction, Tree::new::<K>(coll, root));
    let is_inside = tree.parent.is_some() && !tree.children.is_empty();
    let scratch = is_inside.then(|| Scratch::like(mine)).transpose()?;
    let (mut partial, total) = (mine, scratch.as_deref().unwrap_or(result));
    for child in tree.children.iter().rev() {
        let side = if child.start < coll.rank() { Side::Left } else { Side::Right };
        let merge = Merge::new(reducer, side, partial, total)?;
        coll.recv(child.start, merge.buffer()).await?;
        merge.finish()?;
        partial = total;
    }
    match tree.parent {
        Some(parent) => coll.send(parent, partial.buffer()).await?,
        None => result.copy_from(partial),
    }
    Ok(())
}
