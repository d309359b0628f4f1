//! Futures that run in the background, such as nonblocking collectives. A task is polled only when it has been woken,
//! and outside the engine's guard, so it may call a user's code.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::Worker;
use super::request::RequestId;
use crate::Completion;

type BoxedFuture = Pin<Box<dyn Future<Output = Completion> + Send>>;

/// The tasks that are ready to be polled.
#[derive(Default)]
pub struct Tasks {
    woken: Mutex<VecDeque<Arc<Task>>>,
    /// Spares the fast path the lock.
    any_woken: AtomicBool,
}

/// While a task waits, only the wakers in its requests keep it alive.
struct Task {
    future: Mutex<Option<BoxedFuture>>,
    is_queued: AtomicBool,
    request: RequestId,
    tasks: Weak<Tasks>,
}

impl Tasks {
    pub fn start(self: &Arc<Self>, worker: &Worker, request: RequestId, future: BoxedFuture) {
        let (future, tasks) = (Mutex::new(Some(future)), Arc::downgrade(self));
        Arc::new(Task { future, is_queued: AtomicBool::new(false), request, tasks }).run(worker);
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
        let count = self.woken.lock().len();
        (0..count).map_while(|_| self.pop()).for_each(|task| task.run(worker));
        true
    }

    fn pop(&self) -> Option<Arc<Task>> {
        let mut woken = self.woken.lock();
        self.any_woken.store(woken.len() > 1, Relaxed);
        woken.pop_front()
    }
}

impl Task {
    fn run(self: Arc<Self>, worker: &Worker) {
        self.is_queued.store(false, SeqCst);
        // Another thread, or a caller further up this stack, may be polling it.
        let Some(mut slot) = self.future.try_lock() else { return self.wake_by_ref() };
        let Some(future) = slot.as_mut() else { return };
        let waker = Waker::from(Arc::clone(&self));
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        if let Poll::Ready(completion) = worker.without_unwinding(poll) {
            *slot = None;
            worker.complete_outside(self.request, completion);
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, SeqCst)
            && let Some(tasks) = self.tasks.upgrade()
        {
            let mut woken = tasks.woken.lock();
            woken.push_back(self);
            tasks.any_woken.store(true, Relaxed);
        }
    }
}
