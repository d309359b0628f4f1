//! Operations that have started.

use std::task::{Context, Poll};
use std::{fmt, mem, ptr};

use parking_lot::Mutex;
use weft_comm::{
    Awaiter, BufferCheck, Completion, Data, Mode, Rank, RequestList, RequestState, Requests,
    Runtime, Tag, WaitMode, WorkerSet,
};

use crate::promise::Outcome;
use crate::{Communicator, Result, Status};

/// An operation that has started, and gives a `T` when it ends. [`wait`](Self::wait) for it, or [`.await`](crate::RequestFuture) it.
///
/// Dropping a request loses no message. A send goes on by itself, and an operation in a [`Scope`](crate::Scope) is
/// waited for when the scope ends. Any other receive leaves its message for a later receive, ahead of the messages
/// that are waiting, even if it was too long for the buffer. Only dropping such a receive can block, until a message
/// that has begun to arrive is whole.
///
/// The compiler warns of a request that is not used:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// # let world = weft::init()?;
/// world.irecv(None, vec![0_u8; 4])?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// ```
/// #![deny(unused_must_use)]
/// # let world = weft::init()?;
/// world.irecv(None, vec![0_u8; 4])?.wait()?;
/// # Ok::<(), weft::Error>(())
/// ```
#[must_use = "wait for it, or write `_ =` if a scope is to wait for it"]
pub struct Request<'a, T> {
    comm: &'a Communicator,
    call: &'static str,
    slot: Slot<'a, T>,
}

enum Slot<'a, T> {
    Own {
        started: Started,
        /// Holds the buffer, until the request ends.
        output: Option<T>,
        finish: fn(&mut T, Status),
        /// Hands the buffer to the runtime. Only here is it known that a `T` may outlive `'a`.
        abandon: fn(&weft_comm::Comm, weft_comm::Request, T),
    },
    Scoped {
        scope: &'a ScopeRequests,
        index: usize,
        /// Names the operation without the scope's lock, which must not be taken inside the engine.
        alias: weft_comm::Request,
        /// A raw pointer, because no reference may exist while the engine writes there.
        buffer: *mut [()],
        finish: Finish<T>,
    },
    Promised {
        started: Started,
        outcome: Outcome<T>,
    },
}

// SAFETY: the raw pointer stands for the borrow that becomes the `T`.
unsafe impl<T: Send> Send for Request<'_, T> {}

/// Makes the output of a scoped operation from its buffer, and from its status unless it was cancelled. It is
/// called once, when the operation has ended.
type Finish<T> = unsafe fn(*mut [()], Option<Status>) -> T;

/// An operation in the runtime, with what it takes to complete it or to undo it.
pub(crate) struct Started {
    pub request: weft_comm::Request,
    /// Present for a receive.
    undo: Option<ReceiveUndo>,
    /// Present for a send or a receive under `WEFT_CHECK`.
    buffer_check: Option<BufferCheck>,
}

/// What it takes to give a receive's message back.
pub(crate) struct ReceiveUndo {
    pub buffer: Data,
    /// Orders the message among others that are given back.
    pub serial: u64,
}

/// A scope's requests, kept where `mem::forget` cannot reach them.
pub(crate) type ScopeRequests = Mutex<slab::Slab<Started>>;

/// How [`Request::cancel`] turned out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the operation may have completed, with a message"]
pub enum Cancellation<T> {
    /// The operation had no effect.
    Cancelled(T),
    /// It was too late, and the operation has completed.
    Completed(T),
}

impl Started {
    #[inline]
    pub fn send(
        comm: &Communicator,
        data: &Data,
        (to, tag): (Rank, Tag),
        mode: Mode,
    ) -> Result<Self> {
        let (request, buffer_check) = comm.inner.isend_checked(data, to, tag, mode)?;
        Ok(Self { request, undo: None, buffer_check })
    }

    #[inline]
    pub fn receive(comm: &Communicator, buffer: Data, (from, tag): (Rank, Tag)) -> Result<Self> {
        let (request, buffer_check) = comm.inner.irecv_checked(&buffer, from, tag)?;
        Ok(Self {
            request,
            undo: Some(ReceiveUndo { buffer, serial: comm.next_receive() }),
            buffer_check,
        })
    }

    /// Waits for the operation, and ends the check of its buffer.
    #[inline]
    pub fn wait(&mut self, runtime: &Runtime) -> Completion {
        let completion = runtime.wait(mem::replace(&mut self.request, weft_comm::Request::DONE));
        match &mut self.buffer_check {
            Some(check) => check.finish(completion),
            None => completion,
        }
    }

