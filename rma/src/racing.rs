//! Loads and stores in a window that other accesses may race with.
//!
//! MPI forbids such races, but safe Rust cannot be kept from them, and a race between plain loads
//! and stores is undefined behaviour. So for a Rust program the window is touched only through
//! [`copy`], and reductions run in private memory. A race then leaves some mix of the bytes that
//! were written.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;

use weft_core::datatype::Stripe;
use weft_core::{Buffer, Data, Kernel, Result};

use crate::update::{Change, TargetUpdate};

/// Private memory on the stack, small enough to stay in the first-level cache.
type Room = MaybeUninit<[u128; 256]>;

/// The most bytes that [`combine`] takes.
pub const MAX_COMBINED_BYTES: usize = size_of::<Room>();

/// Copies `len` bytes, which others may read and write meanwhile.
///
/// The call goes through a volatile pointer. The compiler must therefore allow for a function that
/// makes a relaxed atomic access to each byte, and the machine code of `memcpy` does nothing that
/// such a function could not.
///
/// # Safety
/// Both ranges are valid, and do not overlap.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    static COPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memcpy;
    // SAFETY: the static is never written, and the caller vouches for the ranges.
    unsafe { (&raw const COPY).read_volatile()(to.cast(), from.cast(), len) };
}

/// Combines `bytes` of `operand` into `target`.
///
/// # Safety
/// Both have that many bytes, at most [`MAX_COMBINED_BYTES`], and `kernel` is one for their type.
#[inline(always)]
pub unsafe fn combine(kernel: Kernel, operand: *const u8, target: *mut u8, bytes: usize) {
    let mut room = Room::uninit();
    let room = room.as_mut_ptr().cast();
    // SAFETY: the caller vouches for both ranges, and `room` is filled before it is read.
    unsafe {
        copy(target, room, bytes);
        kernel(operand, room, room, bytes);
        copy(room, target, bytes);
    }
}

/// As [`TargetUpdate::apply`], to the first `bytes` of `target`.
#[inline(never)]
pub fn apply(
    update: TargetUpdate,
    operand: &Buffer,
    (target, bytes): (&Data, usize),
    fetched: &Buffer,
) -> Result<()> {
    let (loads, stores) =
        (update.fetches || update.change != Change::Replace, update.change != Change::Keep);
    let local = if stores { operand } else { fetched };
    if let (None, Some(local)) = (update.element, local.slice(0..bytes).memory()) {
        // SAFETY: `local` has that many bytes, and is writable in a get.
        unsafe { transfer(target, 0..bytes, local.cast(), stores) };
        return Ok(());
    }
    let mut room = Room::uninit();
    let room = room.as_mut_ptr().cast::<u8>();
    let step = size_of::<Room>() / update.grain_bytes() * update.grain_bytes();
    for piece in (0..bytes).step_by(step).map(|start| start..bytes.min(start + step)) {
        let part =
            |all: &Buffer| if all.is_empty() { Buffer::EMPTY } else { all.slice(piece.clone()) };
        // SAFETY: the piece fits in `room`, and is loaded there if the update reads it.
        unsafe {
            if loads {
                transfer(target, piece.clone(), room, false);
            }
            update.apply(&part(operand), &Buffer::from_raw(room, piece.len()), &part(fetched))?;
            if stores {
                transfer(target, piece, room, true);
            }
        }
    }
    Ok(())
}

/// Copies `piece` of the bytes of `target` to `packed`, or with `stores`, the other way.
///
/// # Safety
/// `packed` has as many bytes as `piece`.
unsafe fn transfer(target: &Data, piece: Range<usize>, mut packed: *mut u8, stores: bool) {
    target.datatype().walk(piece, |stripe| {
        // SAFETY: whoever made the data vouched for its blocks, which add up to the piece.
        packed = unsafe { copy_stripe(target.start(), stripe, packed, stores) };
    });
}

/// Copies `stripe`, whose offset is from `start`, to `packed`, or with `stores`, the other way. Returns the end of what
/// it used of `packed`.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn copy_stripe(
    start: *mut u8,
    stripe: Stripe,
    mut packed: *mut u8,
    stores: bool,
) -> *mut u8 {
    for block in stripe.offsets().map(|offset| start.wrapping_offset(offset)) {
        let (from, to) = if stores { (packed, block) } else { (block, packed) };
        // SAFETY: the caller makes the same promise.
        unsafe { copy(from, to, stripe.len) };
        packed = packed.wrapping_add(stripe.len);
    }
    packed
}
