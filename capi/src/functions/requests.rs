//! Starting, completing and ending requests.

use std::fmt;
use std::ptr::NonNull;

use weft_comm::{Class, Error, Result};

use crate::abi::{HandlePtr, HandleSlice, SUCCESS, StoredHandle, abi};
use crate::arguments::{CountOut, Flag, Indices, RequestOut, StatusOut, Statuses};
use crate::error::{ErrorTarget, Failure, codes, message};
use crate::objects::generalized::{CompletedGrequest, GrequestCallbacks};
use crate::objects::requests::{self, FailedRequest, State, View};
use crate::process;

/// What tells apart the waits, the tests and the `MPI_Request_get_status` functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompletionCall {
    /// Blocks, and collects what is complete.
    Wait,
    /// Collects what is complete.
    Test,
    /// Changes nothing.
    GetStatus,
}

impl CompletionCall {
    /// Advances all work until `check` finds something, or unless waiting, at most once.
    #[inline(always)]
    fn until<T>(self, mut check: impl FnMut(View) -> Result<Option<T>>) -> Result<Option<T>> {
        let runtime = process::runtime()?;
        if self == Self::Wait {
            runtime.wait_until(|engine| View::open(engine, &mut check).transpose()).map(Some)
        } else {
            runtime.test(|engine| View::open(engine, &mut check).transpose()).transpose()
        }
    }

    #[inline(always)]
    fn examine(self, view: &mut View, request: HandlePtr) -> Result<State> {
        match self {
            Self::Wait | Self::Test => view.collect(request),
            Self::GetStatus => view.look(request.get()),
        }
    }
}

#[inline(always)]
pub fn wait(request: HandlePtr, status: StatusOut) -> Result<(), Failure> {
    any(request.into(), status, CompletionCall::Wait, |_| {})
}

#[inline(always)]
pub fn test(request: HandlePtr, flag: Flag, status: StatusOut) -> Result<(), Failure> {
    flag.set(false);
    any(request.into(), status, CompletionCall::Test, |_| flag.set(true))
}

pub fn request_get_status(request: usize, flag: Flag, status: StatusOut) -> Result<(), Failure> {
    flag.set(false);
    let mut stored = StoredHandle::new(request);
    // SAFETY: it is not used past this function.
    any(
        unsafe { HandlePtr::new(NonNull::from(&mut stored)) }.into(),
        status,
        CompletionCall::GetStatus,
        |_| flag.set(true),
    )
}

pub fn waitany(requests: HandleSlice, index: CountOut, status: StatusOut) -> Result<(), Failure> {
    any(requests, status, CompletionCall::Wait, |found| index.set(found))
}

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
}

/// Calls `found` with the index of a complete request, or with `None` if none is active.
#[inline(always)]
fn any(
    requests: HandleSlice,
    status: StatusOut,
    call_kind: CompletionCall,
    found: impl FnOnce(Option<usize>),
) -> Result<(), Failure> {
    let outcome = call_kind.until(|mut view| {
        let mut is_pending = false;
        for (index, request) in requests.starting_at(0) {
            match call_kind.examine(&mut view, request)? {
                State::Inactive => {}
                State::Pending => is_pending = true,
                State::Succeeded(found) => {
                    status.set(found);
                    return Ok(Some((Some(index), None)));
                }
                unusual => return Ok(Some((Some(index), Some(unusual)))),
            }
        }
        Ok((!is_pending).then(|| {
            status.set_empty();
            (None, None)
        }))
    })?;
    let Some((index, unusual)) = outcome else { return Ok(()) };
    found(index);
    unusual.map_or(Ok(()), |state| conclude(state, &status))
}

/// Gives the status and the error of a request that failed or is generalized.
#[cold]
fn conclude(state: State, status: &StatusOut) -> Result<(), Failure> {
    match state {
        State::Failed(fault) => {
            status.set(fault.status);
            Err(Failure::of(fault.error_target, fault.error))
        }
        State::Generalized(ending) => Failure::unless_success(ending.run(|it| status.copy(it))),
        State::Inactive | State::Pending | State::Succeeded(_) => Ok(()),
    }
}

