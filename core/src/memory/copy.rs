//! The loops that move bytes.

use weft_transport::sim::hollow;

use super::records::Moves;
use crate::datatype::{Field, Run, Shape, Stripe};

pub const PAGE_BYTES: usize = 4 << 10;
/// glibc's `memcpy` uses vector instructions up to this length, and `rep movsb` beyond it.
const VECTOR_COPY_BYTES: usize = 2 << 10;
/// On AMD's CPUs, glibc gives up `rep movsb` for a copy that outgrows the core's own cache, and is then slower on lines
/// that another core holds.
const STRING_COPY_BYTES: usize = 256 << 10;
/// Records that span this much stay in the first cache while their fields are copied in turn.
const RECORDS_BYTES: usize = 2 << 10;
const LEAST_RECORDS: usize = 8;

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
    let piece_bytes = if is_just_ahead { VECTOR_COPY_BYTES } else { STRING_COPY_BYTES };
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
/// Those bytes are valid, and `to` is writable.
pub unsafe fn pack(shape: &Shape, start: *mut u8, offset: usize, to: *mut [u8]) {
    let mut packed = to.cast::<u8>();
    shape.walk_runs(offset..offset + to.len(), &mut |it| {
        // SAFETY: the runs are the bytes vouched for, and add up to the length of `to`.
        packed = unsafe { copy_run::<true>(start, it, packed) };
    });
}

/// The reverse of [`pack`].
///
/// # Safety
/// As there, and the bytes are writable.
pub unsafe fn unpack(shape: &Shape, start: *mut u8, offset: usize, from: &[u8]) {
    let mut packed = from.as_ptr().cast_mut();
    shape.walk_runs(offset..offset + from.len(), &mut |it| {
        // SAFETY: the runs are the bytes vouched for, and `from` is only read.
        packed = unsafe { copy_run::<false>(start, it, packed) };
    });
}

/// As [`copy_stripe`], for any run.
#[inline(always)]
unsafe fn copy_run<const PACKS: bool>(base: *mut u8, run: Run<'_>, packed: *mut u8) -> *mut u8 {
    // SAFETY: the caller makes the same promise.
    unsafe {
        match run {
            Run::Stripe(stripe) => copy_stripe::<PACKS>(base, stripe, packed),
            Run::Words { offset, width, offsets } => {
                words::<PACKS>(base.wrapping_offset(offset), width, offsets, packed)
            }
            Run::Records { offset, stride, count, bytes, fields } => {
                records::<PACKS>(base, Stripe { offset, len: bytes, stride, count }, fields, packed)
            }
        }
    }
}

/// Runs `$each!` with the copy of `$len` bytes that takes no call, if there is one.
macro_rules! by_length {
    ($len:ident, $each:ident) => {
        match $len {
            1 => $each!(|from, to| to.copy_from_nonoverlapping(from, 1)),
            4 => $each!(|from, to| to.copy_from_nonoverlapping(from, 4)),
            8 => $each!(|from, to| to.copy_from_nonoverlapping(from, 8)),
            16 => $each!(|from, to| to.copy_from_nonoverlapping(from, 16)),
            24 => $each!(|from, to| to.copy_from_nonoverlapping(from, 24)),
            2..4 => $each!(|from, to| ends::<2>(from, to, $len)),
            5..8 => $each!(|from, to| ends::<4>(from, to, $len)),
            9..16 => $each!(|from, to| ends::<8>(from, to, $len)),
            17..=32 => $each!(|from, to| ends::<16>(from, to, $len)),
            33..=64 => $each!(|from, to| ends::<32>(from, to, $len)),
            _ => $each!(|from, to| to.copy_from_nonoverlapping(from, $len)),
        }
    };
}

