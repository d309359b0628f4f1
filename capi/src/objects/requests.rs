//! The requests that a program holds.
//!
//! The table's guard is entered alone or inside the engine's, never around it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use weft_comm::{
    Class, Completion, Error, Guard, Partitions, Persistent, Promise, Request, Requests, Result,
    Runtime, Session, Status, error,
};

use super::Communicator;
use super::generalized::{CompletedGrequest, GrequestCallbacks};
use super::loans::Loan;
use super::sections::SectionCopy;
use crate::abi::{HandlePtr, HandleSlice, abi};
use crate::arguments::Arg;
use crate::error::ErrorTarget;
use crate::handles::{HandleKind, HandleTable, Object, SPARE_INDEX};

const MOST_SHOWN: usize = 8;
/// How many slots of the table each freed communicator pays to search.
const SLOTS_PER_FREE: usize = 64;

pub static REQUESTS: Guard<HandleTable<Entry>> = Guard::new(HandleTable::new());

/// The handler and the session of each freed communicator that requests may still name. They are handed to
/// those in batches, since that searches the table. It is locked inside the table's guard.
static FREED: Mutex<BTreeMap<usize, (ErrorTarget, Option<Session>)>> = Mutex::new(BTreeMap::new());

pub struct Entry {
    /// `None` while a persistent request is inactive.
    active: Option<Request>,
    /// `None` for an ordinary request, which is all that the fast path asks.
    nature: Option<Box<Nature>>,
    error_target: ErrorTarget,
    /// That of its communicator, once the subject can no longer say.
    session: Option<Session>,
}

enum Nature {
    Persistent(Persistent, Option<Detail>),
    Generalized(Generalized),
    /// An ordinary send or receive that is checked.
    Checked(Loan),
    /// An ordinary collective operation on copies of array sections.
    Staged(Vec<SectionCopy>),
}

/// What some persistent requests have besides.
pub enum Detail {
    Partitions(Partitions),
    Loan(Loan),
    Stages(Vec<SectionCopy>),
}

impl Nature {
    fn copies(&mut self) -> Option<&mut Vec<SectionCopy>> {
        match self {
            Self::Staged(copies) | Self::Persistent(_, Some(Detail::Stages(copies))) => {
                Some(copies)
            }
            _ => None,
        }
    }

    fn loan(&mut self) -> Option<&mut Loan> {
        match self {
            Self::Checked(loan) | Self::Persistent(_, Some(Detail::Loan(loan))) => Some(loan),
            _ => None,
        }
    }
}

struct Generalized {
    callbacks: GrequestCallbacks,
    /// Until the program says that it is complete.
    promise: Option<Promise>,
    /// The program has freed it, and has yet to say so.
    is_freed: bool,
}

impl Entry {
    fn copies(&mut self) -> Option<&mut Vec<SectionCopy>> {
        self.nature.as_deref_mut()?.copies()
    }

    fn generalized(&mut self) -> Option<&mut Generalized> {
        match self.nature.as_deref_mut()? {
            Nature::Generalized(generalized) => Some(generalized),
            _ => None,
        }
    }

    /// Takes over what it needs of its communicator, if that has been freed.
    fn settle(&mut self) -> &mut Self {
        if let Some(heritage) = left_by(self.error_target) {
            (self.error_target, self.session) = heritage;
        }
        self
    }

    /// How it stands, given that it has ended with `completion` and is not an ordinary one.
    #[cold]
    fn conclude(&mut self, mut completion: Completion, is_collected: bool) -> State {
        if let Some(it) = self.generalized() {
            return State::Generalized(Box::new(CompletedGrequest {
                callbacks: it.callbacks,
                is_collected,
            }));
        }
        self.copies().into_iter().flatten().for_each(SectionCopy::write_back);
        let loan = self.nature.as_deref_mut().and_then(Nature::loan);
        completion.error = completion.error.or(loan.and_then(|it| it.end().err()));
        State::complete(completion, self.error_target)
    }
}

impl Object for Entry {
    const KIND: HandleKind = HandleKind::Request;
}

/// The handle of every request that succeeded as it started, as most short sends do. It spares
/// them the table.
#[inline(always)]
fn done_handle() -> usize {
    HandleKind::Request.handle(SPARE_INDEX)
}

/// Returns its handle.
#[inline(always)]
pub fn insert(request: Request, error_target: ErrorTarget) -> Result<usize> {
    if request.is_done() {
        return Ok(done_handle());
    }
    REQUESTS.with(
        #[inline(always)]
        |table| {
            table.insert_with(|| Entry {
                active: Some(request),
                nature: None,
                error_target,
                session: None,
            })
        },
    )
}

