//! The table of the requests that a program holds.
//!
//! Each worker has a table of its own. A table's guard is entered alone or inside the engines' guards, never around them,
//! and several are entered in the order of their workers.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use weft_comm::{
    BufferCheck, Class, Completion, Error, Guard, Partitions, Persistent, Promise, Request,
    RequestState, Requests, Result, Runtime, Session, Status, WorkerId, WorkerSet, error,
};

use super::generalized::{CompletedGrequest, GrequestCallbacks};
use super::sections::SectionCopy;
use crate::abi::{HandlePtr, HandleSlice, abi};
use crate::error::{ErrorTarget, invalid_handle};
use crate::handles::{HandleKind, HandleTable, Object, SPARE_INDEX};

/// How many uncompleted requests an error lists.
const MOST_LISTED: usize = 8;
/// The table is searched once for every so many of its slots per freed communicator, which bounds the cost of a free.
const SLOTS_PER_FREE: usize = 64;

pub static REQUESTS: [Guard<HandleTable<Entry>>; WorkerId::LIMIT] =
    [const { Guard::new(HandleTable::new()) }; _];

#[inline(always)]
fn table_of(handle: usize) -> &'static Guard<HandleTable<Entry>> {
    &REQUESTS[HandleKind::Request.worker_of(handle).0 as usize]
}

/// The workers whose tables and engines hold the requests in `variables`. A handle that names nothing counts as
/// the default worker's, or as that of a worker whose table is empty.
#[inline(always)]
pub fn workers_of(runtime: &Runtime, variables: HandleSlice) -> WorkerSet {
    if runtime.has_thread_workers() { workers_in_handles(variables) } else { WorkerSet::DEFAULT }
}

#[inline(never)]
fn workers_in_handles(variables: HandleSlice) -> WorkerSet {
    let handles = variables.iter().map(HandlePtr::get);
    let in_tables = handles.filter(|&it| it != done_handle() && it != abi().REQUEST_NULL);
    in_tables.map(|it| HandleKind::Request.worker_of(it)).fold(WorkerSet::EMPTY, WorkerSet::with)
}

/// The error handler and the session of each freed communicator that requests may still name, by its old handle.
/// They are copied to the requests in batches, since that takes a search of the table. This lock is taken inside
/// the table's guard.
static FREED_COMMS: Mutex<BTreeMap<usize, (ErrorTarget, Option<Session>)>> =
    Mutex::new(BTreeMap::new());

/// Finds the session of the communicator that has a handle.
type SessionOf = fn(usize) -> Option<Session>;

pub struct Entry {
    /// [`Request::DONE`] for a persistent request, which keeps its own.
    request: Request,
    error_target: ErrorTarget,
    /// `None` for a plain nonblocking request. That is all that the fast path has to test.
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    kind: RequestKind,
    /// The contiguous copies of a collective operation's Fortran array sections.
    copies: Vec<SectionCopy>,
    /// The session of the request's communicator, once that communicator has been freed.
    session: Option<Session>,
}

#[derive(Default)]
enum RequestKind {
    #[default]
    Nonblocking,
    /// A nonblocking send or receive under `WEFT_CHECK`.
    Checked(BufferCheck),
    Persistent(Persistent),
    /// A persistent request that is out of the table, because starting it enters the engine.
    Starting,
    Generalized(Generalized),
}

struct Generalized {
    callbacks: GrequestCallbacks,
    /// Present until the program calls `MPI_Grequest_complete`.
    promise: Option<Promise>,
    /// The program has freed the request before completing it.
    is_freed: bool,
}

impl Object for Entry {
    const KIND: HandleKind = HandleKind::Request;
}

impl Entry {
    fn kind(&mut self) -> Option<&mut RequestKind> {
        self.extras.as_mut().map(|extras| &mut extras.kind)
    }

    fn copies(&mut self) -> impl Iterator<Item = &mut SectionCopy> {
        self.extras.iter_mut().flat_map(|extras| &mut extras.copies)
    }

    fn persistent(&mut self) -> Option<&mut Persistent> {
        if let RequestKind::Persistent(it) = self.kind()? { Some(it) } else { None }
    }

