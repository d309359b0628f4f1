//! The loops that move bytes.

use weft_transport::prefetch;

use crate::datatype::{Shape, Stripe};

const BLOCKS_AHEAD: isize = 64;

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
            _ => to.copy_from_nonoverlapping(from, len),
        }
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
        let ahead =
            if count > BLOCKS_AHEAD as usize { stride.wrapping_mul(BLOCKS_AHEAD) } else { 0 };
        let mut copy_one = || {
            // The CPU's own prefetching stops at each page.
            prefetch::for_reading(spread.wrapping_offset(ahead));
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
