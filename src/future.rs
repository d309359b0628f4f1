//! Waiting for a request by `.await`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use weft_comm::Awaiter;

use crate::{Request, Result};

/// What `.await` makes of a [`Request`]. It works under any executor, and takes no CPU while it waits. Dropping it is
/// like dropping the request, so it loses no message.
///
/// ```
/// # let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
/// # weft::with_ranks(2, |world| executor.block_on(async {
/// let sending = world.isend(world.next_rank(), vec![world.rank()])?;
/// let got = world.irecv(world.prev_rank(), vec![0])?.await?;
/// assert_eq!(got.data, [world.prev_rank()]);
/// sending.await?;
/// # Ok(()) }))?;
/// # Ok::<(), weft::Error>(())
/// ```
#[must_use = "await it"]
pub struct RequestFuture<'a, T> {
    awaiter: Awaiter,
    /// `None` once it has given its output.
    request: Option<Request<'a, T>>,
}

impl<T> Unpin for RequestFuture<'_, T> {}

impl<'a, T> IntoFuture for Request<'a, T> {
    type Output = Result<T>;
    type IntoFuture = RequestFuture<'a, T>;

    fn into_future(self) -> RequestFuture<'a, T> {
        RequestFuture { awaiter: Awaiter::default(), request: Some(self) }
    }
}

impl<T> Future for RequestFuture<'_, T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { awaiter, request } = self.get_mut();
        let ended =
            ready!(request.as_ref().expect("a future ends once").poll_end(awaiter, context));
        Poll::Ready(ended.and_then(|()| request.take().expect("it was there").wait()))
    }
}