    fn generalized(&mut self) -> Option<&mut Generalized> {
        if let RequestKind::Generalized(it) = self.kind()? { Some(it) } else { None }
    }

    /// The operation that has started and has not been collected.
    fn active(&self) -> Option<&Request> {
        match self.extras.as_deref().map(|extras| &extras.kind) {
            Some(RequestKind::Persistent(persistent)) => persistent.active(),
            Some(RequestKind::Starting) => None,
            _ => Some(&self.request),
        }
    }

    /// If the request's communicator has been freed, takes over its error handler and its session.
    fn inherit_from_freed_comm(&mut self) -> &mut Self {
        if let Some(freed) = freed_comm(self.error_target) {
            self.inherit(freed);
        }
        self
    }

    fn inherit(&mut self, (errhandler, session): (ErrorTarget, Option<Session>)) {
        self.error_target = errhandler;
        if session.is_some() {
            self.extras.get_or_insert_default().session = session;
        }
    }

    #[cold]
    #[inline(never)]
    fn interrupted_by(&mut self, cause: &Error) -> Box<FailedRequest> {
        let remedy = "acknowledge the failure and wait again, or cancel the receive";
        let error = error!(ProcFailedPending, "{cause}: {remedy}");
        let error_target = self.inherit_from_freed_comm().error_target;
        Box::new(FailedRequest { status: Status::EMPTY, error, error_target })
    }

    /// Does what is due now that the operation has ended with `completion`.
    fn outcome(&mut self, mut completion: Completion, is_collected: bool) -> Outcome {
        let written = self.copies().try_for_each(SectionCopy::write_back);
        completion.error = completion.error.or(written.err());
        match self.kind() {
            Some(RequestKind::Generalized(Generalized { callbacks, .. })) => {
                let completed = CompletedGrequest { callbacks: *callbacks, is_collected };
                return Outcome::Generalized(Box::new(completed));
            }
            Some(RequestKind::Checked(check)) => completion = check.finish(completion),
            _ => {}
        }
        let Completion { status, error } = completion;
        let Some(error) = error else { return Outcome::Succeeded(status) };
        let error_target = self.inherit_from_freed_comm().error_target;
        Outcome::Failed(Box::new(FailedRequest { status, error, error_target }))
    }
}

/// The handle of every request that succeeded as it started, as most short sends do. Such a request needs no slot.
#[inline(always)]
fn done_handle() -> usize {
    HandleKind::Request.handle(SPARE_INDEX)
}

/// Adds a plain nonblocking request, and returns its handle.
#[inline(always)]
pub fn insert(request: Request, error_target: ErrorTarget) -> Result<usize> {
    if request.is_done() {
        return Ok(done_handle());
    }
    if request.worker() != WorkerId::DEFAULT {
        return insert_for(request.worker(), Entry { request, error_target, extras: None });
    }
    REQUESTS[0].with(
        #[inline(always)]
        |table| {
            table.insert_with(WorkerId::DEFAULT, || Entry { request, error_target, extras: None })
        },
    )
}

#[inline(never)]
fn insert_for(worker: WorkerId, entry: Entry) -> Result<usize> {
    REQUESTS[worker.0 as usize].with(|table| table.insert_with(worker, || entry))
}

/// As [`insert`], for a send or a receive whose buffer is checked.
pub fn insert_checked(
    request: Request,
    check: BufferCheck,
    error_target: ErrorTarget,
) -> Result<usize> {
    insert_kind(request, RequestKind::Checked(check), error_target)
}

/// As [`insert`], for a persistent request.
pub fn insert_persistent(persistent: Persistent, error_target: ErrorTarget) -> Result<usize> {
    insert_kind(Request::DONE, RequestKind::Persistent(persistent), error_target)
}

/// As [`insert`], for a generalized request.
pub fn insert_generalized(runtime: &Runtime, callbacks: GrequestCallbacks) -> Result<usize> {
    let (request, promise) = runtime.promise();
    let generalized = Generalized { callbacks, promise: Some(promise), is_freed: false };
    insert_kind(request, RequestKind::Generalized(generalized), ErrorTarget::None)
}