#[inline(always)]
pub fn waitall(
    requests: HandleSlice,
    statuses: Statuses,
    call: &'static str,
) -> Result<(), Failure> {
    let mut report = Report::new(statuses, requests.len(), call);
    CompletionCall::Wait.until(|mut view| {
        loop {
            report.len = collect_successes(&mut view, requests, &report.statuses, report.len);
            let Some(request) = requests.get(report.len) else { return Ok(Some(())) };
            if view.is_pending(request.get()) {
                return Ok(None);
            }
            match view.collect(request)? {
                State::Pending => return Ok(None),
                State::Failed(fault) => {
                    return give_up(&mut view, requests, fault, &mut report).map(Some);
                }
                state => report.push(report.len, state),
            }
        }
    })?;
    report.finish()
}

/// Collects the requests from `first` on, for as long as they are ordinary and have succeeded. Returns
/// where it stopped.
#[inline(never)]
fn collect_successes(
    view: &mut View,
    requests: HandleSlice,
    statuses: &Statuses,
    first: usize,
) -> usize {
    let stop = requests.position(
        first,
        #[inline(always)]
        |index, request| {
            // SAFETY: the index is a request's.
            view.collect_success(request).map(|it| unsafe { statuses.at(index) }.set(it)).is_none()
        },
    );
    stop.unwrap_or(requests.len())
}

/// Reports `fault`, and the later requests as they stand: they may depend on the one that failed.
#[cold]
fn give_up(
    view: &mut View,
    requests: HandleSlice,
    fault: Box<FailedRequest>,
    report: &mut Report,
) -> Result<()> {
    report.push(report.len, State::Failed(fault));
    for (_, request) in requests.starting_at(report.len) {
        report.push(report.len, view.collect(request)?);
    }
    Ok(())
}

pub fn testall(
    requests: HandleSlice,
    flag: Flag,
    statuses: Statuses,
    call_kind: CompletionCall,
    call: &'static str,
) -> Result<(), Failure> {
    let mut report = Report::new(statuses, requests.len(), call);
    let finished = call_kind.until(|mut view| {
        for request in requests.iter() {
            if let State::Pending = view.look(request.get())? {
                return Ok(None);
            }
        }
        for (index, request) in requests.starting_at(0) {
            report.push(index, call_kind.examine(&mut view, request)?);
        }
        Ok(Some(()))
    })?;
    flag.set(finished.is_some());
    report.finish()
}

pub fn some(
    requests: HandleSlice,
    indices: Indices,
    statuses: Statuses,
    call_kind: CompletionCall,
    call: &'static str,
) -> Result<(), Failure> {
    indices.check(requests.len())?;
    if call_kind == CompletionCall::Wait {
        // Requests that end as they start must not starve the others.
        process::runtime()?.progress();
    }
    let mut report = Report::new(statuses, requests.len(), call);
    let count = call_kind.until(|mut view| {
        let mut is_pending = false;
        for (index, request) in requests.starting_at(0) {
            match call_kind.examine(&mut view, request)? {
                State::Inactive => {}
                State::Pending => is_pending = true,
                complete => {
                    // SAFETY: the report was empty, and gains at most one entry for each request.
                    unsafe { indices.set(report.len, index) };
                    report.push(index, complete);
                }
            }
        }
        Ok(match report.len {
            0 if is_pending => None,
            0 => Some(None),
            count => Some(Some(count)),
        })
    })?;
    indices.count.set(count.unwrap_or(Some(0)));
    report.finish()
}

/// Fills an array of statuses. Their `MPI_ERROR` fields are set only if a request failed.
struct Report {
    statuses: Statuses,
    capacity: usize,
    len: usize,
    /// Those of generalized requests, which must wait until the guards are left. Each has the place
    /// of its status and the index of its request.
    endings: Vec<(usize, usize, CompletedGrequest)>,
    failure: Option<Failure>,
    call: &'static str,
}

