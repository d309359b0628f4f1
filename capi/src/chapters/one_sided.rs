//! Accesses to a window, and their epochs.

use std::ffi::c_int;

use weft_comm::{Builtin, Data, Group, Rank, Result};
use weft_rma::{Lock, RmaOperation, TargetBuffer};

use crate::abi::abi;
use crate::check::{Accessed, Flag, Number, Operand, RequestOut, Swap};
use crate::objects::Window;

/// How the end of an access is learnt.
pub trait Ending {
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        place: &TargetBuffer,
    ) -> Result<()>;
}

/// By a flush, or the end of the epoch.
pub struct Unobserved;

impl Ending for Unobserved {
    #[inline(always)]
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        place: &TargetBuffer,
    ) -> Result<()> {
        window.start(operation, place)
    }
}

impl Ending for RequestOut {
    #[inline(always)]
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        place: &TargetBuffer,
    ) -> Result<()> {
        self.set(window.start_with_request(operation, place)?, window.subject())
    }
}

#[inline(always)]
pub fn put(data: &Data, place: &TargetBuffer, window: Accessed, ending: impl Ending) -> Result<()> {
    ending.start(&*window.check(place)?, RmaOperation::Put(data), place)
}

#[inline(always)]
pub fn get(data: &Data, place: &TargetBuffer, window: Accessed, ending: impl Ending) -> Result<()> {
    ending.start(&*window.check(place)?, RmaOperation::Get(data), place)
}

#[inline(always)]
pub fn accumulate(
    data: &Data,
    place: &TargetBuffer,
    op: Builtin,
    window: Accessed,
    ending: impl Ending,
) -> Result<()> {
    ending.start(&*window.check(place)?, RmaOperation::Accumulate(data, op), place)
}

#[inline(always)]
pub fn get_accumulate(
    operand: Operand<impl Number>,
    fetched: &Data,
    place: &TargetBuffer,
    op: Builtin,
    window: Accessed,
    ending: impl Ending,
) -> Result<()> {
    ending.start(
        &*window.check(place)?,
        RmaOperation::Fetch(&operand.check(op)?, op, fetched),
        place,
    )
}

#[inline(always)]
pub fn fetch_and_op(
    (operand, fetched, place): (Operand<c_int>, Data, TargetBuffer),
    op: Builtin,
    window: Accessed,
) -> Result<()> {
    get_accumulate(operand, &fetched, &place, op, window, Unobserved)
}

#[inline(always)]
pub fn compare_and_swap(swap: Swap, window: Accessed) -> Result<()> {
    let Swap { new, expected, found, place } = &swap;
    window.check(place)?.start(RmaOperation::CompareAndSwap { new, expected, found }, place)
}

fn run(window: &Window, call: impl Future<Output = Result<()>>) -> Result<()> {
    window.comm().runtime().block_on(call)
}

pub fn win_fence(promises: c_int, window: &Window) -> Result<()> {
    run(window, window.fence(promises & abi().MODE_NOSUCCEED == 0))
}

pub fn refuse_fence(window: &Window, error: weft_comm::Error) -> weft_comm::Error {
    window.comm().refuse_operation(error)
}

pub fn win_post(origins: Group, promises: c_int, window: &Window) -> Result<()> {
    window.post(&origins, promises & abi().MODE_NOCHECK != 0)
}

pub fn win_start(targets: Group, promises: c_int, window: &Window) -> Result<()> {
    run(window, window.start_epoch(&targets, promises & abi().MODE_NOCHECK != 0))
}

pub fn win_complete(window: &Window) -> Result<()> {
    run(window, window.complete())
}

pub fn win_wait(window: &Window) -> Result<()> {
    run(window, window.wait())
}

pub fn win_test(window: &Window, flag: Flag) -> Result<()> {
    let has_ended = window.may_stop_waiting()?;
    flag.set(has_ended);
    if has_ended { win_wait(window) } else { Ok(()) }
}

pub fn win_lock(lock: Lock, rank: Rank, promises: c_int, window: &Window) -> Result<()> {
    run(window, window.lock(rank, lock, promises & abi().MODE_NOCHECK != 0))
}

pub fn win_unlock(rank: Rank, window: &Window) -> Result<()> {
    run(window, window.unlock(rank))
}

pub fn win_lock_all(promises: c_int, window: &Window) -> Result<()> {
    run(window, window.lock_all(promises & abi().MODE_NOCHECK != 0))
}

pub fn win_unlock_all(window: &Window) -> Result<()> {
    run(window, window.unlock_all())
}

#[inline(always)]
pub fn win_flush(rank: Rank, window: &Window) -> Result<()> {
    window.flush(rank)
}

pub fn win_flush_all(window: &Window) -> Result<()> {
    window.flush_all()
}

pub fn win_sync(window: &Window) -> Result<()> {
    window.sync();
    Ok(())
}
