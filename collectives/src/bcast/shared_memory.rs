//! Broadcast through shared memory.

use weft_core::{Data, Result};

use crate::shared::{Channel, Levels, Step, at_once};
use crate::{Coll, Composed};

/// Readers start after the first piece, and the next is written while they read.
const PIECE_BYTES: usize = 32 << 10;
/// The root may be this far ahead of the slowest rank.
const WINDOW_BYTES: usize = 512 << 10;

/// The root posts the data piece by piece. One rank of each group posts it again for the others, so it enters each
/// cache once. Short data comes to all ranks straight from the root.
///
/// Cost: each rank copies n bytes, and one rank of each group twice that.
#[inline(always)]
pub async fn run(coll: &Coll<'_>, data: &Data, root: usize) -> Result<()> {
    let (buffer, total_bytes) = (data.buffer(), data.bytes());
    let done = match coll.rank() == root {
        true => at_once::post(coll, 1, &buffer),
        false => at_once::fetch(coll, 1, root, &buffer),
    };
    if let Some(outcome) = done {
        return outcome;
    }
    let pieces = total_bytes.div_ceil(PIECE_BYTES).max(1);
    let opened = Channel::open::<super::Algorithm>(coll, pieces, data.canonical_bytes()).await?;
    let Some(mut channel) = opened else {
        return by_messages(coll, data, root).await;
    };
    let (own, levels) = (coll.rank(), coll.levels());
    // Ranks that share a CPU do as much as they can in each turn.
    channel.prepare_ring(
        if levels.is_oversubscribed { usize::MAX } else { WINDOW_BYTES },
        data.start(),
    );
    let (parent, has_children) = match levels.count() == 1 || total_bytes <= Channel::INLINE_BYTES {
        true => (root, false),
        false => place_in_tree(levels, own, root, pieces > 1),
    };
    let pass_on = async {
        for number in 0..pieces {
            let step = Step { number, total_bytes };
            let piece =
                buffer.slice(number * PIECE_BYTES..total_bytes.min((number + 1) * PIECE_BYTES));
            if own == root {
                channel.post(step, &piece, own).await?;
            } else {
                let post = channel.fetch(parent, step, piece.len()).await?;
                if has_children {
                    channel.post(step, &post, parent).await?;
                }
                channel.copy(&piece, &post, if has_children { own } else { parent });
            }
            channel.release(number + 1);
            channel.wake_sleepers().await?;
        }
        Ok(())
    };
    let outcome = pass_on.await;
    channel.close(outcome).await
}

/// The rank that `own` reads from, and whether any reads from `own`. A group's *head* is the root, or else its first
/// rank. Where data `is_long`, the heads of a group's children form a binomial tree, since a cache can serve only
/// a few others at full speed.
fn place_in_tree(levels: &Levels, own: usize, root: usize, is_long: bool) -> (usize, bool) {
    let (position, root_position) = (levels.position_of(own), levels.position_of(root));
    let mut has_children = false;
    for (level, group) in levels.groups().enumerate() {
        let (children, first) = (group.child_count(), group.child_with(root_position));
        let ours = group.child_with(position).expect("a rank is in its groups");
        let distance = (ours + children - first.unwrap_or(0)) % children;
        let is_binomial = is_long && level > 0;
        has_children |=
            (distance == 0 || is_binomial && distance % 2 == 0) && distance + 1 < children;
        if distance > 0 {
            let above = if is_binomial { distance & (distance - 1) } else { 0 };
            let child = (above + first.unwrap_or(0)) % children;
            let head = if first == Some(child) { root_position } else { group.child(child).start };
            return (levels.rank_at(head), has_children);
        }
    }
    (root, has_children)
}

fn by_messages<'a>(coll: &'a Coll<'_>, data: &'a Data, root: usize) -> Composed<'a> {
    Box::pin(async move { super::run(&coll.by_messages(), data, root).await })
}