fn insert_kind(request: Request, kind: RequestKind, error_target: ErrorTarget) -> Result<usize> {
    let worker =
        if let RequestKind::Persistent(it) = &kind { it.worker() } else { request.worker() };
    let extras = Some(Box::new(Extras { kind, ..Extras::default() }));
    insert_for(worker, Entry { request, error_target, extras })
}

/// Has a new collective request fill `copies` at each start, and write them back at each completion. If the
/// request completed as it started, returns them instead.
pub fn attach_copies(handle: usize, copies: Vec<SectionCopy>) -> Vec<SectionCopy> {
    table_of(handle).with(|table| match table.get(handle) {
        Some(entry) => std::mem::replace(&mut entry.extras.get_or_insert_default().copies, copies),
        None => copies,
    })
}

/// Completes a generalized request. If the program has already freed it, returns its callbacks, so that the caller
/// can run the free callback.
pub fn complete_generalized(runtime: &Runtime, handle: usize) -> Result<Option<GrequestCallbacks>> {
    let (promise, is_freed) = table_of(handle).with(|table| {
        let pending = table.get(handle).and_then(Entry::generalized);
        let found = pending.and_then(|it| Some((it.promise.take()?, std::mem::take(&mut it.is_freed))));
        found.ok_or_else(|| {
            error!(Request, "request {handle:#x} is not a generalized one that is pending: complete such a one, once")
        })
    })?;
    runtime.keep(promise);
    if is_freed { free(runtime, handle, |_| None) } else { Ok(None) }
}

/// The partitions of a partitioned request.
pub fn partitions(handle: usize) -> Result<Partitions> {
    let found =
        table_of(handle).with(|table| table.get(handle)?.persistent()?.partitions().cloned());
    found.ok_or_else(|| {
        error!(
            Request,
            "request {handle:#x} is not partitioned: make it with MPI_Psend_init or MPI_Precv_init"
        )
    })
}

/// Fails unless each handle is null or names a request.
#[inline(always)]
pub fn check_all(runtime: &Runtime, variables: HandleSlice) -> Result<()> {
    Tables::open(
        workers_of(runtime, variables),
        #[inline(always)]
        |mut table| {
            let bad = variables.position(
                0,
                #[inline(always)]
                |_, variable| {
                    let handle = variable.get();
                    table.get(handle).is_none()
                        && handle != done_handle()
                        && handle != abi().REQUEST_NULL
                },
            );
            bad.and_then(|index| variables.get(index)).map_or(Ok(()), |it| Err(unknown(it.get())))
        },
    )
}

/// Fails unless `handle` names an inactive persistent request.
pub fn check_startable(handle: usize) -> Result<()> {
    table_of(handle).with(|table| startable(table, handle).map(drop))
}

/// Starts a persistent request.
pub fn start(handle: usize) -> Result<()> {
    let mut kind = table_of(handle).with(|table| {
        let extras = startable(table, handle)?;
        extras.copies.iter_mut().try_for_each(SectionCopy::fill)?;
        Ok(std::mem::replace(&mut extras.kind, RequestKind::Starting))
    })?;
    let RequestKind::Persistent(persistent) = &mut kind else {
        unreachable!("only a persistent request is startable")
    };
    let started = persistent.start();
    table_of(handle).with(|table| {
        std::mem::swap(&mut find(table, handle)?.extras.get_or_insert_default().kind, &mut kind);
        started
    })
}

fn startable(table: &mut HandleTable<Entry>, handle: usize) -> Result<&mut Extras> {
    let extras =
        if handle == done_handle() { None } else { find(table, handle)?.extras.as_deref_mut() };
    match extras {
        Some(Extras { kind: RequestKind::Persistent(it), .. }) if it.active().is_some() => {
            Err(error!(Request, "request {handle:#x} is already active: complete it first"))
        }
        Some(extras @ Extras { kind: RequestKind::Persistent(_), .. }) => Ok(extras),
        _ => Err(error!(
            Request,
            "request {handle:#x} is not persistent: make it with a call ending in _init"
        )),
    }
}

