//! Epochs in which the target takes no part.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use weft_rma as window;

use super::{Epoch, Lock};
use crate::address::narrow_rank;
use crate::{Communicator, Element, Result};

/// Locks the ranks of a window. See [`Window::passive`](super::Window::passive).
pub struct Locks<'a, T> {
    window: &'a window::Window,
    comm: &'a Communicator,
    element: PhantomData<T>,
}

impl<'a, T: Element> Locks<'a, T> {
    pub(super) fn new(window: &'a window::Window, comm: &'a Communicator) -> Self {
        Self { window, comm, element: PhantomData }
    }

    /// Runs `body` under the lock of `rank`, which is granted in the order of asking. Its accesses are
    /// complete when this returns.
    pub fn lock<'env, R>(
        &'env self,
        rank: usize,
        lock: Lock,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        let rank =
            self.comm.call("lock", || self.window.require_no_failure().and(narrow_rank(rank)))?;
        self.comm.wait_for("lock", self.window.lock(rank, lock, false))?;
        self.run(body, || self.comm.wait_for("lock", self.window.unlock(rank)))
    }

    /// As [`lock`](Self::lock), with a shared lock of every rank.
    pub fn lock_all<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.comm.call("lock_all", || self.window.require_no_failure())?;
        self.comm.wait_for("lock_all", self.window.lock_all(false))?;
        self.run(body, || self.comm.wait_for("lock_all", self.window.unlock_all()))
    }

    /// Runs `body`, and then `unlock` however that has ended.
    fn run<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
        unlock: impl FnOnce() -> Result<()>,
    ) -> Result<R> {
        let outcome = catch_unwind(AssertUnwindSafe(|| Epoch::run(self.window, self.comm, body)));
        let unlocked = unlock();
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        unlocked.map(|()| value)
    }
}
