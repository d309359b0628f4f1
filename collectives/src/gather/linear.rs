//! Linear gather.

use weft_core::{Data, Result};

use crate::{Blocks, Coll};

/// Each rank sends straight to the root. The caller has already copied the root's own block.
///
/// Cost: p - 1 messages to the root, which receives each byte once.
pub async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks, root: usize) -> Result<()> {
    if coll.rank() != root {
        return coll.exchange([(root, mine.buffer())], []).await;
    }
    coll.exchange([], (1..coll.size()).map(|distance| all.with_rank(coll.after(distance)))).await
}
