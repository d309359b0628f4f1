//! RMA operations, and the synchronization of their epochs.

use std::ffi::c_int;

use weft_comm::{Builtin, Data, Group, Rank, Result};
use weft_rma::{Completed, Lock, RmaOperation, TargetBuffer};

use crate::abi::{Number, abi};
use crate::arguments::{Flag, Operand, RequestOut, RmaWindow, Swap};
use crate::objects::Window;

/// How the program learns that an operation has completed.
pub trait CompletionMethod {
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        target: &TargetBuffer,
    ) -> Result<()>;
}

/// The operation has no request: a flush or the end of the epoch completes it.
pub struct NoRequest;

impl CompletionMethod for NoRequest {
    #[inline(always)]
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        target: &TargetBuffer,
    ) -> Result<()> {
        window.start(operation, target)
    }
}

impl CompletionMethod for RequestOut {
    #[inline(always)]
    fn start(
        self,
        window: &Window,
        operation: RmaOperation<'_>,
        target: &TargetBuffer,
    ) -> Result<()> {
        self.set(
            window.start_with_request(operation, target, Completed::Locally)?,
            window.error_target(),
        )
    }
}

/// Implements `MPI_Put`, `MPI_Put_c`, `MPI_Rput` and `MPI_Rput_c`.
#[inline(always)]
pub fn put(
    data: &Data,
    target: &TargetBuffer,
    window: RmaWindow,
    completion: impl CompletionMethod,
) -> Result<()> {
    completion.start(&*window.check(target)?, RmaOperation::Put(data), target)
}

/// Implements `MPI_Get`, `MPI_Get_c`, `MPI_Rget` and `MPI_Rget_c`.
#[inline(always)]
pub fn get(
    data: &Data,
    target: &TargetBuffer,
    window: RmaWindow,
    completion: impl CompletionMethod,
) -> Result<()> {
    completion.start(&*window.check(target)?, RmaOperation::Get(data), target)
}

/// Implements `MPI_Accumulate`, `MPI_Accumulate_c`, `MPI_Raccumulate` and `MPI_Raccumulate_c`.
#[inline(always)]
pub fn accumulate(
    data: &Data,
    target: &TargetBuffer,
    op: Builtin,
    window: RmaWindow,
    completion: impl CompletionMethod,
) -> Result<()> {
    completion.start(&*window.check(target)?, RmaOperation::Accumulate(data, op), target)
}

/// Implements `MPI_Get_accumulate`, `MPI_Get_accumulate_c`, `MPI_Rget_accumulate` and `MPI_Rget_accumulate_c`.
#[inline(always)]
pub fn get_accumulate(
    operand: Operand<impl Number>,
    fetched: &Data,
    target: &TargetBuffer,
    op: Builtin,
    window: RmaWindow,
    completion: impl CompletionMethod,
) -> Result<()> {
    completion.start(
        &*window.check(target)?,
        RmaOperation::Fetch(&operand.check(op)?, op, fetched),
        target,
    )
}

/// Implements `MPI_Fetch_and_op`.
#[inline(always)]
pub fn fetch_and_op(
    (operand, fetched, target): (Operand<c_int>, Data, TargetBuffer),
    op: Builtin,
    window: RmaWindow,
) -> Result<()> {
    get_accumulate(operand, &fetched, &target, op, window, NoRequest)
}

/// Implements `MPI_Compare_and_swap`.
#[inline(always)]
pub fn compare_and_swap(swap: Swap, window: RmaWindow) -> Result<()> {
    let Swap { new, expected, found, target } = &swap;
    window.check(target)?.start(RmaOperation::CompareAndSwap { new, expected, found }, target)
}

fn run(window: &Window, call: impl Future<Output = Result<()>>) -> Result<()> {
    window.comm().runtime().block_on(call)
}

/// Implements `MPI_Win_fence`.
pub fn win_fence(assertions: c_int, window: &Window) -> Result<()> {
    window.blocking_fence(assertions & abi().MODE_NOSUCCEED == 0)
}

pub fn refuse_fence(window: &Window, error: weft_comm::Error) -> weft_comm::Error {
    window.comm().refuse_operation(error)
}

/// Implements `MPI_Win_post`.
pub fn win_post(origins: Group, assertions: c_int, window: &Window) -> Result<()> {
    window.post(&origins, assertions & abi().MODE_NOCHECK != 0)
}

/// Implements `MPI_Win_start`.
pub fn win_start(targets: Group, assertions: c_int, window: &Window) -> Result<()> {
    run(window, window.start_epoch(&targets, assertions & abi().MODE_NOCHECK != 0))
}

/// Implements `MPI_Win_complete`.
pub fn win_complete(window: &Window) -> Result<()> {
    run(window, window.complete())
}

/// Implements `MPI_Win_wait`.
pub fn win_wait(window: &Window) -> Result<()> {
    run(window, window.wait())
}

/// Implements `MPI_Win_test`.
pub fn win_test(window: &Window, flag: Flag) -> Result<()> {
    let has_ended = window.may_stop_waiting()?;
    flag.set(has_ended);
    if has_ended { win_wait(window) } else { Ok(()) }
}

/// Implements `MPI_Win_lock`.
pub fn win_lock(lock: Lock, rank: Rank, assertions: c_int, window: &Window) -> Result<()> {
    run(window, window.lock(rank, lock, assertions & abi().MODE_NOCHECK != 0))
}

/// Implements `MPI_Win_unlock`.
pub fn win_unlock(rank: Rank, window: &Window) -> Result<()> {
    run(window, window.unlock(rank))
}

/// Implements `MPI_Win_lock_all`.
pub fn win_lock_all(assertions: c_int, window: &Window) -> Result<()> {
    run(window, window.lock_all(assertions & abi().MODE_NOCHECK != 0))
}

/// Implements `MPI_Win_unlock_all`.
pub fn win_unlock_all(window: &Window) -> Result<()> {
    run(window, window.unlock_all())
}

/// Implements `MPI_Win_flush`.
#[inline(always)]
pub fn win_flush(rank: Rank, window: &Window) -> Result<()> {
    window.flush(rank, Completed::AtTarget)
}

/// Implements `MPI_Win_flush_local`.
#[inline(always)]
pub fn win_flush_local(rank: Rank, window: &Window) -> Result<()> {
    window.flush(rank, Completed::Locally)
}

/// Implements `MPI_Win_flush_all`.
pub fn win_flush_all(window: &Window) -> Result<()> {
    window.flush_all(Completed::AtTarget)
}

/// Implements `MPI_Win_flush_local_all`.
pub fn win_flush_local_all(window: &Window) -> Result<()> {
    window.flush_all(Completed::Locally)
}

/// Implements `MPI_Win_sync`.
pub fn win_sync(window: &Window) -> Result<()> {
    window.sync();
    Ok(())
}
