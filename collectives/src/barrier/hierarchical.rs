use weft_core::Buffer;

use crate::tree::Tree;
use crate::{Coll, Composed};

/// Each group reports to its leader up a tree, the leaders meet, and they release their groups.
///
/// Cost: a barrier of the leaders, and 2 ceil(log2 g) rounds within a group of g.
pub fn run<'a>(coll: &'a Coll<'_>) -> Composed<'a> {
    Box::pin(async move {
        let (_, inner, leaders) = coll.tiers();
        let tree = Tree::new(&inner, 0);
        for branch in tree.branches.iter().rev() {
            inner.recv(branch.start, Buffer::EMPTY).await?;
        }
        if let Some(parent) = tree.parent {
            inner.send_recv(parent, Buffer::EMPTY, parent, Buffer::EMPTY).await?;
        }
        if let Some(leaders) = leaders {
            super::run(&leaders).await?;
        }
        for branch in &tree.branches {
            inner.send(branch.start, Buffer::EMPTY).await?;
        }
        Ok(())
    })
}
