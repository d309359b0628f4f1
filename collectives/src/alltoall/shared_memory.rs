//! All-to-all through shared memory, for blocks of one size.

use weft_core::Result;

use super::Alltoall;
use crate::shared::{Channel, Step};
use crate::{Coll, Collective, Composed};

/// A post stays in its writer's cache until it is read.
const POST_BYTES: usize = 128 << 10;
/// The most of one block in a post. Long pieces for few ranks are copied faster than short ones for all.
const PIECE_BYTES: usize = 64 << 10;

/// In each round a rank posts a piece of its blocks for some ranks, and copies its piece from the posts of those
/// same ranks. That needs no scratch in place.
///
/// Cost: each byte is copied twice, and a rank reads a flag for each piece.
pub async fn run(coll: &Coll<'_>, call: &Alltoall) -> Result<()> {
    let (outgoing, incoming) = (call.outgoing.as_ref().unwrap_or(&call.incoming), &call.incoming);
    let (own, ranks, levels) = (coll.rank(), coll.size(), coll.levels());
    let (sent, received) = (outgoing.buffers(), incoming.buffers());
    let block_bytes = sent.get(own).len();
    if coll.skips(block_bytes) {
        return Ok(());
    }
    let piece_bytes = block_bytes.clamp(1, PIECE_BYTES);
    // Where each round costs a turn on a CPU, there are fewer.
    let post_bytes = if levels.is_oversubscribed { Channel::MOST_POST_BYTES } else { POST_BYTES };
    let partners_per_round = ranks.min(post_bytes / piece_bytes);
    let rounds_per_piece = ranks.div_ceil(partners_per_round);
    let rounds = block_bytes.div_ceil(piece_bytes).max(1) * rounds_per_piece;
    let opened =
        Channel::open::<super::Algorithm>(coll, rounds, incoming.canonical_bytes()).await?;
    let Some(mut channel) = opened else { return by_messages(coll, call).await };
    let window = (2 * ranks * block_bytes)
        .clamp(16 << 10, 2 * if rounds == 1 { POST_BYTES } else { post_bytes });
    channel.prepare_ring(window, outgoing.get(own).start());
    let position = levels.position_of(own);
    let exchange = async {
        for number in 0..rounds {
            let start = number / rounds_per_piece * piece_bytes;
            let bytes = start..block_bytes.min(start + piece_bytes);
            let (len, step) = (bytes.len(), Step { number, total_bytes: block_bytes });
            // Two ranks are partners in the round that has the sum of their positions.
            let first_sum = number % rounds_per_piece * partners_per_round;
            let width = partners_per_round.min(ranks - first_sum);
            let first = (first_sum + ranks - position) % ranks;
            let partners = || {
                let positions = (first..ranks).chain(0..first).take(width);
                positions.map(|it| levels.rank_at(it)).enumerate().filter(|it| it.1 != own)
            };
            // A post for all ranks is in their order, so that it takes only one copy.
            let place = |index: usize, reader: usize| {
                let at = if width == ranks { reader } else { index };
                at * len..(at + 1) * len
            };

            let room = channel.reserve(number, width * len).await?;
            match sent.whole().filter(|_| rounds == 1) {
                Some(whole) => channel.copy(&room, whole, own),
                None => partners().for_each(|(index, rank)| {
                    let piece = sent.get(rank).slice(bytes.clone());
                    channel.copy(&room.slice(place(index, rank)), &piece, own);
                }),
            }
            channel.publish(step).await?;
            if number == 0 {
                incoming.get(own).copy_from(&outgoing.get(own));
            }
            for (index, rank) in partners() {
                let block = received.get(rank);
                let step = Step { number, total_bytes: block.len() };
                let post = channel.fetch(rank, step, width * len).await?;
                channel.copy(&block.slice(bytes.clone()), &post.slice(place(index, own)), rank);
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
