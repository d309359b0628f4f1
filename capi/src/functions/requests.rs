//! Starting, completing and freeing requests.

use std::fmt;
use std::ptr::NonNull;

use weft_comm::{Class, Error, RequestList, RequestState, Requests, Result, WaitMode, WorkerSet};

use crate::abi::{HandlePtr, HandleSlice, SUCCESS, StoredHandle, abi};
use crate::arguments::{CountOut, Flag, Indices, RequestOut, StatusOut, Statuses};
use crate::call::message;
use crate::error::codes;
use crate::error::{ErrorTarget, Failure};
use crate::objects::Communicator;
use crate::objects::generalized::{CompletedGrequest, GrequestCallbacks};
use crate::objects::requests::{self, FailedRequest, Outcome, RequestTable};
use crate::process;

/// The three families of functions that look for completed requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompletionCall {
    /// Blocks, and collects the requests that are complete.
    Wait,
    /// Collects the requests that are complete.
    Test,
    /// Reports the requests that are complete, and collects none.
    GetStatus,
}

impl CompletionCall {
    #[inline(always)]
    fn mode(self) -> WaitMode {
        if self == Self::Wait { WaitMode::Wait } else { WaitMode::Test }
    }

    /// Makes progress until `check` finds something. Unless this is a wait, it tries only once.
    #[inline(always)]
    fn until<T>(
        self,
        requests: HandleSlice,
        mut check: impl FnMut(RequestTable) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let runtime = process::runtime()?;
        let workers = requests::workers_of(runtime, requests);
        let found = runtime.wait_or_test(
            self.mode(),
            workers,
            #[inline(always)]
            |engine| {
                RequestTable::open(
                    workers,
                    engine,
                    #[inline(always)]
                    #[expect(
                        clippy::redundant_closure,
                        reason = "a reference's call is not inlined"
                    )]
                    |table| check(table),
                )
                .transpose()
            },
        );
        found.transpose()
    }

    #[inline(always)]
    fn examine(
        self,
        table: &mut RequestTable,
        request: HandlePtr,
    ) -> Result<RequestState<Outcome>> {
        match self {
            _ if request.get() == abi().REQUEST_NULL => Ok(RequestState::Inactive),
            _ if table.is_pending(request.get()) => {
                let failed = table.interruption_of(request.get()).map(Outcome::Failed);
                Ok(failed.map_or(RequestState::Pending, RequestState::Complete))
            }
            Self::Wait | Self::Test => table.collect(request),
            Self::GetStatus => table.peek(request.get()),
        }
    }
}

/// The program's array of requests, and what the call does to those that are complete.
struct RequestArray(HandleSlice, WorkerSet, CompletionCall);

impl RequestList for RequestArray {
    type Completed = Outcome;

    #[inline(always)]
    fn workers(&self) -> WorkerSet {
        self.1
    }

    #[inline(always)]
    fn scan(
        &mut self,
        engine: Requests<'_>,
        mut visit: impl FnMut(usize, RequestState<Outcome>) -> bool,
    ) -> Result<()> {
        let Self(requests, workers, call_kind) = *self;
        RequestTable::open(
            workers,
            engine,
            #[inline(always)]
            |mut table| {
                for (index, request) in requests.starting_at(0) {
                    if !visit(index, call_kind.examine(&mut table, request)?) {
                        break;
                    }
                }
                Ok(())
            },
        )
    }
}

/// Implements `MPI_Wait`.
#[inline(always)]
pub fn wait(request: HandlePtr, status: StatusOut) -> Result<(), Failure> {
    any(request.into(), status, CompletionCall::Wait, |_| {})
}

/// Implements `MPI_Test`.
#[inline(always)]
pub fn test(request: HandlePtr, flag: Flag, status: StatusOut) -> Result<(), Failure> {
    flag.set(false);
    any(request.into(), status, CompletionCall::Test, |_| flag.set(true)).inspect_err(unset(&flag))
}

