//! Where in its ring a rank puts each long post.

use super::segment::{RING_BYTES, Stamp};

/// The ring is reused in chunks of this size.
const CHUNK_BYTES: usize = 8 << 10;
const ALIGNMENT: usize = 64;

pub struct Ring {
    /// Where the last post ended.
    head: usize,
    /// The highest stamp that a post has had to wait for. If that wait has failed, the next post takes it on,
    /// since it may start in the same chunk.
    awaited: Stamp,
    /// The stamp of the last post in each chunk.
    last_use: [Stamp; RING_BYTES / CHUNK_BYTES],
}

impl Ring {
    pub fn new() -> Self {
        Self { head: 0, awaited: 0, last_use: [0; _] }
    }

    /// Finds room for the post `stamp` of `len` bytes. Returns its offset, and the last stamp that all ranks must
    /// release before it is written.
    ///
    /// Posts cycle through the first `window` bytes, since a short cycle stays in the cache. They step round
    /// any post that this rank has not `released` itself, for which it would wait in vain. There is at most
    /// one such, and no post is longer than a quarter of the ring.
    #[inline]
    pub fn allocate(
        &mut self,
        (stamp, len): (Stamp, usize),
        window: usize,
        released: Stamp,
    ) -> (usize, Stamp) {
        let entered =
            |start: usize| start.div_ceil(CHUNK_BYTES)..(start + len).div_ceil(CHUNK_BYTES);
        let is_held = |chunk: &usize| self.last_use[*chunk] >= released;
        let mut start = self.head;
        if start + len > window.min(RING_BYTES) || entered(start).any(|it| is_held(&it)) {
            start = 0;
            while let Some(held) = entered(start).rfind(is_held) {
                start = (held + 1) * CHUNK_BYTES;
            }
        }
        self.awaited = self.last_use[entered(start)].iter().copied().fold(self.awaited, Stamp::max);
        self.hold(start, (stamp, len));
        self.head = (start + len).next_multiple_of(ALIGNMENT);
        (start, self.awaited)
    }

    /// Notes that the latest post, `stamp`, has the `len` bytes at `start`.
    #[inline]
    pub fn hold(&mut self, start: usize, (stamp, len): (Stamp, usize)) {
        self.last_use[start / CHUNK_BYTES..(start + len).div_ceil(CHUNK_BYTES)].fill(stamp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn post_waits_for_all_that_it_overwrites_and_never_for_one_that_its_rank_holds() {
        let (mut random, mut ring) = (fastrand::Rng::with_seed(1), Ring::new());
        let (mut posts, mut freed) = (Vec::<(Stamp, usize, usize)>::new(), 0);
        for stamp in 1..20_000 {
            let len = random.usize(1..=(RING_BYTES / 4) >> random.clone().usize(..12));
            let released = (stamp - random.u64(..2)).max(1);
            let window = random.usize(..2 * RING_BYTES);
            let (start, previous) = ring.allocate((stamp, len), window, released);
            assert!(start + len <= RING_BYTES && previous < released);
            let is_aborted_while_it_waits = random.u8(..10) == 0;
            if is_aborted_while_it_waits {
                continue;
            }
            freed = freed.max(previous);
            posts.retain(|post| post.0 > freed);
            assert!(posts.iter().all(|&(_, from, to)| to <= start || start + len <= from));
            posts.push((stamp, start, start + len));
        }
    }
}
