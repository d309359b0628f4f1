//! A target applies an update that an origin has sent to its own memory.

use weft_collectives::op::Builtin;
use weft_core::datatype::{Predefined, Stripe};
use weft_core::{Buffer, copy_stripe};

use crate::update::{Change, Element, TargetUpdate};
use crate::{Races, racing};

/// Applies `update` to the `bytes` that lie in `stripes` from `start`. An atomic update's lock is the caller's to take.
///
/// # Safety
/// The stripes lie in a window, and add up to `bytes`. `operand` and `fetched` are as long, if the update uses them.
#[inline]
pub unsafe fn to_stripes(
    (update, races): (TargetUpdate, Races),
    (start, stripes, bytes): (*mut u8, impl Iterator<Item = Stripe> + Clone, usize),
    operand: &[u8],
    fetched: &mut [u8],
    scratch: &mut Vec<u8>,
) {
    // SAFETY: the caller vouches for the stripes, and each packed side has `bytes`.
    unsafe {
        if update.fetches {
            transfer::<true>(races, start, stripes.clone(), fetched.as_mut_ptr());
        }
        match (update.change, update.element) {
            (Change::Keep, _) => {}
            (Change::Replace, _) => {
                transfer::<false>(races, start, stripes, operand.as_ptr().cast_mut())
            }
            (Change::Combine(op), Some(Element::Basic(basic)))
                if races == Races::Excluded
                    && let Some(block) = stripes.clone().next().filter(|it| it.len == bytes)
                    && let Some(kernel) = Builtin::ALL[usize::from(op)]
                        .kernel_for(Predefined::ALL[usize::from(basic)]) =>
            {
                let there = start.wrapping_offset(block.offset);
                kernel(operand.as_ptr(), there, there, bytes);
            }
            _ => {
                scratch.resize(scratch.len().max(bytes), 0);
                let packed = scratch.as_mut_ptr();
                transfer::<true>(races, start, stripes.clone(), packed);
                let (operand, target) =
                    (Buffer::from_raw(operand.as_ptr(), bytes), Buffer::from_raw(packed, bytes));
                let change = TargetUpdate { fetches: false, ..update };
                change.apply(&operand, &target, &Buffer::EMPTY).expect("its origin has checked it");
                transfer::<false>(races, start, stripes, packed);
            }
        }
    }
}

/// Copies the stripes to `packed` if it `LOADS`, and otherwise the other way.
#[inline(always)]
unsafe fn transfer<const LOADS: bool>(
    races: Races,
    start: *mut u8,
    stripes: impl Iterator<Item = Stripe>,
    mut packed: *mut u8,
) {
    for stripe in stripes {
        // A dynamic window's offsets are addresses, and take the provenance of whatever memory the program has exposed there.
        let first = std::ptr::with_exposed_provenance_mut(
            start.expose_provenance().wrapping_add_signed(stripe.offset),
        );
        let stripe = Stripe { offset: 0, ..stripe };
        // SAFETY: the caller vouches for the stripes, and for as many packed bytes.
        packed = unsafe {
            match races {
                Races::Excluded => copy_stripe::<LOADS>(first, stripe, packed),
                Races::Tolerated => racing::copy_stripe(first, stripe, packed, !LOADS),
            }
        };
    }
}
