//! Waiting for requests, testing them and ending them.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use weft_core::{Completion, Engine, Error, Promise, Request, Status, Worker};

use crate::{Comm, Runtime, WaitMode, WorkerSet};

/// Some workers' requests, as a wait or a test sees them while it holds those engines' guards.
pub struct Requests<'a>(Engines<'a>);

enum Engines<'a> {
    One(&'a mut Engine),
    Several(&'a mut [&'a mut Engine]),
}

const NOT_ENTERED: &str = "a wait enters the worker of each of its requests";

impl Requests<'_> {
    /// `None` only for a request that needs no engine.
    #[inline(always)]
    fn engine_of(&mut self, request: &Request) -> Option<&mut Engine> {
        match &mut self.0 {
            Engines::One(engine) => Some(engine),
            Engines::Several(_) if request.is_done() => None,
            Engines::Several(all) => Some(
                all.iter_mut().find(|it| it.worker_id() == request.worker()).expect(NOT_ENTERED),
            ),
        }
    }

    #[inline(always)]
    fn shared_engine_of(&self, request: &Request) -> Option<&Engine> {
        match &self.0 {
            Engines::One(engine) => Some(engine),
            Engines::Several(_) if request.is_done() => None,
            Engines::Several(all) => {
                Some(all.iter().find(|it| it.worker_id() == request.worker()).expect(NOT_ENTERED))
            }
        }
    }

    /// How `request` ended, if it has.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<&Completion> {
        self.shared_engine_of(request)
            .map_or(Some(&Completion::EMPTY), |engine| engine.peek(request))
    }

    /// Whether [`interruption_of`](Self::interruption_of) is worth asking.
    #[inline(always)]
    pub fn may_be_interrupted(&self) -> bool {
        !matches!(&self.0, Engines::One(engine) if !engine.has_interruptions())
    }

    /// See [`Engine::interruption_of`].
    #[inline(always)]
    pub fn interruption_of(&self, request: &Request) -> Option<Error> {
        self.shared_engine_of(request)?.interruption_of(request)
    }

    /// Whether [`take`](Self::take) would collect `request`.
    #[inline]
    pub fn has_ended(&self, request: &Request) -> bool {
        self.peek(request).is_some() || self.interruption_of(request).is_some()
    }

    /// Collects `request` if it has ended, and leaves [`Request::DONE`] in its place.
    #[inline(always)]
    pub fn take(&mut self, request: &mut Request) -> Option<Completion> {
        match self.engine_of(request) {
            Some(engine) => engine.take(request),
            None => Some(Completion::EMPTY),
        }
    }

    /// See [`Engine::take_success`].
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Request) -> Option<Status> {
        self.engine_of(request)?.take_success(request)
    }

    /// As [`Runtime::cancel`], for a request that another thread may be waiting for.
    pub fn cancel(&mut self, request: &Request) {
        if let Some(engine) = self.engine_of(request) {
            engine.cancel(request);
        }
    }
}

