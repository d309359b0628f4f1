//! Requests that the program completes by itself: MPI's generalized requests.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_comm::{Runtime, error};

use crate::{Communicator, Request, Result};

/// Where a promise leaves its value.
pub(crate) type Outcome<T> = Arc<Mutex<Option<Result<T>>>>;

/// The duty to end the request of [`Communicator::promise`]. If it is dropped, the request fails.
#[must_use = "its request waits until it is kept"]
pub struct Promise<T> {
    runtime: Arc<Runtime>,
    /// `None` only while it is dropped.
    inner: Option<weft_comm::Promise>,
    outcome: Outcome<T>,
}

impl Communicator {
    /// A request for work of the program's own, which can be waited for among the others. Any thread may end it.
    ///
    /// ```
    /// # weft::with_ranks(1, |world| {
    /// let (request, promise) = world.promise();
    /// std::thread::spawn(move || promise.keep(6 * 7));
    /// assert_eq!(request.wait()?, 42);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn promise<T>(&self) -> (Request<'_, T>, Promise<T>) {
        let (runtime, outcome) = (Arc::clone(self.inner.runtime()), Outcome::default());
        let (request, inner) = runtime.promise();
        let request = Request::promised(self, request, Arc::clone(&outcome));
        (request, Promise { runtime, inner: Some(inner), outcome })
    }
}

impl<T> Promise<T> {
    /// Ends the request, which gives `value`.
    pub fn keep(self, value: T) {
        *self.outcome.lock() = Some(Ok(value));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.outcome
            .lock()
            .get_or_insert_with(|| Err(error!(Other, "the promise was dropped: keep it")));
        self.inner.take().into_iter().for_each(|inner| self.runtime.keep(inner));
    }
}