    /// Undoes a receive. Any other operation is returned, since it still needs its buffer.
    pub fn unreceive(self, comm: &Communicator) -> Option<weft_comm::Request> {
        let Some(undo) = self.undo else { return Some(self.request) };
        undo.run(comm, self.request);
        None
    }
}

impl ReceiveUndo {
    /// Ends `receive` so that a later receive gets its message.
    pub fn run(&self, comm: &Communicator, receive: weft_comm::Request) {
        comm.runtime().call("drop", || comm.inner.unreceive(receive, &self.buffer, self.serial));
    }
}

impl From<weft_comm::Request> for Started {
    #[inline]
    fn from(request: weft_comm::Request) -> Self {
        Self { request, undo: None, buffer_check: None }
    }
}

impl<'a, T> Request<'a, T> {
    pub(crate) fn owning(
        comm: &'a Communicator,
        call: &'static str,
        started: impl Into<Started>,
        output: T,
        finish: fn(&mut T, Status),
    ) -> Self
    where
        T: Send + 'static,
    {
        let (started, output) = (started.into(), Some(output));
        Self {
            comm,
            call,
            slot: Slot::Own { started, output, finish, abandon: weft_comm::Comm::detach_with },
        }
    }

    pub(crate) fn promised(
        comm: &'a Communicator,
        request: weft_comm::Request,
        outcome: Outcome<T>,
    ) -> Self {
        Self { comm, call: "promise", slot: Slot::Promised { started: request.into(), outcome } }
    }

    /// A request of a scope, whose output is made from the status alone.
    pub(crate) fn scoped(
        scope: (&'a Communicator, &'a ScopeRequests),
        call: &'static str,
        started: Started,
        finish: fn(*mut [()], Option<Status>) -> T,
    ) -> Self {
        // SAFETY: `finish` is safe to call.
        unsafe { Self::scoped_over(scope, call, started, ptr::from_mut(&mut []), finish) }
    }

    /// # Safety
    /// `finish` may be called with `buffer` once the operation has ended.
    pub(crate) unsafe fn scoped_over(
        (comm, scope): (&'a Communicator, &'a ScopeRequests),
        call: &'static str,
        started: Started,
        buffer: *mut [()],
        finish: Finish<T>,
    ) -> Self {
        let (alias, index) = (started.request.alias(), scope.lock().insert(started));
        Self { comm, call, slot: Slot::Scoped { scope, index, alias, buffer, finish } }
    }

    /// Waits for the operation to end.
    pub fn wait(self) -> Result<T> {
        self.conclude().map(|(output, _)| output)
    }

    /// Whether [`wait`](Self::wait) would return at once. It advances all operations.
    pub fn is_ready(&self) -> bool {
        let runtime = self.comm.runtime();
        runtime
            .call("is_ready", || {
                runtime.test(self.with_started(WorkerSet::of), |all| {
                    self.has_ended(&all).then_some(())
                })
            })
            .is_some()
    }

    /// Tries to end the operation without effect, and waits to see whether that succeeds.
    pub fn cancel(self) -> Result<Cancellation<T>> {
        self.with_started(|started| self.comm.runtime().cancel(started));
        self.conclude().map(|(output, cancelled)| match cancelled {
            true => Cancellation::Cancelled(output),
            false => Cancellation::Completed(output),
        })
    }

    fn conclude(mut self) -> Result<(T, bool)> {
        let (runtime, call) = (self.comm.runtime(), self.call);
        let wait = |started: &mut Started| -> Result<_> {
            let ended = runtime.call("wait", || started.wait(runtime)).result();
            let status = ended.map_err(|error| error.at(runtime.rank(), call))?;
            Ok((!status.is_cancelled()).then_some(Status(status)))
        };
        match &mut self.slot {
            Slot::Own { started, output, finish, .. } => {
                let status = wait(started);
                let (mut output, status) = (output.take().expect("a request ends once"), status?);
                status.inspect(|&status| finish(&mut output, status));
                Ok((output, status.is_none()))
            }
            Slot::Scoped { scope, index, buffer, finish, .. } => {
                let mut started = scope.lock().remove(*index);
                let status = wait(&mut started)?;
                // SAFETY: the operation has ended, and the request is used up.
                Ok((unsafe { finish(*buffer, status) }, status.is_none()))
            }
            Slot::Promised { started, outcome } => {
                wait(started)?;
                let outcome = outcome.lock().take().expect("a promise leaves one as it ends");
                Ok((outcome.map_err(|error| error.at(runtime.rank(), call))?, false))
            }
        }
    }