/// Returns its handle. The `loan` has begun.
pub fn insert_checked(request: Request, loan: Loan, error_target: ErrorTarget) -> Result<usize> {
    let (active, nature) = (Some(request), Some(Box::new(Nature::Checked(loan))));
    REQUESTS.with(|table| table.insert(Entry { active, nature, error_target, session: None }))
}

/// Returns its handle.
pub fn insert_persistent(
    persistent: Persistent,
    detail: Option<Detail>,
    error_target: ErrorTarget,
) -> Result<usize> {
    let nature = Some(Box::new(Nature::Persistent(persistent, detail)));
    REQUESTS.with(|table| table.insert(Entry { active: None, nature, error_target, session: None }))
}

/// Returns its handle.
pub fn insert_generalized(runtime: &Runtime, callbacks: GrequestCallbacks) -> Result<usize> {
    let (request, promise) = runtime.promise();
    let generalized = Generalized { callbacks, promise: Some(promise), is_freed: false };
    let nature = Some(Box::new(Nature::Generalized(generalized)));
    REQUESTS.with(|table| {
        table.insert(Entry {
            active: Some(request),
            nature,
            error_target: ErrorTarget::None,
            session: None,
        })
    })
}

/// Has a new collective request fill `copies` at each start, and write them back at each completion. If it is
/// complete already, returns them.
pub fn attach_copies(handle: usize, copies: Vec<SectionCopy>) -> Vec<SectionCopy> {
    REQUESTS.with(|table| {
        let Some(entry) = table.get(handle) else { return copies };
        match entry.nature.as_deref_mut() {
            Some(Nature::Persistent(_, detail)) => *detail = Some(Detail::Stages(copies)),
            _ => entry.nature = Some(Box::new(Nature::Staged(copies))),
        }
        Vec::new()
    })
}

/// Completes a generalized request. If it was freed before, returns the callbacks that end it.
pub fn complete(runtime: &Runtime, handle: usize) -> Result<Option<GrequestCallbacks>> {
    let (promise, is_freed) = REQUESTS.with(|table| {
        let pending = table.get(handle).and_then(Entry::generalized);
        let found = pending.and_then(|it| Some((it.promise.take()?, std::mem::take(&mut it.is_freed))));
        found.ok_or_else(|| {
            error!(Request, "request {handle:#x} is not a generalized one that is pending: complete such a one, once")
        })
    })?;
    runtime.keep(promise);
    if is_freed { free(runtime, handle) } else { Ok(None) }
}

/// Those of a partitioned request.
pub fn partitions(handle: usize) -> Result<Partitions> {
    REQUESTS.with(|table| match table.get(handle).and_then(|it| it.nature.as_deref()) {
        Some(Nature::Persistent(_, Some(Detail::Partitions(partitions)))) => Ok(partitions.clone()),
        _ => Err(error!(
            Request,
            "request {handle:#x} is not partitioned: make it with MPI_Psend_init or MPI_Precv_init"
        )),
    })
}

/// Fails unless each handle is null or names a request.
#[inline(always)]
pub fn check_all(variables: HandleSlice) -> Result<()> {
    REQUESTS.with(|table| {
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
    })
}

/// Fails unless `handle` names a request that can be started.
pub fn check_startable(handle: usize) -> Result<()> {
    REQUESTS.with(|table| startable(table, handle).map(drop))
}

/// Starts a persistent request.
pub fn start(handle: usize) -> Result<()> {
    // It leaves the table while it starts, since starting enters the engine.
    let mut nature = REQUESTS.with(|table| startable(table, handle).map(Option::take))?;
    nature
        .as_deref_mut()
        .and_then(Nature::copies)
        .into_iter()
        .flatten()
        .for_each(SectionCopy::fill);
    let started = match nature.as_deref_mut() {
        Some(Nature::Persistent(persistent, Some(Detail::Loan(loan)))) => {
            loan.begin().and_then(|()| persistent.start()).inspect_err(|_| loan.give_back())
        }
        Some(Nature::Persistent(persistent, _)) => persistent.start(),
        _ => unreachable!("only a persistent request is startable"),
    };
    REQUESTS.with(|table| {
        let entry = find(table, handle)?;
        entry.nature = nature;
        entry.active = Some(started?);
        Ok(())
    })
}

