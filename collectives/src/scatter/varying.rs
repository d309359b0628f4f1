//! Scatter of blocks of any sizes down a k-nomial tree.

use weft_core::{Data, Result};

use crate::bundle::{Bundle, deliver};
use crate::tree::{RADIX, Tree};
use crate::{Blocks, Coll};

/// A longer block costs the root more in bytes than in its message.
const SHORT_BYTES: u16 = 1 << 10;

/// Short blocks go down the tree in bundles. Long ones go straight from the root.
///
/// Cost: ceil(log_k p) rounds, and a message from the root for each long block.
pub async fn run(coll: &Coll<'_>, all: &Blocks, mine: &Data, root: usize) -> Result<()> {
    let tree = Tree::new::<RADIX>(coll, root);
    let mut sends = Vec::from_iter(tree.children.iter().map(|it| (it.start, Bundle::default())));
    let Some(parent) = tree.parent else {
        let mut long = Vec::new();
        for (subtree, (_, bundle)) in tree.children.iter().zip(&mut sends) {
            long.extend(
                subtree.clone().filter(|&it| bundle.add((root, it), &all.get(it), SHORT_BYTES)),
            );
        }
        Bundle::exchange(coll, sends, &[]).await?;
        let sending = coll.exchange(long.into_iter().map(|it| all.with_rank(it)), []);
        mine.copy_from(&all.get(root));
        return sending.await;
    };
    let mut ours = Bundle::default();
    for record in Bundle::exchange(coll, Vec::new(), &[parent]).await?[0].records() {
        match tree.children.iter().position(|it| it.contains(&record.destination())) {
            Some(child) => sends[child].1.push(record),
            None => ours.push(record),
        }
    }
    Bundle::exchange(coll, sends, &[]).await?;
    let is_long = deliver(coll, &[ours], root..root + 1, |_| mine.clone())?[0];
    coll.exchange([], is_long.then(|| (root, mine.buffer()))).await
}