/// Fails if a request of the world model has been started, and neither completed nor freed. The requests of
/// sessions may outlive `MPI_Finalize`.
pub fn require_all_complete(session_of: SessionOf) -> Result<()> {
    let describe = |entry: &mut Entry| {
        let check = match entry.kind() {
            Some(RequestKind::Checked(check)) => Some(&*check),
            Some(RequestKind::Persistent(persistent)) => persistent.buffer_check(),
            _ => None,
        };
        let words = check.map_or("another kind of request".into(), BufferCheck::to_string);
        (entry.error_target, words)
    };
    let is_open = |it: &&mut Entry| {
        it.active().is_some() && it.extras.as_ref().is_none_or(|it| it.session.is_none())
    };
    // A checked job has no thread workers.
    let mut open: Vec<_> = REQUESTS[0].with(|table| {
        table.objects().map(Entry::inherit_from_freed_comm).filter(is_open).map(describe).collect()
    });
    open.retain(
        |(target, _)| !matches!(*target, ErrorTarget::Comm(comm) if session_of(comm).is_some()),
    );
    let mut lines = Vec::from_iter(open.iter().take(MOST_LISTED).map(|(_, words)| words.clone()));
    lines.extend(
        (open.len() > MOST_LISTED).then(|| format!("and {} more", open.len() - MOST_LISTED)),
    );
    match open.is_empty() {
        true => Ok(()),
        false => Err(error!(
            Pending,
            "requests were started and never completed or freed:\n  {}",
            lines.join("\n  ")
        )),
    }
}

/// The object whose error handler gets this request's errors.
pub fn error_target(handle: usize) -> ErrorTarget {
    table_of(handle).with(|table| {
        table.get(handle).map_or(ErrorTarget::None, |it| it.inherit_from_freed_comm().error_target)
    })
}

/// Sends the errors of the default worker's requests on `old` to `new`.
pub fn redirect_errors(old: ErrorTarget, new: ErrorTarget) {
    REQUESTS[0].with(|table| {
        table.objects().filter(|it| it.error_target == old).for_each(|it| it.error_target = new)
    });
}

/// Lets the requests on the communicator `handle`, which is being freed, keep its error handler and its session.
pub fn note_freed_comm(handle: usize, errhandler: ErrorTarget, session: Option<Session>) {
    if let worker @ WorkerId(1..) = HandleKind::Comm.worker_of(handle) {
        REQUESTS[worker.0 as usize].with(|table| {
            let on_it = table.objects().filter(|it| it.error_target == ErrorTarget::Comm(handle));
            on_it.for_each(|entry| entry.inherit((errhandler, session.clone())));
        });
    }
    REQUESTS[0].with(|table| {
        let mut freed = FREED_COMMS.lock();
        if table.len() == 0 {
            return freed.clear();
        }
        freed.insert(handle, (errhandler, session));
        let is_due = freed.len() * SLOTS_PER_FREE >= table.slot_count();
        drop(freed);
        if is_due {
            inherit_from_freed_comms(table);
        }
    });
}

/// Makes sure that no request mistakes the new communicator `handle` for a freed one that had the same handle.
pub fn note_new_comm(handle: usize) {
    if freed_comm(ErrorTarget::Comm(handle)).is_some() {
        REQUESTS[0].with(inherit_from_freed_comms);
    }
}

fn inherit_from_freed_comms(table: &mut HandleTable<Entry>) {
    table.objects().for_each(|entry| _ = entry.inherit_from_freed_comm());
    FREED_COMMS.lock().clear();
}

fn freed_comm(target: ErrorTarget) -> Option<(ErrorTarget, Option<Session>)> {
    let ErrorTarget::Comm(handle) = target else { return None };
    FREED_COMMS.lock().get(&handle).cloned()
}

