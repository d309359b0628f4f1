//! All-to-all through shared memory, for blocks of one size.

use weft_core::Result;

use super::Alltoall;
use crate::shared::{Channel, Step};
use crate::{Coll, Collective, Composed};

/// A post stays in its writer's cache until it is read.
const POST_BYTES: usize = 128 << 10;

/// In each round a rank posts a piece of each of its blocks, and copies its piece from the post of every other
/// rank. That needs no scratch in place.
///
/// Cost: each byte is copied twice, and a rank reads p - 1 flags in each round.
pub async fn run(coll: &Coll<'_>, call: &Alltoall) -> Result<()> {
    let (outgoing, incoming) = (call.outgoing.as_ref().unwrap_or(&call.incoming), &call.incoming);
    let (own, ranks, levels) = (coll.rank(), coll.size(), coll.levels());
    let (sent, received) = (outgoing.buffers(), incoming.buffers());
    let (block_bytes, piece_bytes) = (sent.get(own).len(), POST_BYTES / ranks);
    if coll.skips(block_bytes) {
        return Ok(());
    }
    let rounds = block_bytes.div_ceil(piece_bytes).max(1);
    let opened =
        Channel::open::<super::Algorithm>(coll, rounds, incoming.canonical_bytes()).await?;
    let Some(mut channel) = opened else { return by_messages(coll, call).await };
    let window = (2 * ranks * block_bytes).clamp(16 << 10, 2 * POST_BYTES);
    channel.prepare_ring(window, outgoing.get(own).start());
    let exchange = async {
        for number in 0..rounds {
            let bytes = number * piece_bytes..block_bytes.min((number + 1) * piece_bytes);
            let (len, step) = (bytes.len(), Step { number, total_bytes: block_bytes });
            let place_of = |rank| rank * len..(rank + 1) * len;
            let room = channel.reserve(number, ranks * len).await?;
            match sent.whole().filter(|_| rounds == 1) {
                Some(whole) => channel.copy(&room, whole, own),
                None => (0..ranks).filter(|&rank| rank != own).for_each(|rank| {
                    channel.copy(
                        &room.slice(place_of(rank)),
                        &sent.get(rank).slice(bytes.clone()),
                        own,
                    );
                }),
            }
            channel.publish(step).await?;
            if number == 0 {
                incoming.get(own).copy_from(&outgoing.get(own));
            }
            let position = levels.position_of(own);
            for rank in (position + 1..ranks).chain(0..position).map(|it| levels.rank_at(it)) {
                let block = received.get(rank);
                let step = Step { number, total_bytes: block.len() };
                let post = channel.fetch(rank, step, ranks * len).await?;
                channel.copy(&block.slice(bytes.clone()), &post.slice(place_of(own)), rank);
            }
            channel.release(number + 1);
        }
        Ok(())
    };
    let outcome = exchange.await;
    channel.close(outcome).await
}

fn by_messages<'a>(coll: &'a Coll<'_>, call: &'a Alltoall) -> Composed<'a> {
    Box::pin(async move { call.intra(&coll.by_messages()).await })
}
