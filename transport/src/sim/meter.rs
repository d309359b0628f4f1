//! Counts the bytes that the running simulated rank copies and reduces outside the transport, until the network
//! charges its CPU for them. Outside a timed job, a note costs a comparison and at most one load.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The cost of a message covers shorter work.
const MIN_BYTES: usize = 256;

/// Whether this process has ever timed a job.
static IS_ON: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Bytes, by [`Task`].
    static UNCHARGED: Cell<[usize; 3]> = const { Cell::new([0; 3]) };
    /// The length of work that has been charged before it is done.
    static PREPAID: Cell<usize> = const { Cell::new(0) };
}

/// What a rank does with bytes of its own.
#[derive(Clone, Copy)]
pub enum Task {
    /// It copies them.
    Copy,
    /// It combines two buffers.
    Reduce,
    /// It combines a packet's payload with a buffer, in place of copying it.
    Fold,
}

/// Notes `task` on this many `bytes`. Returns whether it is to be skipped, since one of its `buffers` is hollow.
#[inline(always)]
pub fn note(task: Task, bytes: usize, buffers: impl FnOnce() -> [*mut u8; 3]) -> bool {
    bytes >= MIN_BYTES && IS_ON.load(Relaxed) && count(task, bytes, buffers())
}

#[cold]
fn count(task: Task, bytes: usize, buffers: [*mut u8; 3]) -> bool {
    if PREPAID.take() != bytes {
        let mut uncharged = UNCHARGED.get();
        uncharged[task as usize] += bytes;
        UNCHARGED.set(uncharged);
    }
    buffers.into_iter().any(|buffer| super::hollow::holds(buffer))
}

pub(super) fn switch_on() {
    IS_ON.store(true, Relaxed);
}

/// The next task is not counted, if it has this many `bytes`.
pub(super) fn prepay(bytes: usize) {
    PREPAID.set(bytes);
}

/// The bytes that have been noted since the last call, by [`Task`].
pub(super) fn take() -> [usize; 3] {
    UNCHARGED.take()
}