/// Implements `MPI_Request_get_status`.
pub fn request_get_status(request: usize, flag: Flag, status: StatusOut) -> Result<(), Failure> {
    flag.set(false);
    let mut stored = StoredHandle::new(request);
    // SAFETY: the pointer is not used past this function.
    let request = unsafe { HandlePtr::new(NonNull::from(&mut stored)) };
    any(request.into(), status, CompletionCall::GetStatus, |_| flag.set(true))
        .inspect_err(unset(&flag))
}

/// Implements `MPI_Waitany`.
pub fn waitany(requests: HandleSlice, index: CountOut, status: StatusOut) -> Result<(), Failure> {
    any(requests, status, CompletionCall::Wait, |found| index.set(found))
}

/// Implements `MPI_Testany` and `MPI_Request_get_status_any`.
pub fn testany(
    requests: HandleSlice,
    index: CountOut,
    flag: Flag,
    status: StatusOut,
    call_kind: CompletionCall,
) -> Result<(), Failure> {
    flag.set(false);
    index.set(None);
    any(requests, status, call_kind, |found| {
        flag.set(true);
        index.set(found);
    })
    .inspect_err(unset(&flag))
}

/// Takes back a test's `flag`, if the request that has failed is still pending.
fn unset(flag: &Flag) -> impl Fn(&Failure) {
    |failure| {
        if failure.leaves_pending() {
            flag.set(false);
        }
    }
}

/// Calls `found` with the index of a complete request, or with `None` if no request is active.
#[inline(always)]
fn any(
    requests: HandleSlice,
    status: StatusOut,
    call_kind: CompletionCall,
    found: impl Fn(Option<usize>),
) -> Result<(), Failure> {
    let runtime = process::runtime()?;
    let (list, mut unusual) =
        (RequestArray(requests, requests::workers_of(runtime, requests), call_kind), None);
    let state = runtime.complete_any(
        call_kind.mode(),
        list,
        #[inline(always)]
        |index, outcome| {
            found(Some(index));
            match outcome {
                Outcome::Succeeded(found) => status.set(found),
                // Only one request is reported, so there is no earlier outcome to drop.
                other => std::mem::forget(unusual.replace(other)),
            }
        },
    )?;
    if let RequestState::Inactive = state {
        status.set_empty();
        found(None);
    }
    unusual.map_or(Ok(()), |outcome| report_one(outcome, &status))
}

/// Stores a request's status and returns its error. It may run the program's callbacks, so no guard is held.
#[cold]
fn report_one(outcome: Outcome, status: &StatusOut) -> Result<(), Failure> {
    match outcome {
        Outcome::Succeeded(found) => status.set(found),
        Outcome::Failed(failed) => {
            status.set(failed.status);
            return Err(Failure::of(failed.error_target, failed.error));
        }
        Outcome::Generalized(completed) => {
            Failure::unless_success(completed.run(|it| status.copy(it)))?
        }
    }
    Ok(())
}

/// Implements `MPI_Waitall`.
#[inline(always)]
pub fn waitall(
    requests: HandleSlice,
    statuses: Statuses,
    call: &'static str,
) -> Result<(), Failure> {
    let mut report = StatusWriter::new(statuses, requests.len(), call);
    CompletionCall::Wait.until(
        requests,
        #[inline(always)]
        |mut table| {
            loop {
                report.len = collect_successes(&mut table, requests, &report.statuses, report.len);
                let Some(request) = requests.get(report.len) else { return Ok(Some(())) };
                if table.is_pending(request.get()) && table.interruption_of(request.get()).is_none()
                {
                    return Ok(None);
                }
                match CompletionCall::Wait.examine(&mut table, request)? {
                    RequestState::Pending => return Ok(None),
                    RequestState::Complete(Outcome::Failed(failed)) => {
                        return stop_waiting(&mut table, requests, failed, &mut report).map(Some);
                    }
                    state => report.push(report.len, state),
                }
            }
        },
    )?;
    report.finish()
}