    pub(crate) fn poll_end(
        &self,
        awaiter: &mut Awaiter,
        context: &Context<'_>,
    ) -> Poll<Result<()>> {
        self.with_started(|started| awaiter.poll(self.comm.inner.runtime(), started, context))
    }

    fn has_ended(&self, requests: &Requests<'_>) -> bool {
        self.with_started(|started| requests.has_ended(started))
    }

    fn with_started<R>(&self, look: impl FnOnce(&weft_comm::Request) -> R) -> R {
        match &self.slot {
            Slot::Own { started, .. } => look(&started.request),
            Slot::Scoped { alias, .. } => look(alias),
            Slot::Promised { started, .. } => look(&started.request),
        }
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        if let Slot::Promised { started, .. } = &mut self.slot {
            self.comm
                .runtime()
                .detach(mem::replace(&mut started.request, weft_comm::Request::DONE));
        } else if let Slot::Own { started, output, abandon, .. } = &mut self.slot
            && let Some(output) = output.take()
            && let Some(request) =
                mem::replace(started, weft_comm::Request::DONE.into()).unreceive(self.comm)
        {
            abandon(&self.comm.inner, request, output);
        }
    }
}

impl<T> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("call", &self.call).finish_non_exhaustive()
    }
}

/// Waits for every request, and returns what they give, in order, or the first error.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// let sends = (0..world.size()).map(|to| world.isend(to, vec![world.rank()]));
/// let sends = sends.collect::<weft::Result<Vec<_>>>()?;
/// for from in 0..world.size() {
///     assert_eq!(world.recv::<usize>(from)?, from);
/// }
/// weft::wait_all(sends)?;
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub fn wait_all<'a, T>(requests: impl IntoIterator<Item = Request<'a, T>>) -> Result<Vec<T>> {
    // A lazy iterator may start its operations as it goes, and all must start before any wait.
    let requests: Vec<_> = requests.into_iter().collect();
    let results: Vec<_> = requests.into_iter().map(Request::wait).collect();
    results.into_iter().collect()
}

/// Waits for one of `requests` and removes it. Returns its index and what it gives, or `None` if there are no
/// requests.
///
/// # Panics
/// If the requests belong to different ranks of [`with_ranks`](crate::with_ranks).
pub fn wait_any<T>(requests: &mut Vec<Request<'_, T>>) -> Option<(usize, Result<T>)> {
    let (runtime, mut found) = (runtime_of(requests)?, None);
    let report = |index, ()| found = Some(index);
    _ = runtime.call("wait_any", || runtime.complete_any(WaitMode::Wait, List(requests), report));
    found.map(|index| (index, requests.remove(index).wait()))
}

/// As [`wait_any`], but removes all that have ended by then. The indices are those before the removal.
pub fn wait_some<T>(requests: &mut Vec<Request<'_, T>>) -> Vec<(usize, Result<T>)> {
    let Some(runtime) = runtime_of(requests) else { return Vec::new() };
    let mut ended = Vec::new();
    let report = |index, ()| ended.push(index);
    _ = runtime.call("wait_some", || runtime.complete_some(WaitMode::Wait, List(requests), report));
    let (mut indices, mut wanted) = (0.., ended.iter().copied().peekable());
    let removed = requests
        .extract_if(.., |_| indices.next().is_some_and(|it| wanted.next_if_eq(&it).is_some()));
    ended.iter().copied().zip(removed.map(Request::wait)).collect()
}

/// A list whose scan cannot fail, and collects nothing: a request's result is made outside the engine.
struct List<'a, 'b, T>(&'a [Request<'b, T>]);

impl<T> RequestList for List<'_, '_, T> {
    type Completed = ();

    fn workers(&self) -> WorkerSet {
        self.0
            .iter()
            .map(|it| it.with_started(WorkerSet::of))
            .fold(WorkerSet::EMPTY, WorkerSet::union)
    }

    #[inline]
    fn scan(
        &mut self,
        all: Requests<'_>,
        mut visit: impl FnMut(usize, RequestState<()>) -> bool,
    ) -> Result<()> {
        for (index, request) in self.0.iter().enumerate() {
            let state = if request.has_ended(&all) {
                RequestState::Complete(())
            } else {
                RequestState::Pending
            };
            if !visit(index, state) {
                break;
            }
        }
        Ok(())
    }
}

fn runtime_of<'a, T>(requests: &[Request<'a, T>]) -> Option<&'a Runtime> {
    let runtime = requests.first()?.comm.runtime();
    let is_shared = requests.iter().all(|it| std::ptr::eq(it.comm.runtime(), runtime));
    assert!(is_shared, "requests that are waited for together belong to one rank");
    Some(runtime)
}