/// Frees a request. An active operation goes on to its end. For a generalized request that is complete, returns its
/// callbacks, so that the caller can run the free callback.
pub fn free(
    runtime: &Runtime,
    handle: usize,
    session_of: SessionOf,
) -> Result<Option<GrequestCallbacks>> {
    if handle == done_handle() {
        return Ok(None);
    }
    let removed = table_of(handle).with(|table| {
        match find(table, handle)?.inherit_from_freed_comm().generalized() {
            Some(Generalized { is_freed: true, .. }) => Err(unknown(handle)),
            Some(Generalized { promise: Some(_), is_freed, .. }) => {
                *is_freed = true;
                Ok(None)
            }
            _ => Ok(table.remove(handle)),
        }
    })?;
    let Some(Entry { request, error_target, extras }) = removed else { return Ok(None) };
    let Extras { mut kind, copies, session } = extras.map(|it| *it).unwrap_or_default();
    let active = match &mut kind {
        RequestKind::Persistent(persistent) => persistent.take_active(),
        _ => Some(request),
    };
    if let Some(request) = active {
        // The standard forbids freeing an active collective request. Its operation still uses the copies.
        std::mem::forget(copies);
        match if let ErrorTarget::Comm(comm) = error_target { session_of(comm) } else { session } {
            Some(session) => session.detach(runtime, request),
            None => runtime.detach(request),
        }
    }
    Ok(if let RequestKind::Generalized(it) = kind { Some(it.callbacks) } else { None })
}

#[inline(always)]
fn find(table: &mut HandleTable<Entry>, handle: usize) -> Result<&mut Entry> {
    table.get(handle).ok_or_else(|| unknown(handle))
}

#[cold]
fn unknown(handle: usize) -> Error {
    let advice = "pass a request that has been neither completed nor freed";
    invalid_handle("a request", handle, Class::Request, "MPI_Request", advice)
}

/// How a request has completed.
pub enum Outcome {
    Succeeded(Status),
    Failed(Box<FailedRequest>),
    /// Only the request's callbacks know its status and its error.
    Generalized(Box<CompletedGrequest>),
}

/// A failed request has a status too, as a truncated receive shows.
pub struct FailedRequest {
    pub status: Status,
    pub error: Error,
    pub error_target: ErrorTarget,
}

/// The tables of some workers, with their guards held.
enum Tables<'a> {
    One(&'a mut HandleTable<Entry>),
    Several(&'a mut [(WorkerId, &'a mut HandleTable<Entry>)]),
}

