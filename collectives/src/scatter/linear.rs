//! Linear scatter.

use weft_core::{Data, Result};

use crate::{Blocks, Coll};

/// The root sends straight to each rank.
///
/// Cost: p - 1 messages from the root, which sends each byte once.
pub async fn run(coll: &Coll<'_>, all: &Blocks, mine: &Data, root: usize) -> Result<()> {
    if coll.rank() != root {
        return coll.exchange([], [(root, mine.buffer())]).await;
    }
    let sending = coll.exchange((1..coll.size()).map(|it| all.with_rank(coll.after(it))), []);
    mine.copy_from(&all.get(root));
    sending.await
}
