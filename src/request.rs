//! Operations that have started.

use std::cell::RefCell;
use std::fmt;

use weft_comm::{Completion, Requests, Runtime};

use crate::{Communicator, Result, Status};

/// An operation that has started, and gives a `T` when it ends.
///
/// Dropping one never blocks. A send then goes on by itself. A receive that owns its buffer is
/// cancelled, and one in a [`Scope`](crate::Scope) is waited for when the scope ends.
pub struct Request<'a, T> {
    comm: &'a Communicator,
    call: &'static str,
    slot: Slot<'a, T>,
    /// Present until the request ends. It holds the buffer.
    output: Option<T>,
    finish: fn(&mut T, Status),
}

enum Slot<'a, T> {
    Own {
        started: weft_comm::Request,
        cancel_on_drop: bool,
        /// Hands the buffer to the runtime. Only here is it known that a `T` may outlive `'a`.
        abandon: fn(&Runtime, weft_comm::Request, T),
    },
    Scoped {
        ledger: &'a Ledger,
        index: usize,
    },
}

/// A scope's requests, kept where `mem::forget` cannot reach them.
pub(crate) type Ledger = RefCell<slab::Slab<weft_comm::Request>>;

/// How [`Request::cancel`] turned out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cancellation<T> {
    /// The operation had no effect.
    Cancelled(T),
    /// It was too late, and the operation has completed.
    Completed(T),
}

impl<'a, T> Request<'a, T> {
    pub(crate) fn owning(
        comm: &'a Communicator,
        call: &'static str,
        started: weft_comm::Request,
        output: T,
        finish: fn(&mut T, Status),
    ) -> Self
    where
        T: Send + 'static,
    {
        let slot = Slot::Own { started, cancel_on_drop: false, abandon: Runtime::detach_with };
        Self { comm, call, slot, output: Some(output), finish }
    }

    pub(crate) fn scoped(
        (comm, ledger): (&'a Communicator, &'a Ledger),
        call: &'static str,
        started: weft_comm::Request,
        output: T,
        finish: fn(&mut T, Status),
    ) -> Self {
        let slot = Slot::Scoped { ledger, index: ledger.borrow_mut().insert(started) };
        Self { comm, call, slot, output: Some(output), finish }
    }

    pub(crate) fn cancelled_on_drop(mut self) -> Self {
        if let Slot::Own { cancel_on_drop, .. } = &mut self.slot {
            *cancel_on_drop = true;
        }
        self
    }

    /// Waits for the operation to end.
    pub fn wait(self) -> Result<T> {
        self.conclude().map(|(output, _)| output)
    }

    /// Whether [`wait`](Self::wait) would return at once. It advances all operations.
    pub fn is_ready(&self) -> bool {
        let runtime = self.comm.runtime();
        runtime
            .call("is_ready", || runtime.test(|all| self.has_ended(&all).then_some(())))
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
        let started = match &mut self.slot {
            Slot::Own { started, .. } => std::mem::replace(started, weft_comm::Request::DONE),
            Slot::Scoped { ledger, index } => ledger.borrow_mut().remove(*index),
        };
        let runtime = self.comm.runtime();
        let completion: Completion = runtime.call("wait", || runtime.wait(started));
        let mut output = self.output.take().expect("a request ends once");
        let status = completion.result().map_err(|error| error.at(runtime.rank(), self.call))?;
        if !status.is_cancelled() {
            (self.finish)(&mut output, Status(status));
        }
        Ok((output, status.is_cancelled()))
    }

    fn has_ended(&self, requests: &Requests<'_>) -> bool {
        self.with_started(|started| requests.peek(started).is_some())
    }

    fn with_started<R>(&self, look: impl FnOnce(&weft_comm::Request) -> R) -> R {
        match &self.slot {
            Slot::Own { started, .. } => look(started),
            Slot::Scoped { ledger, index } => look(&ledger.borrow()[*index]),
        }
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        if let (Slot::Own { started, cancel_on_drop, abandon }, Some(output)) =
            (&mut self.slot, self.output.take())
        {
            if *cancel_on_drop {
                self.comm.runtime().cancel(started);
            }
            abandon(
                self.comm.runtime(),
                std::mem::replace(started, weft_comm::Request::DONE),
                output,
            );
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

/// Waits for one of `requests` and removes it. Returns where it was and what it gives, or `None`
/// if there are none.
///
/// # Panics
/// If the requests belong to different ranks of [`with_ranks`](crate::with_ranks).
pub fn wait_any<T>(requests: &mut Vec<Request<'_, T>>) -> Option<(usize, Result<T>)> {
    let runtime = runtime_of(requests)?;
    let find = |all: Requests<'_>| requests.iter().position(|it| it.has_ended(&all));
    let index = runtime.call("wait_any", || runtime.wait_until(find));
    Some((index, requests.remove(index).wait()))
}

/// As [`wait_any`], but removes all that have ended by then. The places are those before removal.
pub fn wait_some<T>(requests: &mut Vec<Request<'_, T>>) -> Vec<(usize, Result<T>)> {
    let Some(runtime) = runtime_of(requests) else { return Vec::new() };
    // Requests that end as they start must not starve the others.
    runtime.progress();
    let find = |all: Requests<'_>| {
        let any = requests.iter().any(|it| it.has_ended(&all));
        any.then(|| requests.iter().map(|it| it.has_ended(&all)).collect::<Vec<_>>())
    };
    let ended = runtime.call("wait_some", || runtime.wait_until(find));
    let mut flags = ended.iter();
    let removed = requests.extract_if(.., |_| flags.next() == Some(&true));
    (0..ended.len()).filter(|&index| ended[index]).zip(removed.map(Request::wait)).collect()
}

fn runtime_of<'a, T>(requests: &[Request<'a, T>]) -> Option<&'a Runtime> {
    let runtime = requests.first()?.comm.runtime();
    let is_shared = requests.iter().all(|it| std::ptr::eq(it.comm.runtime(), runtime));
    assert!(is_shared, "requests that are waited for together belong to one rank");
    Some(runtime)
}