impl Runtime {
    /// Waits for `request`.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Completion {
        self.worker_of(&request).wait(request)
    }

    /// Waits for `request`, as a future.
    pub fn completion(&self, request: Request) -> impl Future<Output = Completion> + Send {
        self.worker_of(&request).completion(request)
    }

    /// Runs an `async` call to its end.
    #[inline]
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.worker.block_on(call)
    }

    /// Advances all work until `check` finds something among the requests of `workers`. `check` must not call this
    /// runtime; a user's code that does may run between two of its calls.
    #[inline(always)]
    pub fn wait_until<T>(
        &self,
        workers: WorkerSet,
        check: impl FnMut(Requests<'_>) -> Option<T>,
    ) -> T {
        self.wait_or_test(WaitMode::Wait, workers, check).expect("a wait finds something")
    }

    /// As [`wait_until`](Self::wait_until), but gives up after advancing all work once.
    #[inline(always)]
    pub fn test<T>(
        &self,
        workers: WorkerSet,
        check: impl FnMut(Requests<'_>) -> Option<T>,
    ) -> Option<T> {
        self.wait_or_test(WaitMode::Test, workers, check)
    }

    /// Runs [`wait_until`](Self::wait_until) or [`test`](Self::test), as `mode` says.
    #[inline(always)]
    pub fn wait_or_test<T>(
        &self,
        mode: WaitMode,
        workers: WorkerSet,
        mut check: impl FnMut(Requests<'_>) -> Option<T>,
    ) -> Option<T> {
        if workers != WorkerSet::DEFAULT {
            let mut found = None;
            self.on_thread_workers(mode, workers, &mut |requests| {
                found = check(requests);
                found.is_some()
            });
            return found;
        }
        match mode {
            WaitMode::Wait => Some(self.worker.wait_for_requests(
                #[inline(always)]
                |engine| check(Requests(Engines::One(engine))),
            )),
            WaitMode::Test => self.worker.test(
                #[inline(always)]
                |engine| check(Requests(Engines::One(engine))),
            ),
        }
    }

    #[inline(never)]
    fn on_thread_workers(
        &self,
        mode: WaitMode,
        workers: WorkerSet,
        check: &mut dyn FnMut(Requests<'_>) -> bool,
    ) {
        let mut all = workers.ids().filter_map(|id| self.workers.get(id.0 as usize));
        let Some(first) = all.next() else {
            // No request of the list can be pending, so no guard is needed.
            return assert!(check(Requests(Engines::Several(&mut []))), "{NOT_ENTERED}");
        };
        let is_alone = all.clone().next().is_none();
        let mut check = |engine: &mut Engine| match is_alone {
            true => check(Requests(Engines::One(engine))).then_some(()),
            false => enter(all.clone(), vec![engine], check).then_some(()),
        };
        match mode {
            WaitMode::Wait => first.wait_until(&mut check),
            WaitMode::Test => {
                all.clone().for_each(|worker| _ = worker.progress());
                first.test(&mut check);
            }
        }
    }

    /// Advances the work of `workers` once.
    pub(crate) fn progress(&self, workers: WorkerSet) {
        workers
            .ids()
            .filter_map(|id| self.workers.get(id.0 as usize))
            .for_each(|it| _ = it.progress());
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
        self.worker_of(request).with(|engine| engine.cancel(request));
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
        if !request.is_done() {
            self.worker_of(&request).with(|engine| engine.detach(request));
        }
    }

    /// As [`detach`](Self::detach), and keeps `owner`, which holds the operation's buffer, until the end.
    pub fn detach_with(&self, request: Request, owner: impl Send + 'static) {
        self.detach(self.keeping(request, owner));
    }

    /// A request that completes as `request` does, and then drops `owner`.
    fn keeping(&self, request: Request, owner: impl Send + 'static) -> Request {
        // If the runtime ends first, a peer may still be copying, so the owner must leak.
        let owner = std::mem::ManuallyDrop::new(owner);
        let worker = Arc::clone(self.worker_of(&request));
        self.worker_of(&request).spawn(async move {
            let completion = worker.completion(request).await;
            drop(std::mem::ManuallyDrop::into_inner(owner));
            completion
        })
    }
}

/// Runs `check` inside the guards of `workers` too.
fn enter<'a>(
    mut workers: impl Iterator<Item = &'a Arc<Worker>>,
    entered: Vec<&mut Engine>,
    check: &mut dyn FnMut(Requests<'_>) -> bool,
) -> bool {
    match workers.next() {
        None => {
            let mut entered: Vec<&mut Engine> = entered;
            check(Requests(Engines::Several(&mut entered)))
        }
        Some(worker) => worker.with(|engine| {
            let mut entered: Vec<&mut Engine> = entered;
            entered.push(engine);
            enter(workers, entered, check)
        }),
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
