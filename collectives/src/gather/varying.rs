//! Gather of blocks of any sizes up a k-nomial tree.

use weft_core::{Data, Result};

use crate::bundle::{Bundle, deliver};
use crate::tree::{RADIX, Tree};
use crate::{Blocks, Coll};

/// A longer block costs the root more in bytes than in its message.
const SHORT_BYTES: u16 = 1 << 10;

/// Short blocks go up the tree in bundles. Long ones go straight to the root. The caller has already copied the
/// root's own block.
///
/// Cost: ceil(log_k p) rounds, and a message to the root for each long block.
pub async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks, root: usize) -> Result<()> {
    let tree = Tree::new::<RADIX>(coll, root);
    let children = Vec::from_iter(tree.children.iter().map(|it| it.start));
    let subtrees = Bundle::exchange(coll, Vec::new(), &children).await?;
    let Some(parent) = tree.parent else {
        let are_long = deliver(coll, &subtrees, 0..coll.size(), |source| all.get(source))?;
        let sources = (0..coll.size()).filter(|&source| are_long[source]);
        return coll.exchange([], sources.map(|source| all.with_rank(source))).await;
    };
    let mut bundle = Bundle::default();
    let is_long = bundle.add((coll.rank(), root), mine, SHORT_BYTES);
    subtrees.iter().for_each(|subtree| bundle.append(subtree));
    Bundle::exchange(coll, vec![(parent, bundle)], &[]).await?;
    coll.exchange(is_long.then(|| (root, mine.buffer())), []).await
}
