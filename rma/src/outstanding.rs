//! An origin's outstanding operations, and waiting for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;
use weft_core::{Completion, Error, Promise, Rank, Request, Result};

use crate::stream::Streams;
use crate::{Completed, Shared};

/// An origin that has this many outstanding operations waits for half of them, which bounds its
/// memory.
const MOST_OUTSTANDING: usize = 1024;

#[derive(Default)]
pub struct Outstanding {
    /// How many operations are outstanding. Unlike `state`, it may be read inside the engine.
    count: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_serial: u64,
    /// For each operation, whether it uses a buffer of the program's.
    in_flight: BTreeMap<(Rank, u64), bool>,
    flushes: Vec<(FlushScope, Promise)>,
    /// For each target, the first error that no flush has reported yet.
    failures: BTreeMap<Rank, Error>,
    /// For each target, a request that completes once the latest operation has sent all its
    /// packets.
    turns: HashMap<Rank, Request>,
    /// The targets that have been told to make room for long packets.
    announced: BTreeSet<Rank>,
}

/// The operations that a flush waits for.
#[derive(Clone, Copy)]
struct FlushScope {
    target: Option<Rank>,
    before_serial: u64,
    completed: Completed,
}

impl Outstanding {
    /// Whether no operation runs as a task. A new one may then go to its stream at once, and overtakes none.
    pub fn is_empty(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    /// Returns true once for each target. The caller holds the turn to send to `target`.
    pub fn is_first_long_packet_to(&self, target: Rank) -> bool {
        self.state.lock().announced.insert(target)
    }
}

impl State {
    fn has_any(&self, FlushScope { target, before_serial, completed }: FlushScope) -> bool {
        let ids = target.map_or((0, 0)..(Rank::MAX, 0), |rank| (rank, 0)..(rank, before_serial));
        (self.in_flight.range(ids)).any(|(&(_, serial), &lends)| {
            serial < before_serial && (lends || completed == Completed::AtTarget)
        })
    }
}

impl Shared {
    /// Runs `access` in the background. Its error goes to the returned request if that
    /// `is_observed`, and otherwise to the next flush. A local flush waits for it only if it `lends` a buffer.
    pub(crate) fn spawn_operation(
        self: &Arc<Self>,
        target: Rank,
        (is_observed, lends): (bool, bool),
        access: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Request {
        let (worker, count) = (self.channel.worker(), &self.outstanding.count);
        if count.load(Relaxed) >= MOST_OUTSTANDING {
            worker.wait_until(|_| (count.load(Relaxed) <= MOST_OUTSTANDING / 2).then_some(()));
        }
        count.fetch_add(1, Relaxed);
        let mut state = self.outstanding.state.lock();
        let id = (target, state.next_serial);
        state.next_serial += 1;
        state.in_flight.insert(id, lends);
        drop(state);

        let shared = Arc::clone(self);
        worker.spawn(async move {
            let outcome = access.await;
            shared.finish_operation(id, outcome.clone().err().filter(|_| !is_observed));
            Completion::from(outcome)
        })
    }

    fn finish_operation(&self, id: (Rank, u64), failure: Option<Error>) {
        let state = &mut *self.outstanding.state.lock();
        state.in_flight.remove(&id);
        self.outstanding.count.fetch_sub(1, Release);
        if let Some(error) = failure {
            state.failures.entry(id.0).or_insert(error);
        }
        while let Some(at) = state.flushes.iter().position(|&(scope, _)| !state.has_any(scope)) {
            self.channel.worker().keep(state.flushes.swap_remove(at).1);
        }
    }

    /// Waits for the operations started so far: to `target`, or with `None`, to all targets.
    pub(crate) async fn await_outstanding(&self, target: Option<Rank>) -> Result<()> {
        if self.is_served {
            self.await_completed(target, Completed::AtTarget).await
        } else {
            Ok(())
        }
    }

    /// As [`await_outstanding`](Self::await_outstanding), until they have `completed`.
    pub(crate) async fn await_completed(
        &self,
        target: Option<Rank>,
        completed: Completed,
    ) -> Result<()> {
        let peer = target.map(|rank| self.channel.peer(rank));
        let flushes =
            self.channel.with_streams(|streams, engine| streams.flush(engine, peer, completed));
        let mut outcome = self.await_tasks(target, completed).await;
        for flush in flushes.unwrap_or_default() {
            outcome = outcome.and(self.channel.worker().completion(flush).await.result().map(drop));
        }
        outcome
    }

    /// Waits until the streams hold few enough accesses, if they hold `accesses` now.
    pub(crate) fn limit_streams(&self, accesses: usize) {
        if accesses >= MOST_OUTSTANDING {
            let has_room = |streams: &mut Streams, _: &mut _| {
                (streams.accesses() <= MOST_OUTSTANDING / 2, Default::default())
            };
            let context = self.channel.stream_context();
            self.channel
                .worker()
                .wait_until(|engine| engine.with_service(context, has_room).filter(|&it| it));
        }
    }

    async fn await_tasks(&self, target: Option<Rank>, completed: Completed) -> Result<()> {
        let completed = {
            let mut state = self.outstanding.state.lock();
            if state.in_flight.is_empty() && state.failures.is_empty() {
                return Ok(());
            }
            let scope = FlushScope { target, before_serial: state.next_serial, completed };
            let (request, promise) =
                state.has_any(scope).then(|| self.channel.worker().promise()).unzip();
            state.flushes.extend(promise.map(|promise| (scope, promise)));
            request.unwrap_or(Request::DONE)
        };
        _ = self.channel.worker().completion(completed).await;
        let failures = &mut self.outstanding.state.lock().failures;
        let failure = match target {
            Some(rank) => failures.remove(&rank),
            None => std::mem::take(failures).into_values().next(),
        };
        failure.map_or(Ok(()), Err)
    }

    /// Waits for the turn to send packets to `target`, which lasts until the returned promise is
    /// kept. Turns make packets arrive in the order of their operations, and replies in the order
    /// of their receives.
    pub(crate) async fn take_turn(&self, target: Rank) -> Promise {
        let (ended, promise) = self.channel.worker().promise();
        let earlier = self.outstanding.state.lock().turns.insert(target, ended);
        _ = self.channel.worker().completion(earlier.unwrap_or(Request::DONE)).await;
        promise
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let turns = std::mem::take(&mut self.outstanding.state.get_mut().turns);
        turns.into_values().for_each(|turn| self.channel.comm.runtime().detach(turn));
    }
}