/// Collects the requests from `first` on, for as long as they are plain ones that have succeeded. Returns the
/// index at which it stopped.
#[inline(never)]
fn collect_successes(
    table: &mut RequestTable,
    requests: HandleSlice,
    statuses: &Statuses,
    first: usize,
) -> usize {
    let stop = requests.position(
        first,
        #[inline(always)]
        |index, request| {
            // SAFETY: the index is a request's.
            table.collect_success(request).map(|it| unsafe { statuses.at(index) }.set(it)).is_none()
        },
    );
    stop.unwrap_or(requests.len())
}

/// Reports `failed`, and then the later requests without waiting for them: they may depend on the one that failed.
#[cold]
fn stop_waiting(
    table: &mut RequestTable,
    requests: HandleSlice,
    failed: Box<FailedRequest>,
    report: &mut StatusWriter,
) -> Result<()> {
    report.push(report.len, RequestState::Complete(Outcome::Failed(failed)));
    for (_, request) in requests.starting_at(report.len) {
        report.push(report.len, CompletionCall::Wait.examine(table, request)?);
    }
    Ok(())
}

/// Implements `MPI_Testall` and `MPI_Request_get_status_all`.
pub fn testall(
    requests: HandleSlice,
    flag: Flag,
    statuses: Statuses,
    call_kind: CompletionCall,
    call: &'static str,
) -> Result<(), Failure> {
    let mut report = StatusWriter::new(statuses, requests.len(), call);
    let finished = call_kind.until(requests, |mut table| {
        let is_interrupted = requests.iter().any(|it| table.interruption_of(it.get()).is_some());
        for request in requests.iter().take_while(|_| !is_interrupted) {
            if table.is_pending(request.get())
                || matches!(table.peek(request.get())?, RequestState::Pending)
            {
                return Ok(None);
            }
        }
        for (index, request) in requests.starting_at(0) {
            report.push(index, call_kind.examine(&mut table, request)?);
        }
        Ok(Some(!is_interrupted))
    })?;
    flag.set(finished == Some(true));
    report.finish()
}

/// Implements `MPI_Waitsome`, `MPI_Testsome` and `MPI_Request_get_status_some`.
pub fn some(
    requests: HandleSlice,
    indices: Indices,
    statuses: Statuses,
    call_kind: CompletionCall,
    call: &'static str,
) -> Result<(), Failure> {
    indices.check(requests.len())?;
    let mut report = StatusWriter::new(statuses, requests.len(), call);
    let runtime = process::runtime()?;
    let list = RequestArray(requests, requests::workers_of(runtime, requests), call_kind);
    let state = runtime.complete_some(call_kind.mode(), list, |index, outcome| {
        // SAFETY: the report was empty, and gains at most one entry for each request.
        unsafe { indices.set(report.len, index) };
        report.push(index, RequestState::Complete(outcome));
    })?;
    indices.count.set(match state {
        RequestState::Inactive => None,
        RequestState::Pending => Some(0),
        RequestState::Complete(count) => Some(count),
    });
    report.finish()
}

/// Fills the program's array of statuses. Their `MPI_ERROR` fields are set only if a request has failed.
struct StatusWriter {
    statuses: Statuses,
    capacity: usize,
    len: usize,
    /// The generalized requests, whose callbacks must wait until the guards are left. Each comes with the index of
    /// its status and the index of its request.
    generalized: Vec<(usize, usize, CompletedGrequest)>,
    failure: Option<Failure>,
    call: &'static str,
}

impl StatusWriter {
    #[inline(always)]
    fn new(statuses: Statuses, requests: usize, call: &'static str) -> Self {
        Self { statuses, capacity: requests, len: 0, generalized: Vec::new(), failure: None, call }
    }

    /// Adds the status of the request at `index`.
    #[inline(always)]
    fn push(&mut self, index: usize, state: RequestState<Outcome>) {
        let status = self.status(self.len);
        match state {
            RequestState::Inactive => status.set_empty(),
            RequestState::Pending => status.set_error(abi().ERR_PENDING),
            RequestState::Complete(Outcome::Succeeded(found)) => {
                status.set(found);
                if self.failure.is_some() {
                    status.set_error(SUCCESS);
                }
            }
            RequestState::Complete(Outcome::Failed(failed)) => self.fail(index, *failed),
            RequestState::Complete(Outcome::Generalized(it)) => {
                self.generalized.push((self.len, index, *it))
            }
        }
        self.len += 1;
    }

