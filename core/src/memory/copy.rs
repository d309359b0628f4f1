//! The loops that move bytes.

use weft_transport::sim::hollow;

use crate::datatype::{Shape, Stripe};

pub const PAGE_BYTES: usize = 4 << 10;
/// glibc's `memcpy` uses vector instructions up to this length, and `rep movsb` beyond it.
const VECTOR_COPY_BYTES: usize = 2 << 10;

/// `memcpy`, with no call for the lengths of most short messages.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn block(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes at each end.
    unsafe {
        match len {
            8..=16 => ends::<8>(from, to, len),
            4..8 => ends::<4>(from, to, len),
            0 => {}
            _ if len <= VECTOR_COPY_BYTES => to.copy_from_nonoverlapping(from, len),
            _ => long_block(from, to, len),
        }
    }
}

/// On AMD's Zen 3, `rep movsb` is up to 16 times slower if `to` is a few bytes further into its page than `from`. That
/// is so whenever a page-aligned packet fills a long block from `malloc`. Such a copy goes in short pieces.
#[inline(never)]
unsafe fn long_block(from: *const u8, to: *mut u8, len: usize) {
    if hollow::holds(from) || hollow::holds(to) {
        return;
    }
    let is_just_ahead = (1..128).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE_BYTES));
    let piece_bytes = if is_just_ahead { VECTOR_COPY_BYTES } else { len };
    for offset in (0..len).step_by(piece_bytes) {
        // SAFETY: the caller vouches for `len` bytes at each end.
        unsafe {
            to.add(offset).copy_from_nonoverlapping(from.add(offset), piece_bytes.min(len - offset))
        };
    }
}

/// Copies the first and the last `N` bytes, which between them are all.
#[inline(always)]
unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `len` is at least `N`, so both copies stay in range.
    unsafe {
        to.copy_from_nonoverlapping(from, N);
        to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
    }
}

/// Fills `to` with the packed bytes of `shape` at `start`, from `offset` on.
///
/// # Safety
/// Those bytes are valid.
pub unsafe fn pack(shape: &Shape, start: *mut u8, offset: usize, to: &mut [u8]) {
    let mut packed = to.as_mut_ptr();
    shape.walk(offset..offset + to.len(), &mut |it| {
        // SAFETY: the stripes are the bytes vouched for, and add up to the length of `to`.
        packed = unsafe { stripe::<true>(start, it, packed) };
    });
}

/// The reverse of [`pack`].
///
/// # Safety
/// As there, and the bytes are writable.
pub unsafe fn unpack(shape: &Shape, start: *mut u8, offset: usize, from: &[u8]) {
    let mut packed = from.as_ptr().cast_mut();
    shape.walk(offset..offset + from.len(), &mut |it| {
        // SAFETY: the stripes are the bytes vouched for, and `from` is only read.
        packed = unsafe { stripe::<false>(start, it, packed) };
    });
}

/// Copies `stripe`, whose offset is from `base`, to `packed` or from it. Returns the end of what it
/// used of `packed`.
///
/// # Safety
/// The stripe's bytes and as many at `packed` are valid, and do not overlap.
#[inline(always)]
unsafe fn stripe<const PACKS: bool>(base: *mut u8, stripe: Stripe, packed: *mut u8) -> *mut u8 {
    /// Inlined where `len` is a constant, so that a block takes no call.
    #[inline(always)]
    unsafe fn each<const PACKS: bool>(
        base: *mut u8,
        Stripe { offset, stride, count, .. }: Stripe,
        len: usize,
        mut packed: *mut u8,
    ) -> *mut u8 {
        let mut spread = base.wrapping_offset(offset);
        let mut copy_one = || {
            let (from, to) = if PACKS { (spread, packed) } else { (packed, spread) };
            // SAFETY: both lie in what the caller vouches for.
            unsafe { to.copy_from_nonoverlapping(from, len) };
            (spread, packed) = (spread.wrapping_offset(stride), packed.wrapping_add(len));
        };
        // A loop of one short block runs at half its speed if it happens to straddle two lines of code.
        for _ in 0..count / 4 {
            copy_one();
            copy_one();
            copy_one();
            copy_one();
        }
        (0..count % 4).for_each(|_| copy_one());
        packed
    }
    // SAFETY: the caller makes the same promise.
    unsafe {
        match stripe.len {
            8 => each::<PACKS>(base, stripe, 8, packed),
            4 => each::<PACKS>(base, stripe, 4, packed),
            16 => each::<PACKS>(base, stripe, 16, packed),
            2 => each::<PACKS>(base, stripe, 2, packed),
            1 => each::<PACKS>(base, stripe, 1, packed),
            12 => each::<PACKS>(base, stripe, 12, packed),
            24 => each::<PACKS>(base, stripe, 24, packed),
            32 => each::<PACKS>(base, stripe, 32, packed),
            len => each::<PACKS>(base, stripe, len, packed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_copies_just_its_bytes_at_any_length_and_distance() {
        let from = Vec::from_iter((1..=251).cycle().take(3 * PAGE_BYTES));
        for (lead, len) in [0, 1, 16, 127, 128]
            .into_iter()
            .flat_map(|it| [0, 3, 7, 12, 2048, 2049, 9000].map(|len| (it, len)))
        {
            let mut to = vec![0; 5 * PAGE_BYTES];
            let start = from.as_ptr().addr().wrapping_sub(to.as_ptr().addr()).wrapping_add(lead)
                % PAGE_BYTES;
            let mut right = to.clone();
            right[start..start + len].copy_from_slice(&from[..len]);
            // SAFETY: both vectors are long enough.
            unsafe { block(from.as_ptr(), to.as_mut_ptr().add(start), len) };
            assert!(to == right, "{lead}, {len}");
        }
    }
}
