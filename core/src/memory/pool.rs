//! Memory for the bytes of unexpected messages. It is reused, so that keeping a message allocates nothing.

use smallvec::SmallVec;

/// This many bytes fit in a message's entry in the unexpected queue.
pub const INLINE_BYTES: usize = 32;
/// What the pool keeps of each size once a flood has passed.
const SPARE_BYTES_PER_SIZE: usize = 1 << 20;

pub type Bytes = SmallVec<[u8; INLINE_BYTES]>;

/// Spare blocks, by the power of two of their size.
#[derive(Default)]
pub struct Pool([Vec<Bytes>; 32]);

impl Pool {
    #[inline]
    pub fn copy_of(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() <= INLINE_BYTES {
            return Bytes::from_slice(bytes);
        }
        let size = bytes.len().next_power_of_two();
        let mut block = self.spares(size).pop().unwrap_or_else(|| Bytes::with_capacity(size));
        block.insert_from_slice(0, bytes);
        block
    }

    #[inline]
    pub fn recycle(&mut self, mut block: Bytes) {
        let size = block.capacity();
        if size > INLINE_BYTES && self.spares(size).len() * size < SPARE_BYTES_PER_SIZE {
            block.clear();
            self.spares(size).push(block);
        }
    }

    fn spares(&mut self, size: usize) -> &mut Vec<Bytes> {
        &mut self.0[size.ilog2() as usize]
    }
}