/// Fails if a request that is of no session has been started, and neither completed nor freed.
pub fn require_all_complete() -> Result<()> {
    let describe = |entry: &mut Entry| {
        let loan = entry.nature.as_deref_mut().and_then(Nature::loan);
        (
            entry.error_target,
            loan.map_or("another kind of request".into(), |it| it.borrower.to_string()),
        )
    };
    let is_open = |it: &&mut Entry| it.active.is_some() && it.session.is_none();
    let mut open: Vec<_> = REQUESTS
        .with(|table| table.objects().map(Entry::settle).filter(is_open).map(describe).collect());
    open.retain(|(error_target, _)| match *error_target {
        ErrorTarget::Comm(comm) => Communicator::find(comm).is_none_or(|it| it.session().is_none()),
        _ => true,
    });
    let mut lines = Vec::from_iter(open.iter().take(MOST_SHOWN).map(|(_, words)| words.clone()));
    lines
        .extend((open.len() > MOST_SHOWN).then(|| format!("and {} more", open.len() - MOST_SHOWN)));
    match open.is_empty() {
        true => Ok(()),
        false => Err(error!(
            Pending,
            "requests were started and never completed or freed:\n  {}",
            lines.join("\n  ")
        )),
    }
}

/// The object whose handler gets this request's errors.
pub fn error_target(handle: usize) -> ErrorTarget {
    REQUESTS
        .with(|table| table.get(handle).map_or(ErrorTarget::None, |it| it.settle().error_target))
}

/// Sends the errors of the requests on `old` to `new`.
pub fn reassign(old: ErrorTarget, new: ErrorTarget) {
    REQUESTS.with(|table| {
        table.objects().filter(|it| it.error_target == old).for_each(|it| it.error_target = new)
    });
}

/// Lets the requests on `comm` outlive its handle.
pub fn orphan(comm: &Communicator) {
    let handler = comm.errhandler().0.error_target();
    REQUESTS.with(|table| {
        let mut freed = FREED.lock();
        if table.len() == 0 {
            return freed.clear();
        }
        freed.insert(comm.handle, (handler, comm.session().cloned()));
        let is_due = freed.len() * SLOTS_PER_FREE >= table.slot_count();
        drop(freed);
        if is_due {
            settle_all(table);
        }
    });
}

/// Makes sure that no request takes the new communicator `handle` for an earlier one of that number.
pub fn disown(handle: usize) {
    if left_by(ErrorTarget::Comm(handle)).is_some() {
        REQUESTS.with(settle_all);
    }
}

fn settle_all(table: &mut HandleTable<Entry>) {
    table.objects().for_each(|entry| _ = entry.settle());
    FREED.lock().clear();
}

fn left_by(error_target: ErrorTarget) -> Option<(ErrorTarget, Option<Session>)> {
    let ErrorTarget::Comm(handle) = error_target else { return None };
    FREED.lock().get(&handle).cloned()
}

/// Forgets a request, which goes on to its end if it is active. If it is generalized and complete,
/// returns the callbacks that end it.
pub fn free(runtime: &Runtime, handle: usize) -> Result<Option<GrequestCallbacks>> {
    if handle == done_handle() {
        return Ok(None);
    }
    let removed = REQUESTS.with(|table| match find(table, handle)?.settle().generalized() {
        Some(Generalized { is_freed: true, .. }) => Err(unknown(handle)),
        Some(Generalized { promise: Some(_), is_freed, .. }) => {
            *is_freed = true;
            Ok(None)
        }
        _ => Ok(table.remove(handle)),
    })?;
    let Some(mut entry) = removed else { return Ok(None) };
    let session = match entry.error_target {
        ErrorTarget::Comm(comm) => Communicator::find(comm).and_then(|it| it.session().cloned()),
        _ => entry.session.take(),
    };
    if entry.active.is_some() {
        // The standard forbids freeing an active collective request, whose operation still uses these.
        std::mem::forget(entry.copies().map(std::mem::take));
    }
    match (entry.active.take(), session) {
        (Some(request), Some(session)) => session.detach(runtime, request),
        (Some(request), None) => runtime.detach(request),
        (None, _) => {}
    }
    Ok(entry.generalized().map(|it| it.callbacks))
}

fn startable(table: &mut HandleTable<Entry>, handle: usize) -> Result<&mut Option<Box<Nature>>> {
    let not_persistent = || {
        error!(
            Request,
            "request {handle:#x} is not persistent: make it with a call ending in _init"
        )
    };
    if handle == done_handle() {
        return Err(not_persistent());
    }
    let entry = find(table, handle)?;
    match (entry.nature.as_deref(), &entry.active) {
        (None | Some(Nature::Generalized(_) | Nature::Checked(_) | Nature::Staged(_)), _) => {
            Err(not_persistent())
        }
        (_, Some(_)) => {
            Err(error!(Request, "request {handle:#x} is already active: complete it first"))
        }
        (_, None) => Ok(&mut entry.nature),
    }
}

#[inline(always)]
fn find(table: &mut HandleTable<Entry>, handle: usize) -> Result<&mut Entry> {
    table.get(handle).ok_or_else(|| unknown(handle))
}

