//! Hierarchical barrier.

use weft_core::Buffer;

use super::shared_memory;
use crate::tree::Tree;
use crate::{Coll, Composed};

/// Each group reports to its leader, through shared memory or up a tree of messages. The leaders run a barrier, and
/// then release their groups.
///
/// Cost: a barrier of the leaders, and within a group of g, one through shared memory or 2 ceil(log2 g) rounds.
pub fn run<'a>(coll: &'a Coll<'_>) -> Composed<'a> {
    Box::pin(async move {
        let (_, inner, leaders) = coll.hierarchy();
        let among_leaders = async {
            match &leaders {
                Some(leaders) => super::run(leaders).await,
                None => Ok(()),
            }
        };
        if let Some(channel) = shared_memory::open_around(&inner).await? {
            return shared_memory::around(&inner, channel, among_leaders).await;
        }
        let tree = Tree::new::<2>(&inner, 0);
        for child in tree.children.iter().rev() {
            inner.recv(child.start, Buffer::EMPTY).await?;
        }
        if let Some(parent) = tree.parent {
            inner.send_recv(parent, Buffer::EMPTY, parent, Buffer::EMPTY).await?;
        }
        among_leaders.await?;
        for child in &tree.children {
            inner.send(child.start, Buffer::EMPTY).await?;
        }
        Ok(())
    })
}
