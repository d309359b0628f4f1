//! Communicators.

use std::fmt;

use weft_comm::Runtime;

use crate::Error;

/// A group of processes that exchange messages, apart from all other groups.
///
/// A clone is the same communicator. Any number of threads may use it at once, except that every
/// rank must start its collective calls in the same order.
#[derive(Clone)]
pub struct Comm {
    pub(crate) inner: weft_comm::Comm,
}

impl Comm {
    pub(crate) fn new(inner: weft_comm::Comm) -> Self {
        Self { inner }
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.inner.rank() as usize
    }

    /// How many processes there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner.size() as usize
    }

    /// The rank after this one, round a ring.
    pub fn next_rank(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    /// The rank before this one, round a ring.
    pub fn prev_rank(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    /// Ends every process of the job, with `code` as the job's exit code.
    pub fn abort(&self, code: i32) -> ! {
        self.runtime().abort(code)
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Runtime {
        self.inner.runtime()
    }

    /// Runs the body of `call`, and names the call and the rank in its error.
    #[inline(always)]
    pub(crate) fn call<T>(
        &self,
        call: &'static str,
        body: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        body().map_err(|error| error.at(self.runtime().rank(), call))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
