//! The fast path of a blocking call in which a rank only posts short data, or only fetches it.
//!
//! It does what a [`Channel`](super::Channel) would, with no state machine. If the rank would have to wait, or
//! anything is amiss, it changes nothing and returns `None`.

use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::{Context, Poll, Waker};

use weft_core::{Buffer, Result};

use super::segment::{INLINE_BYTES, Slot, Stamp};
use super::state::State;
use super::wait::{has_sleepers, send_wake_ups};
use crate::Coll;

/// Posts `data` in the first of an algorithm's `steps`, and ends the algorithm.
#[inline(always)]
pub fn post(coll: &Coll<'_>, steps: usize, data: &Buffer) -> Option<Result<()>> {
    run(coll, (steps, coll.rank()), data, |state, stamp, slot, payload| {
        (slot.stamp.load(Relaxed) < state.all_released).then(|| {
            payload.copy_from(data);
            slot.publish(stamp, coll.tag(), (data.len(), coll.element()));
        })
    })
}

/// Fills `data` from the post of `rank` in the first of an algorithm's `steps`, and ends the algorithm.
#[inline(always)]
pub fn fetch(coll: &Coll<'_>, steps: usize, rank: usize, data: &Buffer) -> Option<Result<()>> {
    run(coll, (steps, rank), data, |_, stamp, slot, payload| {
        (slot.has_post(stamp, coll.tag()) && slot.agrees_with((data.len(), coll.element())))
            .then(|| data.copy_from(&payload))
    })
}

/// Lends `first_step` the slot of `writer`, and as many bytes of its payload as `data` has.
#[inline(always)]
fn run(
    coll: &Coll<'_>,
    (steps, writer): (usize, usize),
    data: &Buffer,
    first_step: impl FnOnce(&State, Stamp, &Slot, Buffer) -> Option<()>,
) -> Option<Result<()>> {
    let turn = coll.turn().filter(|_| coll.is_blocking() && data.len() <= INLINE_BYTES)?;
    let mut guard = turn.stream.state.lock();
    let state = guard.as_deref_mut()?;
    let (first, fits) = state.first_stamp(turn.serial, steps);
    let slot = fits.then(|| state.slot(writer, first))?;
    // SAFETY: the bytes lie in the slot, and `first_step` touches them only once the stamps allow it.
    let payload = unsafe { Buffer::from_raw(slot.payload.get().cast(), data.len()) };
    first_step(state, first, slot, payload)?;

    let end = first + steps as u64;
    (state.next, state.released, state.reached) = (end, end, end);
    state.segment.released(coll.rank()).store(end, Release);
    let outcome = if has_sleepers(state) { wake(coll, state) } else { Ok(()) };
    if state.count_use() {
        drop(guard);
        coll.worker().progress();
    }
    Some(outcome)
}

#[cold]
#[inline(never)]
fn wake(coll: &Coll<'_>, state: &State) -> Result<()> {
    match pin!(send_wake_ups(coll, state)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("the steps of a blocking collective wait where they stand"),
    }
}
