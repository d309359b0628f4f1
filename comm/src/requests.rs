//! Waiting for requests, testing them and ending them.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use weft_core::{Completion, Engine, Promise, Request, Status};

use crate::{Comm, Runtime};

/// A runtime's requests, as a wait or a test sees them while it holds the engine's guard.
pub struct Requests<'a>(&'a mut Engine);

impl Requests<'_> {
    /// How `request` ended, if it has.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        self.0.peek(request)
    }

    /// Collects `request` if it has ended, and leaves [`Request::DONE`] in its place.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        self.0.take(request)
    }

    /// See [`Engine::take_success`].
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Request) -> Option<Status> {
        self.0.take_success(request)
    }

    /// As [`Runtime::cancel`], for a request that another thread may be waiting for.
    pub fn cancel(&mut self, request: &Request) {
        self.0.cancel(request);
    }
}

impl Runtime {
    /// Waits for `request`.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Completion {
        self.worker.wait(request)
    }

    /// Waits for `request`, as a future.
    pub fn completion(&self, request: Request) -> impl Future<Output = Completion> + Send {
        self.worker.completion(request)
    }

    /// Runs an `async` call to its end.
    #[inline]
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.worker.block_on(call)
    }

    /// Advances all work until `check` finds something. `check` must not call this runtime; a
    /// user's code that does may run between two of its calls.
    #[inline(always)]
    pub fn wait_until<T>(&self, mut check: impl FnMut(Requests<'_>) -> Option<T>) -> T {
        self.worker.wait_until(|engine| check(Requests(engine)))
    }

    /// As [`wait_until`](Self::wait_until), but gives up after advancing all work once.
    #[inline]
    pub fn test<T>(&self, mut check: impl FnMut(Requests<'_>) -> Option<T>) -> Option<T> {
        self.worker.test(|engine| check(Requests(engine)))
    }

    /// Advances all work once.
    pub fn progress(&self) {
        self.worker.progress();
    }

    /// A request that completes when the program passes its promise to [`keep`](Self::keep), as a generalized
    /// request does.
    pub fn promise(&self) -> (Request, Promise) {
        self.open_promises.fetch_add(1, Relaxed);
        self.worker.promise()
    }

    /// Completes the request of one of this runtime's promises.
    pub fn keep(&self, promise: Promise) {
        self.worker.keep(promise);
        self.open_promises.fetch_sub(1, Relaxed);
    }

    /// Tries to end `request` without effect. Its status says whether that succeeded.
    pub fn cancel(&self, request: &Request) {
        self.worker.with(|engine| engine.cancel(request));
    }

    /// Runs `work` in the background, from this rank's next progress on.
    pub fn spawn_later(&self, work: impl Future<Output = ()> + Send + 'static) -> Request {
        let mut is_first_poll = true;
        let pause = poll_fn(move |context| match std::mem::take(&mut is_first_poll) {
            true => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            false => Poll::Ready(()),
        });
        self.worker.spawn(async {
            pause.await;
            work.await;
            Completion::EMPTY
        })
    }

    /// Lets `request` end unobserved.
    pub fn detach(&self, request: Request) {
        self.worker.with(|engine| engine.detach(request));
    }

    /// As [`detach`](Self::detach), and keeps `owner`, which holds the operation's buffer, until the end.
    pub fn detach_with(&self, request: Request, owner: impl Send + 'static) {
        self.detach(self.keeping(request, owner));
    }

    /// A request that completes as `request` does, and then drops `owner`.
    fn keeping(&self, request: Request, owner: impl Send + 'static) -> Request {
        // If the runtime ends first, a peer may still be copying, so the owner must leak.
        let owner = std::mem::ManuallyDrop::new(owner);
        let worker = std::sync::Arc::clone(&self.worker);
        self.worker.spawn(async move {
            let completion = worker.completion(request).await;
            drop(std::mem::ManuallyDrop::into_inner(owner));
            completion
        })
    }
}

impl Comm {
    /// As [`Runtime::detach_with`], for a send or a collective operation on this communicator. If the communicator
    /// has a session, the end of that session waits for the operation.
    pub fn detach_with(&self, request: Request, owner: impl Send + 'static) {
        let runtime = self.runtime();
        match self.session() {
            Some(session) => session.await_at_the_end(runtime, runtime.keeping(request, owner)),
            None => runtime.detach_with(request, owner),
        }
    }
}
