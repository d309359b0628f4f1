//! Futures that run in the background, such as nonblocking collectives. A task is polled only when it has been woken,
//! and outside the engine's guard, so it may call a user's code.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::Worker;
use super::request::RequestId;
use crate::Completion;

type BoxedFuture = Pin<Box<dyn Future<Output = Completion> + Send>>;

/// Which threads may poll a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    /// Only the program's, inside its calls. The task may run or drop a user's code, or block.
    InCalls,
    /// The progress thread too.
    Anywhere,
}

/// The tasks that are ready to be polled.
#[derive(Default)]
pub struct Tasks {
    /// A queue for each kind of [`Runs`].
    woken: Mutex<[VecDeque<Arc<Task>>; 2]>,
    /// Spares the fast path the lock.
    any_woken: AtomicBool,
    /// How many tasks stand for an operation that the program has left in flight.
    nonblocking: AtomicUsize,
}

/// While a task waits, only the wakers in its requests keep it alive.
pub struct Task {
    future: Mutex<Option<BoxedFuture>>,
    /// Any of [`WOKEN`], [`RUNNING`] and [`NONBLOCKING`]. A task that is woken and not running is in its queue.
    state: AtomicU8,
    runs: Runs,
    request: RequestId,
    tasks: Weak<Tasks>,
}

const WOKEN: u8 = 1;
const RUNNING: u8 = 2;
const NONBLOCKING: u8 = 4;

impl Tasks {
    /// A task that completes `request`. The caller runs or schedules it.
    pub fn add(self: &Arc<Self>, request: RequestId, runs: Runs, future: BoxedFuture) -> Arc<Task> {
        let (future, tasks) = (Mutex::new(Some(future)), Arc::downgrade(self));
        Arc::new(Task { future, state: AtomicU8::new(WOKEN), runs, request, tasks })
    }

    /// Polls the tasks that have been woken, and returns whether there were any.
    #[inline(always)]
    pub fn run_woken(&self, worker: &Worker) -> bool {
        self.has_woken() && self.run_queue(worker)
    }

    #[inline(always)]
    pub fn has_woken(&self) -> bool {
        self.any_woken.load(Relaxed)
    }

    #[inline(never)]
    fn run_queue(&self, worker: &Worker) -> bool {
        let counts = self.woken.lock().each_ref().map(VecDeque::len);
        for (runs, count) in [Runs::InCalls, Runs::Anywhere].into_iter().zip(counts) {
            (0..count).map_while(|_| self.pop(runs)).for_each(|task| task.run(worker));
        }
        true
    }

    pub fn has_nonblocking(&self) -> bool {
        self.nonblocking.load(SeqCst) > 0
    }

    pub fn has_woken_for_progress_thread(&self) -> bool {
        !self.woken.lock()[Runs::Anywhere as usize].is_empty()
    }

    pub fn pop_for_progress_thread(&self) -> Option<Arc<Task>> {
        self.has_woken().then(|| self.pop(Runs::Anywhere))?
    }

    fn pop(&self, runs: Runs) -> Option<Arc<Task>> {
        let mut woken = self.woken.lock();
        let task = woken[runs as usize].pop_front();
        self.any_woken.store(woken.iter().any(|queue| !queue.is_empty()), Relaxed);
        task
    }
}

impl Task {
    /// Polls a task that is new, or has been taken from its queue.
    pub fn run(self: Arc<Self>, worker: &Worker) {
        if self.poll(worker) {
            self.end_poll(worker);
        }
    }

    /// As [`run`](Self::run), for a new task that is nonblocking. Returns whether it is still in flight.
    pub fn run_first(self: Arc<Self>, worker: &Worker) -> bool {
        let is_pending = self.poll(worker);
        if is_pending {
            self.count_as_nonblocking(worker);
            self.end_poll(worker);
        }
        is_pending
    }

    /// No other thread may be able to poll the task yet.
    pub fn count_as_nonblocking(&self, worker: &Worker) {
        self.state.fetch_or(NONBLOCKING, Relaxed);
        worker.tasks.nonblocking.fetch_add(1, SeqCst);
    }

    /// Returns whether the task is pending. One that has ended stays `RUNNING`, and so is never queued again.
    fn poll(self: &Arc<Self>, worker: &Worker) -> bool {
        self.state.fetch_xor(WOKEN | RUNNING, SeqCst);
        let (mut slot, waker) = (self.future.lock(), Waker::from(Arc::clone(self)));
        let future = slot.as_mut().expect("a task that has ended is not queued");
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        let Poll::Ready(completion) = worker.without_unwinding(poll) else { return true };
        *slot = None;
        if self.state.load(Relaxed) & NONBLOCKING != 0 {
            worker.tasks.nonblocking.fetch_sub(1, SeqCst);
        }
        worker.complete_outside(self.request, completion);
        false
    }

    /// A task that was woken during its poll is queued only now, so that no other thread spins on it meanwhile.
    fn end_poll(self: Arc<Self>, worker: &Worker) {
        if self.state.fetch_and(!RUNNING, SeqCst) & WOKEN != 0 {
            self.schedule();
            worker.with(|engine| engine.sleepers.wake());
        }
    }

    /// Queues a task that is woken and not running.
    pub fn schedule(self: Arc<Self>) {
        if let Some(tasks) = self.tasks.upgrade() {
            let mut woken = tasks.woken.lock();
            woken[self.runs as usize].push_back(self);
            tasks.any_woken.store(true, Relaxed);
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if self.state.fetch_or(WOKEN, SeqCst) & (WOKEN | RUNNING) == 0 {
            self.schedule();
        }
    }
}