    #[cold]
    fn fail(&mut self, index: usize, FailedRequest { status, error, error_target }: FailedRequest) {
        self.status(self.len).set(status);
        let class = error.class();
        self.note_failure(
            error_target,
            format_args!("request {index} failed with {}: {error}", codes::name_of(class)),
        );
        self.status(self.len).set_error(codes::issue(class, &message(error, self.call)));
    }

    /// The first failure becomes the call's error. The program then reads every `MPI_ERROR` field, so the earlier
    /// statuses get theirs now.
    fn note_failure(&mut self, error_target: ErrorTarget, summary: fmt::Arguments) {
        if self.failure.is_none() {
            (0..self.len).for_each(|earlier| self.status(earlier).set_error(SUCCESS));
            self.failure = Some(Failure::of(error_target, Error::new(Class::InStatus, summary)));
        }
    }

    #[cold]
    fn run_callbacks(&mut self) {
        for (at, index, completed) in std::mem::take(&mut self.generalized) {
            let code = completed.run(|it| self.status(at).copy(it));
            if code != SUCCESS {
                self.note_failure(
                    ErrorTarget::None,
                    format_args!("a callback of request {index} returned {code}"),
                );
            }
            if self.failure.is_some() {
                self.status(at).set_error(code);
            }
        }
    }

    #[inline(always)]
    fn status(&self, at: usize) -> StatusOut {
        assert!(at < self.capacity);
        // SAFETY: the capacity is the number of requests.
        unsafe { self.statuses.at(at) }
    }

    #[inline(always)]
    fn finish(mut self) -> Result<(), Failure> {
        if !self.generalized.is_empty() {
            self.run_callbacks();
        }
        self.failure.map_or(Ok(()), Err)
    }
}

/// Implements `MPI_Start`.
pub fn start(request: HandlePtr) -> Result<(), Failure> {
    process::get()?;
    for_handle(request.get(), requests::start)
}

/// Implements `MPI_Startall`.
///
/// Starts no request unless all are persistent and inactive.
pub fn startall(all: HandleSlice) -> Result<(), Failure> {
    all.iter().try_for_each(|request| for_handle(request.get(), requests::check_startable))?;
    all.iter().try_for_each(|request| for_handle(request.get(), requests::start))
}

/// Runs `work` on a request, and sends its error to the handler of the request's own communicator.
pub fn for_handle(handle: usize, work: impl FnOnce(usize) -> Result<()>) -> Result<(), Failure> {
    work(handle).map_err(|error| Failure::of(requests::error_target(handle), error))
}

/// Implements `MPI_Cancel`.
pub fn cancel(request: HandlePtr) -> Result<(), Failure> {
    // The closure always finds something, so this neither waits nor polls.
    let generalized = CompletionCall::Wait
        .until(request.into(), |mut table| table.cancel(request.get()).map(Some))?;
    let code = generalized.flatten().map(|(it, is_complete)| it.cancel(is_complete));
    Failure::unless_success(code.unwrap_or(SUCCESS))
}

/// Implements `MPI_Request_free`.
pub fn request_free(request: HandlePtr) -> Result<(), Failure> {
    let generalized = requests::free(process::runtime()?, request.get(), Communicator::session_of)?;
    request.set(abi().REQUEST_NULL);
    Failure::unless_success(generalized.map_or(SUCCESS, GrequestCallbacks::free))
}

/// Implements `MPI_Grequest_start`.
pub fn grequest_start(callbacks: GrequestCallbacks, request: RequestOut) -> Result<()> {
    request.set_generalized(callbacks)
}

/// Implements `MPI_Grequest_complete`.
pub fn grequest_complete(request: usize) -> Result<(), Failure> {
    let freed = requests::complete_generalized(process::runtime()?, request)?;
    Failure::unless_success(freed.map_or(SUCCESS, GrequestCallbacks::free))
}