impl Report {
    #[inline(always)]
    fn new(statuses: Statuses, requests: usize, call: &'static str) -> Self {
        Self { statuses, capacity: requests, len: 0, endings: Vec::new(), failure: None, call }
    }

    /// Adds the status of the request at `index`.
    #[inline(always)]
    fn push(&mut self, index: usize, state: State) {
        let status = self.status(self.len);
        match state {
            State::Inactive => status.set_empty(),
            State::Pending => status.set_error(abi().ERR_PENDING),
            State::Succeeded(found) => {
                status.set(found);
                if self.failure.is_some() {
                    status.set_error(SUCCESS);
                }
            }
            State::Failed(fault) => self.fail(index, *fault),
            State::Generalized(ending) => self.endings.push((self.len, index, *ending)),
        }
        self.len += 1;
    }

    #[cold]
    fn fail(&mut self, index: usize, FailedRequest { status, error, error_target }: FailedRequest) {
        self.status(self.len).set(status);
        let class = error.class();
        self.note(
            error_target,
            format_args!("request {index} failed with {}: {error}", class.name()),
        );
        self.status(self.len).set_error(codes::issue(class, &message(error, self.call)));
    }

    /// The first failure is the call's, and makes the errors of all statuses so far count.
    fn note(&mut self, error_target: ErrorTarget, summary: fmt::Arguments) {
        if self.failure.is_none() {
            (0..self.len).for_each(|earlier| self.status(earlier).set_error(SUCCESS));
            self.failure = Some(Failure::of(error_target, Error::new(Class::InStatus, summary)));
        }
    }

    #[cold]
    fn run_endings(&mut self) {
        for (at, index, ending) in std::mem::take(&mut self.endings) {
            let code = ending.run(|it| self.status(at).copy(it));
            if code != SUCCESS {
                self.note(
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
        if !self.endings.is_empty() {
            self.run_endings();
        }
        self.failure.map_or(Ok(()), Err)
    }
}

pub fn start(request: HandlePtr) -> Result<(), Failure> {
    process::get()?;
    for_handle(request.get(), requests::start)
}

/// Starts none unless all are inactive and persistent.
pub fn startall(all: HandleSlice) -> Result<(), Failure> {
    all.iter().try_for_each(|request| for_handle(request.get(), requests::check_startable))?;
    all.iter().try_for_each(|request| for_handle(request.get(), requests::start))
}

/// Gives an error of `work` to the request's own communicator.
pub fn for_handle(handle: usize, work: impl FnOnce(usize) -> Result<()>) -> Result<(), Failure> {
    work(handle).map_err(|error| Failure::of(requests::error_target(handle), error))
}

pub fn cancel(request: HandlePtr) -> Result<(), Failure> {
    // The check always finds something, so this neither waits nor polls.
    let generalized =
        CompletionCall::Wait.until(|mut view| view.cancel(request.get()).map(Some))?;
    let code = generalized.flatten().map(|(it, is_complete)| it.cancel(is_complete));
    Failure::unless_success(code.unwrap_or(SUCCESS))
}

pub fn request_free(request: HandlePtr) -> Result<(), Failure> {
    let ended = requests::free(process::runtime()?, request.get())?;
    request.set(abi().REQUEST_NULL);
    Failure::unless_success(ended.map_or(SUCCESS, GrequestCallbacks::free))
}

pub fn grequest_start(callbacks: GrequestCallbacks, request: RequestOut) -> Result<()> {
    request.set_generalized(callbacks)
}

pub fn grequest_complete(request: usize) -> Result<(), Failure> {
    let ended = requests::complete(process::runtime()?, request)?;
    Failure::unless_success(ended.map_or(SUCCESS, GrequestCallbacks::free))
}
