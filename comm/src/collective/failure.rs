//! What follows when a collective call fails on one rank.
//!
//! A call counts as made on every rank, however early it fails, so the ranks stay in step. The
//! failing rank sends the others an *abort notice*, and those that still need a message of the call
//! get that rank's error.

use std::ops::Range;

use weft_core::{Aborted, Descendant, Error, Result, SERIAL_BITS, WorkerId};

use crate::Comm;
use crate::context::Contexts;

/// Each time this many steps have passed, the engine forgets the aborted steps that are older.
pub(crate) const STEPS_BETWEEN_EXPIRIES: u64 = 1 << 20;

/// The kinds of collective call, by how many steps they take on their communicator. A step is
/// whatever takes one of the communicator's serial numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    /// One collective operation.
    Operation,
    /// Two operations, as when counts go before the data.
    TwoOperations,
    /// A call that duplicates the communicator, and does any other work on the duplicate.
    Duplication,
    /// A call that makes a communicator in any other way.
    Construction,
}

impl CallKind {
    #[inline(always)]
    fn steps(self) -> u64 {
        match self {
            Self::Operation | Self::Duplication => 1,
            Self::TwoOperations => 2,
            Self::Construction => 4,
        }
    }
}

impl Comm {
    /// Runs `body`, which is the whole of one of the program's collective calls, argument checks
    /// included. If `body` fails, the call is aborted on the other ranks.
    #[inline(always)]
    pub fn collective_call<T>(
        &self,
        kind: CallKind,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let first = self.coming_serial();
        let outcome = body();
        match &outcome {
            Err(error) => self.abort_call(kind, first, error),
            Ok(_) if kind.steps() > 1 => self.skip_to(first + kind.steps()),
            Ok(_) => {}
        }
        outcome
    }

    /// Aborts the next operation, which this rank refuses to make because of `error`. Returns
    /// `error`.
    #[cold]
    pub fn refuse_operation(&self, error: Error) -> Error {
        self.abort_call(CallKind::Operation, self.coming_serial(), &error);
        error
    }

    /// Says whether the job ends when a call on this communicator fails. If so, no abort notices
    /// are sent.
    pub fn set_errors_are_fatal(&self, are_fatal: bool) {
        self.team().set_aborts_on_failure(!are_fatal);
    }

    #[cold]
    #[inline(never)]
    fn abort_call(&self, kind: CallKind, first: u64, error: &Error) {
        let (serials, checks) = (first..first + kind.steps(), self.contexts().checks());
        self.skip_to(serials.end);
        let mut others =
            vec![Aborted { contexts: checks..checks + 1, serials: Some(serials.clone()) }];
        // The other ranks may make the new communicator with no message, and would then wait on it
        // for this rank. So its contexts are aborted too.
        let makes_one = matches!(kind, CallKind::Duplication | CallKind::Construction);
        let child = makes_one.then(|| self.contexts().made_by_call(first).range());
        others.extend(child.clone().map(|contexts| Aborted { contexts, serials: None }));
        self.abort_on_all_workers(serials, others, error);
        child
            .into_iter()
            .for_each(|it| self.runtime().with_engines(|engine| engine.free_contexts(it.clone())));
    }

    /// The messages of a communicator that is aborted whole, or of its descendants, may be any worker's.
    fn abort_on_all_workers(&self, serials: Range<u64>, others: Vec<Aborted>, error: &Error) {
        let (runtime, is_whole) = (self.runtime(), others.iter().any(|it| it.serials.is_none()));
        for worker in runtime.workers()[1..].iter().filter(|_| is_whole) {
            let worker = (&**worker, runtime.job_size());
            self.team().abort_among(worker, serials.clone(), others.clone(), error);
        }
        self.team().abort(self.worker(), serials, others, error);
    }

    /// Gives up a new communicator that cannot be handed to the program because of `error`, and
    /// returns `error`. The communicator then fails on all its other ranks.
    #[cold]
    pub fn abandon(self, error: Error) -> Error {
        let all = Aborted { contexts: self.contexts().range(), serials: None };
        self.abort_on_all_workers(0..1, vec![all], &error);
        error
    }

    /// For a new communicator that was made without hearing from every rank: makes it fail if some
    /// rank has failed to make one of `parents`.
    #[must_use]
    pub(crate) fn descending_from(self, parents: &[Contexts]) -> Self {
        let may_be_lacked = parents.iter().filter(|it| !it.are_predefined());
        let ancestors = Vec::from_iter(may_be_lacked.map(|it| it.range().start));
        if !ancestors.is_empty() {
            let child = || Descendant {
                contexts: self.contexts().range(),
                ancestors: ancestors.clone(),
                members: self.team().members().clone(),
                remote: self.team().remote().cloned(),
                own: self.runtime().rank(),
            };
            match self.message_worker().id() {
                WorkerId::DEFAULT => self.worker().with(|engine| engine.add_descendant(child())),
                _ => self.runtime().with_engines(|engine| engine.add_descendant(child())),
            }
        }
        self
    }

    fn skip_to(&self, serial: u64) {
        while self.coming_serial() < serial {
            self.next_serial();
        }
    }

    /// Forgets old aborted steps. No rank is ahead of another by half the range of serial numbers,
    /// so steps up to that age are all in the past.
    #[cold]
    #[inline(never)]
    pub(crate) fn expire_aborts(&self, serial: u64) {
        let ages = STEPS_BETWEEN_EXPIRIES as u32..1 << (SERIAL_BITS - 1);
        self.worker().with(|engine| engine.expire_aborts(self.contexts().range(), serial, ages));
    }
}