#[inline(never)]
unsafe fn words<const PACKS: bool>(
    base: *mut u8,
    width: usize,
    offsets: &[i32],
    mut packed: *mut u8,
) -> *mut u8 {
    macro_rules! each {
        (|$from:ident, $to:ident| $copy:expr) => {
            for &offset in offsets {
                let spread = base.wrapping_offset(offset as isize);
                let ($from, $to) = if PACKS { (spread, packed) } else { (packed, spread) };
                // SAFETY: both lie in what the caller vouches for.
                unsafe { $copy };
                packed = packed.wrapping_add(width);
            }
        };
    }
    by_length!(width, each);
    packed
}

/// `all` has a block for each record. Records of many fields are copied some at a time and one field after another, so
/// that each loop knows its length.
#[inline(never)]
unsafe fn records<const PACKS: bool>(
    base: *mut u8,
    all: Stripe,
    fields: &[Field],
    packed: *mut u8,
) -> *mut u8 {
    if let Some(moves) = (all.count >= LEAST_RECORDS).then(|| Moves::of(fields)).flatten() {
        // SAFETY: the caller makes the same promise.
        unsafe { moves.copy::<PACKS>(base, all, packed) };
        return packed.wrapping_add(all.count * all.len);
    }
    let at_once = (RECORDS_BYTES / all.stride.unsigned_abs().max(all.len)).max(LEAST_RECORDS);
    for first in (0..all.count).step_by(at_once) {
        let base =
            base.wrapping_offset(all.offset.wrapping_add(all.stride.wrapping_mul(first as isize)));
        let (count, mut packed) =
            (at_once.min(all.count - first), packed.wrapping_add(first * all.len));
        for &Field { offset, len } in fields {
            // SAFETY: the fields are the bytes that the caller vouches for.
            unsafe {
                blocks::<PACKS>(
                    base,
                    Stripe { offset, len, stride: all.stride, count },
                    packed,
                    all.len,
                )
            };
            packed = packed.wrapping_add(len);
        }
    }
    packed.wrapping_add(all.count * all.len)
}

/// Copies `stripe`, whose offset is from `base`, to `packed` if it `PACKS`, and otherwise from it. Returns the end of
/// what it used of `packed`.
///
/// # Safety
/// The stripe's bytes and as many at `packed` are valid, and do not overlap.
#[inline(always)]
pub unsafe fn copy_stripe<const PACKS: bool>(
    base: *mut u8,
    stripe: Stripe,
    packed: *mut u8,
) -> *mut u8 {
    let spread = base.wrapping_offset(stripe.offset);
    let (from, to) = if PACKS { (spread, packed) } else { (packed, spread) };
    // SAFETY: the caller makes the same promise.
    unsafe {
        match (stripe.count, stripe.len) {
            (1, len @ 17..=32) => ends::<16>(from, to, len),
            (1, len) => block(from, to, len),
            _ => blocks::<PACKS>(base, stripe, packed, stripe.len),
        }
    }
    packed.wrapping_add(stripe.len * stripe.count)
}

/// As [`copy_stripe`], with the packed blocks `step` apart.
#[inline(never)]
unsafe fn blocks<const PACKS: bool>(
    base: *mut u8,
    stripe: Stripe,
    mut packed: *mut u8,
    step: usize,
) {
    let (Stripe { len, stride, count, .. }, mut spread) =
        (stripe, base.wrapping_offset(stripe.offset));
    /// A loop in which a block takes no call.
    macro_rules! each {
        (|$from:ident, $to:ident| $copy:expr) => {{
            let mut copy_one = || {
                let ($from, $to) = if PACKS { (spread, packed) } else { (packed, spread) };
                // SAFETY: both lie in what the caller vouches for.
                unsafe { $copy };
                (spread, packed) = (spread.wrapping_offset(stride), packed.wrapping_add(step));
            };
            // A loop of one short block runs at half its speed if it happens to straddle two lines of code.
            for _ in 0..count / 4 {
                copy_one();
                copy_one();
                copy_one();
                copy_one();
            }
            (0..count % 4).for_each(|_| copy_one());
        }};
    }
    by_length!(len, each);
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
