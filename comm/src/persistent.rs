//! Persistent requests, which are set up once and are then inactive or active in turn.

use weft_core::{Completion, Request, Result, WorkerId, error};

use crate::{BufferCheck, Partitions, RequestState, Requests, Runtime};

/// An operation that can be started again each time that it has completed.
///
/// Whoever drops an active request must first end the operation: see [`take_active`](Self::take_active).
pub struct Persistent {
    start: Box<dyn Fn() -> Result<Request> + Send + Sync>,
    /// The request of the latest start, until its completion is collected.
    active: Option<Request>,
    worker: WorkerId,
    buffer_check: Option<BufferCheck>,
    partitions: Option<Partitions>,
}

impl Persistent {
    /// An inactive request, each start of which calls `start`.
    pub(crate) fn new(start: impl Fn() -> Result<Request> + Send + Sync + 'static) -> Self {
        Self {
            start: Box::new(start),
            active: None,
            worker: WorkerId::DEFAULT,
            buffer_check: None,
            partitions: None,
        }
    }

    /// Makes it a send or a receive through `worker`.
    pub(crate) fn of_messages(self, worker: WorkerId, buffer_check: Option<BufferCheck>) -> Self {
        Self { worker, buffer_check, ..self }
    }

    /// The worker that completes each of its operations.
    pub fn worker(&self) -> WorkerId {
        self.worker
    }

    pub(crate) fn with_partitions(self, partitions: Partitions) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// The check of the buffer, if this is a send or a receive on a checked communicator.
    pub fn buffer_check(&self) -> Option<&BufferCheck> {
        self.buffer_check.as_ref()
    }

    /// The partitions, if this is a partitioned send or receive.
    pub fn partitions(&self) -> Option<&Partitions> {
        self.partitions.as_ref()
    }

    /// The request of the latest start, unless its completion has been collected.
    #[inline]
    pub fn active(&self) -> Option<&Request> {
        self.active.as_ref()
    }

    /// Makes this request inactive. The caller must complete, cancel or detach the request that it gets.
    pub fn take_active(&mut self) -> Option<Request> {
        self.active.take()
    }

    /// Fails between a start and the collection of its completion.
    #[inline]
    pub fn require_inactive(&self) -> Result<()> {
        match self.active {
            Some(_) => Err(error!(Request, "the operation is active: wait for it first")),
            None => Ok(()),
        }
    }

    /// Starts the operation. If that fails, the request stays inactive.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.require_inactive()?;
        self.active = Some(match &mut self.buffer_check {
            None => (self.start)()?,
            Some(check) => {
                check.begin()?;
                (self.start)().inspect_err(|_| check.abandon())?
            }
        });
        Ok(())
    }

    /// Starts an inactive collective operation for the only time, as a nonblocking call does.
    pub fn start_once(self) -> Result<Request> {
        (self.start)()
    }

    /// Waits for the operation, and makes the request inactive. An inactive request gives an empty completion.
    #[inline]
    pub fn wait(&mut self, runtime: &Runtime) -> Completion {
        let completion = runtime.wait(self.active.take().unwrap_or(Request::DONE));
        self.finish_check(completion)
    }

    /// The request's state. If the operation has completed, the request becomes inactive.
    #[inline]
    pub fn collect(&mut self, requests: &mut Requests<'_>) -> RequestState<Completion> {
        let Some(active) = &mut self.active else { return RequestState::Inactive };
        let Some(completion) = requests.take(active) else { return RequestState::Pending };
        self.active = None;
        RequestState::Complete(self.finish_check(completion))
    }

    /// As [`collect`](Self::collect), but the request stays active. The program may reuse the buffer once it has
    /// seen the completion, so the buffer's check ends here too.
    pub fn peek(&mut self, requests: &Requests<'_>) -> RequestState<Completion> {
        let Some(active) = &self.active else { return RequestState::Inactive };
        let Some(completion) = requests.peek(active) else { return RequestState::Pending };
        RequestState::Complete(self.finish_check(completion.clone()))
    }

    #[inline]
    fn finish_check(&mut self, completion: Completion) -> Completion {
        match &mut self.buffer_check {
            Some(check) => check.finish(completion),
            None => completion,
        }
    }
}
