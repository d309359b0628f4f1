//! Waits and tests for any or for some of a list of requests, such as `MPI_Waitany` and `MPI_Testsome`.
//!
//! The faces store their requests in different ways, so each passes its list as a [`RequestList`].

use weft_core::Result;

use crate::{Requests, Runtime, WorkerSet};

/// Whether a call blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    /// The call makes progress until it has a result.
    Wait,
    /// The call makes progress once, and may find its requests pending.
    Test,
}

/// The state of a request, or of a list of requests.
pub enum RequestState<T> {
    /// The request is null, or is persistent and not started. A list has only such requests.
    Inactive,
    /// The operation has started and has not completed.
    Pending,
    /// The operation has completed, with this result.
    Complete(T),
}

impl<T> RequestState<T> {
    /// Converts the result, if there is one.
    #[inline(always)]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> RequestState<U> {
        match self {
            Self::Inactive => RequestState::Inactive,
            Self::Pending => RequestState::Pending,
            Self::Complete(result) => RequestState::Complete(convert(result)),
        }
    }
}

/// A face's list of requests, all of one runtime.
pub trait RequestList {
    /// What the face learns of a request that has completed.
    type Completed;

    /// The workers of the requests that may be pending.
    fn workers(&self) -> WorkerSet;

    /// Calls `visit` with the index and the state of each request in turn, for as long as `visit` returns true.
    /// Every completion that is passed to `visit` is reported to the program, so the list may collect it here.
    fn scan(
        &mut self,
        requests: Requests<'_>,
        visit: impl FnMut(usize, RequestState<Self::Completed>) -> bool,
    ) -> Result<()>;
}

impl Runtime {
    /// Finds the first complete request of `list`, and passes its index and its result to `report`, which must
    /// not call this runtime. Returns how many requests were reported, which is one.
    #[inline(always)]
    pub fn complete_any<L: RequestList>(
        &self,
        mode: WaitMode,
        list: L,
        report: impl FnMut(usize, L::Completed),
    ) -> Result<RequestState<usize>> {
        self.complete_at_most(1, mode, list, report)
    }

    /// As [`complete_any`](Self::complete_any), but reports every request that is complete by then.
    #[inline(always)]
    pub fn complete_some<L: RequestList>(
        &self,
        mode: WaitMode,
        list: L,
        report: impl FnMut(usize, L::Completed),
    ) -> Result<RequestState<usize>> {
        if mode == WaitMode::Wait {
            // A wait makes no progress if a request is complete already. Without this, requests that complete as
            // they start would starve the others.
            self.progress(list.workers());
        }
        self.complete_at_most(usize::MAX, mode, list, report)
    }

    #[inline(always)]
    fn complete_at_most<L: RequestList>(
        &self,
        most: usize,
        mode: WaitMode,
        mut list: L,
        mut report: impl FnMut(usize, L::Completed),
    ) -> Result<RequestState<usize>> {
        let found = self.wait_or_test(mode, list.workers(), |requests| {
            let (mut count, mut is_pending) = (0, false);
            let scanned = list.scan(
                requests,
                #[inline(always)]
                |index, state| {
                    match state {
                        RequestState::Inactive => {}
                        RequestState::Pending => is_pending = true,
                        RequestState::Complete(result) => {
                            report(index, result);
                            count += 1;
                        }
                    }
                    count < most
                },
            );
            scanned.map(|()| (count > 0 || !is_pending).then_some(count)).transpose()
        });
        Ok(match found.transpose()? {
            None => RequestState::Pending,
            Some(0) => RequestState::Inactive,
            Some(count) => RequestState::Complete(count),
        })
    }
}
