//! How the ranks of a host agree to have a segment.
//!
//! A stream has none at first, since many communicators are freed after a few calls. Which calls try to make one
//! depends only on their arguments and serial numbers, and never on how an earlier try ended. So the ranks stay in
//! step even if a call is aborted, which they learn at different moments.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use weft_core::{Data, Datatype, HostMemory, Result};

use super::segment::Segment;
use crate::{Coll, barrier, bcast};

/// Short calls first try at this serial number, by when a segment is likely to repay its cost. They try again at
/// each further power of two.
const FIRST_TRY: u64 = 32;
/// Where ranks share CPUs, each message costs a turn on one, so a segment repays sooner.
const FIRST_TRY_IF_OVERSUBSCRIBED: u64 = 8;
/// How many calls in a row try, since not every call is one that could use a segment.
const CALLS_PER_TRY: u64 = 16;
/// A call with this much data repays a segment by itself.
const REPAYING_BYTES: usize = 256 << 10;
/// How many segments a process may have. It bounds the memory of a program with many communicators.
const MOST_SEGMENTS: usize = 32;
/// Set in the count of attached ranks by the first rank that finds it incomplete.
const GIVEN_UP: u32 = 1 << 31;

/// Counts the segments of a process.
#[derive(Default)]
pub struct SegmentBudget(Arc<AtomicUsize>);

/// One segment's part of the budget.
pub struct Share(Arc<AtomicUsize>);

impl SegmentBudget {
    fn take(&self) -> Option<Share> {
        let share = Share(Arc::clone(&self.0));
        (self.0.fetch_add(1, Relaxed) < MOST_SEGMENTS).then_some(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Whether the call `serial` of this many `bytes` tries to make a segment.
pub fn is_due(serial: u64, bytes: usize, is_oversubscribed: bool) -> bool {
    let first = if is_oversubscribed { FIRST_TRY_IF_OVERSUBSCRIBED } else { FIRST_TRY };
    bytes >= REPAYING_BYTES || serial >= first && serial - (1 << serial.ilog2()) < CALLS_PER_TRY
}

/// Gives every rank of `coll` a segment, or none of them. That holds even where the call fails.
pub async fn run(coll: &Coll<'_>) -> (Option<(Segment, Share)>, Result<()>) {
    let (coll, worker) = (&coll.by_messages().without_type(), coll.worker());
    let (len, share) = (Segment::bytes(coll.size()), coll.config().segments.take());
    let mut handle = [0; HostMemory::HANDLE_BYTES];
    let is_creator = coll.rank() == 0 && share.is_some();
    let mut memory = is_creator.then(|| HostMemory::create(worker, len, &mut handle)).flatten();

    // SAFETY: the broadcast ends before the handle is touched again.
    let lent = unsafe { Data::from_raw(handle.as_mut_ptr(), handle.len(), Datatype::BYTE) };
    let told = bcast::run(coll, &lent.expect("the handle exists"), 0).await;
    if told.is_err() || handle.iter().all(|&byte| byte == 0) {
        return (None, told);
    }
    if coll.rank() > 0 && share.is_some() {
        memory = HostMemory::attach(worker, coll.peer_of(0), len, &handle);
    }
    // SAFETY: the memory is new, and has that length.
    let segment = memory.map(|memory| unsafe { Segment::new(memory, coll.size()) });
    if let Some(segment) = &segment {
        segment.touch_slots(coll.rank());
        segment.common().attached.0.fetch_add(1, SeqCst);
    }

    let outcome = barrier::run(coll).await;
    let give_up = |count| (count != coll.size() as u32).then_some(count | GIVEN_UP);
    let is_agreed =
        |it: &Segment| it.common().attached.0.fetch_update(SeqCst, SeqCst, give_up).is_err();
    let mut segment = segment.filter(is_agreed);
    segment.iter_mut().for_each(|it| it.memory.stop_sharing());
    (segment.zip(share), outcome)
}