impl Tables<'_> {
    #[inline(always)]
    fn open<R>(workers: WorkerSet, work: impl FnOnce(Tables<'_>) -> R) -> R {
        match workers.only() {
            Some(only) => REQUESTS[only.0 as usize].with(
                #[inline(always)]
                |table| work(Tables::One(table)),
            ),
            None => Self::enter(workers.ids(), Vec::new(), work),
        }
    }

    #[inline(never)]
    fn enter<R>(
        mut ids: impl Iterator<Item = WorkerId>,
        entered: Vec<(WorkerId, &mut HandleTable<Entry>)>,
        work: impl FnOnce(Tables<'_>) -> R,
    ) -> R {
        let Some(id) = ids.next() else {
            let mut entered =
                Vec::from_iter(entered.into_iter().map(|(id, table)| (id, &mut *table)));
            return work(Tables::Several(&mut entered));
        };
        REQUESTS[id.0 as usize].with(|table| {
            let mut entered: Vec<(_, &mut HandleTable<Entry>)> = entered;
            entered.push((id, table));
            Tables::enter(ids, entered, work)
        })
    }

    /// The table that would hold `handle`, if it is among these.
    #[inline(always)]
    fn of(&mut self, handle: usize) -> Option<&mut HandleTable<Entry>> {
        match self {
            Self::One(table) => Some(table),
            Self::Several(all) => {
                std::hint::cold_path();
                let worker = HandleKind::Request.worker_of(handle);
                all.iter_mut().find(|it| it.0 == worker).map(|it| &mut *it.1)
            }
        }
    }

    #[inline(always)]
    fn get(&mut self, handle: usize) -> Option<&mut Entry> {
        self.of(handle)?.get(handle)
    }

    #[inline(always)]
    fn find(&mut self, handle: usize) -> Result<&mut Entry> {
        self.get(handle).ok_or_else(|| unknown(handle))
    }
}

/// Some workers' tables and their engines' requests, with all those guards held.
pub struct RequestTable<'a, 'b> {
    table: Tables<'a>,
    engine: Requests<'b>,
}

impl RequestTable<'_, '_> {
    #[inline(always)]
    pub fn open<R>(
        workers: WorkerSet,
        engine: Requests<'_>,
        work: impl FnOnce(RequestTable<'_, '_>) -> R,
    ) -> R {
        Tables::open(
            workers,
            #[inline(always)]
            |table| work(RequestTable { table, engine }),
        )
    }

    /// The request's state. The request keeps its handle, and stays active.
    pub fn peek(&mut self, handle: usize) -> Result<RequestState<Outcome>> {
        if handle == done_handle() {
            return Ok(RequestState::Complete(Outcome::Succeeded(Status::EMPTY)));
        } else if handle == abi().REQUEST_NULL {
            return Ok(RequestState::Inactive);
        }
        let entry = self.table.find(handle)?;
        let state = match entry.persistent() {
            Some(persistent) => persistent.peek(&self.engine),
            None => entry.active().map_or(RequestState::Inactive, |request| {
                self.engine
                    .peek(request)
                    .cloned()
                    .map_or(RequestState::Pending, RequestState::Complete)
            }),
        };
        Ok(state.map(|completion| entry.outcome(completion, false)))
    }

    /// The fast path of a wait that must go on. It is false for every persistent request.
    #[inline(always)]
    pub fn is_pending(&mut self, handle: usize) -> bool {
        self.table.get(handle).is_some_and(|entry| self.engine.peek(&entry.request).is_none())
    }

    /// The error of a pending receive from any source, if a failure is to be acknowledged. The receive stays pending.
    #[inline(always)]
    pub fn interruption_of(&mut self, handle: usize) -> Option<Box<FailedRequest>> {
        if !self.engine.may_be_interrupted() {
            return None;
        }
        let entry = self.table.get(handle)?;
        self.engine.interruption_of(&entry.request).map(|cause| entry.interrupted_by(&cause))
    }

    /// The fast path of [`collect`](Self::collect), for a plain nonblocking request that has succeeded.
    #[inline(always)]
    pub fn collect_success(&mut self, variable: HandlePtr) -> Option<Status> {
        let (handle, mut status) = (variable.get(), Status::EMPTY);
        if handle != done_handle() {
            let entry = self.table.get(handle).filter(|entry| entry.extras.is_none())?;
            status = self.engine.take_success(&mut entry.request)?;
            self.table.of(handle)?.forget(handle);
        }
        variable.set(abi().REQUEST_NULL);
        Some(status)
    }

    /// The request's state. A complete request becomes null, or inactive if it is persistent.
    #[inline(always)]
    pub fn collect(&mut self, variable: HandlePtr) -> Result<RequestState<Outcome>> {
        let handle = variable.get();
        if let Some(status) = self.collect_success(variable) {
            return Ok(RequestState::Complete(Outcome::Succeeded(status)));
        } else if handle == abi().REQUEST_NULL {
            return Ok(RequestState::Inactive);
        }
        let entry = self.table.find(handle)?;
        match entry.kind() {
            Some(RequestKind::Persistent(persistent)) => {
                return Ok(persistent.collect(&mut self.engine).map(|it| entry.outcome(it, true)));
            }
            Some(RequestKind::Starting) => return Ok(RequestState::Inactive),
            _ => {}
        }
        let Some(completion) = self.engine.take(&mut entry.request) else {
            return Ok(RequestState::Pending);
        };
        let outcome = entry.outcome(completion, true);
        self.table.of(handle).and_then(|table| table.remove(handle));
        variable.set(abi().REQUEST_NULL);
        Ok(RequestState::Complete(outcome))
    }

    /// Tries to cancel the request. For a generalized request, returns its callbacks and whether it is complete.
    pub fn cancel(&mut self, handle: usize) -> Result<Option<(GrequestCallbacks, bool)>> {
        if handle == done_handle() {
            return Ok(None);
        }
        let entry = self.table.find(handle)?;
        entry.active().into_iter().for_each(|request| self.engine.cancel(request));
        Ok(entry.generalized().map(|it| (it.callbacks, it.promise.is_none())))
    }
}
