//! Storing a message that is too long for the caches.

use std::sync::LazyLock;

use weft_transport::cache;

/// Spares a program with no longer messages the reading of a file.
const ALWAYS_CACHED_BYTES: usize = 1 << 20;

/// With its source, a message of this length would take half of the last cache, which other cores need too.
static LEAST_BYTES: LazyLock<usize> =
    LazyLock::new(|| cache::bytes(3).map_or(usize::MAX, |it| it / 4));

/// Whether a message of `len` bytes is too long for the caches.
#[inline]
pub fn outgrows_caches(len: usize) -> bool {
    len > ALWAYS_CACHED_BYTES && len >= *LEAST_BYTES
}

/// As `copy_from_slice`, but where the CPU can, `to` is neither read first nor cached.
pub fn store(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the CPU has the feature.
        return unsafe { store_with_avx(from, to) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn store_with_avx(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_stream_si256};

    use super::copy::PAGE_BYTES;

    /// A line that is stored only in part would have to be read after all.
    #[repr(C, align(64))]
    struct Line([__m256i; 2]);

    /// Four times as far back as a store was measured to matter.
    const RECENT_BYTES: usize = 512;

    // A load waits for a recent store to the same offset in any page. Going forwards, every load would wait if
    // `to` is a little further into its page than `from`, as when the ring fills a long block from `malloc`.
    let lead_bytes = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % PAGE_BYTES;
    let is_just_ahead = (1..RECENT_BYTES).contains(&lead_bytes);

    // SAFETY: any bytes are a line.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_lines, from_tail) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(from_head);
    let store_line = |(Line(line), bytes): (&mut Line, &[u8; 64])| {
        for (half, value) in line.iter_mut().zip(bytemuck::cast::<_, [__m256i; 2]>(*bytes)) {
            // SAFETY: it is aligned and ours, and is not used again before the fence.
            unsafe { _mm256_stream_si256(half, value) };
        }
    };
    let pairs = lines.iter_mut().zip(from_lines.as_chunks().0);
    match is_just_ahead {
        true => pairs.rev().for_each(store_line),
        false => pairs.for_each(store_line),
    }
    _mm_sfence();
    tail.copy_from_slice(from_tail);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Buffer;

    #[test]
    fn very_long_message_arrives_whole_and_spares_the_rest_of_its_buffer() {
        let len = (*LEAST_BYTES).clamp(ALWAYS_CACHED_BYTES, 256 << 20) + 3;
        let mut from = Vec::from_iter(1..=251).repeat(len.div_ceil(251));
        let mut to = vec![0; len + 64];
        // SAFETY: the vectors are that long, and outlive the buffers.
        unsafe {
            let message = Buffer::from_raw(from.as_mut_ptr(), len);
            Buffer::from_raw(to.as_mut_ptr(), to.len()).copy_message(&message);
        }
        assert!(to[..len] == from[..len]);
        assert_eq!(to[len..], [0; 64]);
    }

    #[test]
    fn stores_the_same_at_any_distance_within_a_page() {
        let from = Vec::from_iter((1..=251).cycle().take(300));
        let mut to = vec![0; 4096 + from.len()];
        for offset in 0..4096 {
            let to = &mut to[offset..offset + from.len()];
            to.fill(0);
            store(&from, to);
            assert_eq!(to, from);
        }
    }

    #[test]
    fn copies_just_the_bytes_given_at_any_alignment() {
        let from = Vec::from_iter((1..=250).cycle().take(400));
        for (offset, len) in (0..70).flat_map(|offset| (0..300).map(move |len| (offset, len))) {
            let mut right = [0; 400];
            right[offset..offset + len].copy_from_slice(&from[3..3 + len]);

            let mut to = [0; 400];
            store(&from[3..3 + len], &mut to[offset..offset + len]);
            assert_eq!(to, right);
        }
    }
}
