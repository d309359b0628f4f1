//! Hierarchical barrier.

use weft_core::Buffer;

use crate::tree::Tree;
use crate::{Coll, Composed};

/// Each group reports to its leader up a tree. The leaders run a barrier, and then release their groups.
///
/// Cost: a barrier of the leaders, and 2 ceil(log2 g) rounds within a group of g.
pub fn run<'a>(coll: &'a Coll<'_>) -> Composed<'a> {
    Box::pin(async move {
        let (_, inner, leaders) = coll.hierarchy();
        let tree = Tree::new(&inner, 0);
        for child in tree.children.iter().rev() {
            inner.recv(child.start, Buffer::EMPTY).await?;
        }
        if let Some(parent) = tree.parent {
            inner.send_recv(parent, Buffer::EMPTY, parent, Buffer::EMPTY).await?;
        }
        if let Some(leaders) = leaders {
            super::run(&leaders).await?;
        }
        for child in &tree.children {
            inner.send(child.start, Buffer::EMPTY).await?;
        }
        Ok(())
    })
}