#[cold]
fn unknown(handle: usize) -> Error {
    let advice = "pass a request that has been neither completed nor freed";
    Arg::new("a request", handle).refuse_handle(Class::Request, "MPI_Request", advice)
}

/// How a request stands.
pub enum State {
    /// It is null, or persistent and not started.
    Inactive,
    Pending,
    Succeeded(Status),
    Failed(Box<FailedRequest>),
    /// It is complete, and only its callbacks know how it went.
    Generalized(Box<CompletedGrequest>),
}

/// How a request failed. A truncated receive has a status too.
pub struct FailedRequest {
    pub status: Status,
    pub error: Error,
    pub error_target: ErrorTarget,
}

impl State {
    #[inline(always)]
    fn complete(Completion { status, error }: Completion, error_target: ErrorTarget) -> Self {
        let Some(error) = error else { return Self::Succeeded(status) };
        std::hint::cold_path();
        let error_target = left_by(error_target).map_or(error_target, |(handler, _)| handler);
        Self::Failed(Box::new(FailedRequest { status, error, error_target }))
    }
}

/// The table and the engine, held still together.
pub struct View<'a, 'b> {
    table: &'a mut HandleTable<Entry>,
    engine: Requests<'b>,
}

impl View<'_, '_> {
    #[inline(always)]
    pub fn open<R>(engine: Requests<'_>, work: impl FnOnce(View<'_, '_>) -> R) -> R {
        REQUESTS.with(
            #[inline(always)]
            |table| work(View { table, engine }),
        )
    }

    /// How the request stands. It stays as it is.
    pub fn look(&mut self, handle: usize) -> Result<State> {
        if handle == done_handle() {
            return Ok(State::Succeeded(Status::EMPTY));
        } else if handle == abi().REQUEST_NULL {
            return Ok(State::Inactive);
        }
        let entry = find(self.table, handle)?;
        Ok(match entry.active.as_ref().map(|request| self.engine.peek(request)) {
            None => State::Inactive,
            Some(None) => State::Pending,
            Some(Some(completion)) => entry.conclude(completion.clone(), false),
        })
    }

    /// The fast path of a wait that must go on.
    #[inline(always)]
    pub fn is_pending(&mut self, handle: usize) -> bool {
        let active = self.table.get(handle).and_then(|it| it.active.as_ref());
        active.is_some_and(|request| self.engine.peek(request).is_none())
    }

    /// The fast path: collects the request if it is an ordinary one that has succeeded.
    #[inline(always)]
    pub fn collect_success(&mut self, variable: HandlePtr) -> Option<Status> {
        let (handle, mut status) = (variable.get(), Status::EMPTY);
        if handle != done_handle() {
            let is_ordinary = |it: &&mut Entry| it.nature.is_none() && it.session.is_none();
            let entry = self.table.get(handle).filter(is_ordinary)?;
            status = self.engine.take_success(entry.active.as_mut()?)?;
            self.table.forget(handle);
        }
        variable.set(abi().REQUEST_NULL);
        Some(status)
    }

    /// How the request stood. If it was complete it is now null, or if persistent, inactive.
    #[inline(always)]
    pub fn collect(&mut self, variable: HandlePtr) -> Result<State> {
        let handle = variable.get();
        if let Some(status) = self.collect_success(variable) {
            return Ok(State::Succeeded(status));
        } else if handle == abi().REQUEST_NULL {
            return Ok(State::Inactive);
        }
        let entry = find(self.table, handle)?;
        let Some(request) = &mut entry.active else { return Ok(State::Inactive) };
        let Some(completion) = self.engine.take(request) else { return Ok(State::Pending) };
        let state = match entry.nature.as_deref() {
            None => State::complete(completion, entry.error_target),
            Some(Nature::Persistent(_, None)) => {
                entry.active = None;
                return Ok(State::complete(completion, entry.error_target));
            }
            Some(Nature::Persistent(..)) => {
                entry.active = None;
                return Ok(entry.conclude(completion, true));
            }
            Some(_) => entry.conclude(completion, true),
        };
        self.table.remove(handle);
        variable.set(abi().REQUEST_NULL);
        Ok(state)
    }

    /// For a generalized request, returns its callbacks and whether it is complete.
    pub fn cancel(&mut self, handle: usize) -> Result<Option<(GrequestCallbacks, bool)>> {
        if handle == done_handle() {
            return Ok(None);
        }
        let entry = find(self.table, handle)?;
        entry.active.iter().for_each(|request| self.engine.cancel(request));
        Ok(entry.generalized().map(|it| (it.callbacks, it.promise.is_none())))
    }
}
