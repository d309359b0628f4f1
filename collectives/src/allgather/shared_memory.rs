//! Allgather through shared memory.

use weft_core::{Data, Result};

use crate::shared::{Channel, Step};
use crate::{Blocks, Coll, Composed};

/// A piece stays in its writer's cache until it is read.
const PIECE_BYTES: usize = 64 << 10;

/// Each rank posts its block piece by piece, and copies the pieces of all the others.
///
/// Cost: each rank copies its own block twice and every other once, and reads p - 1 flags for each piece.
pub async fn run(coll: &Coll<'_>, mine: &Data, all: &Blocks) -> Result<()> {
    // Ranks that share a CPU take few turns, so that each finds its result still in the cache.
    let piece_bytes =
        if coll.levels().is_oversubscribed { Channel::MOST_POST_BYTES } else { PIECE_BYTES };
    let pieces = all.longest_bytes().div_ceil(piece_bytes).max(1);
    let opened = Channel::open::<super::Algorithm>(coll, pieces, all.canonical_bytes()).await?;
    let Some(mut channel) = opened else {
        return by_messages(coll, mine, all).await;
    };
    channel.prepare_ring((2 * mine.bytes()).clamp(16 << 10, 2 * piece_bytes), mine.start());
    let (own, levels, buffers) = (coll.rank(), coll.levels(), all.buffers());
    // The piece `number` of a block, if it has one.
    let piece_of = |total_bytes: usize, number: usize| {
        let bytes = number * piece_bytes..total_bytes.min((number + 1) * piece_bytes);
        let exists = if number == 0 { !coll.skips(total_bytes) } else { !bytes.is_empty() };
        exists.then_some((Step { number, total_bytes }, bytes))
    };
    let exchange = async {
        for number in 0..pieces {
            if let Some((step, bytes)) = piece_of(mine.bytes(), number) {
                channel.post(step, &mine.buffer().slice(bytes), own).await?;
            }
            if number == 0 {
                all.get(own).copy_from(mine);
            }
            // The nearest ranks come first, and no two start with the same.
            let position = levels.position_of(own);
            for rank in (position + 1..coll.size()).chain(0..position).map(|it| levels.rank_at(it))
            {
                let block = buffers.get(rank);
                if let Some((step, bytes)) = piece_of(block.len(), number) {
                    let post = channel.fetch(rank, step, bytes.len()).await?;
                    channel.copy(&block.slice(bytes), &post, rank);
                }
            }
            channel.release(number + 1);
        }
        Ok(())
    };
    let outcome = exchange.await;
    channel.close(outcome).await
}

fn by_messages<'a>(coll: &'a Coll<'_>, mine: &'a Data, all: &'a Blocks) -> Composed<'a> {
    Box::pin(async move { super::run(&coll.by_messages(), mine, all).await })
}
