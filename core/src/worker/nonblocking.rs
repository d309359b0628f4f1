//! Starting the operations that the program leaves in flight, and deciding when the progress thread takes them over.
//!
//! The thread *watches* every such operation, and takes over if the program stays away for some milliseconds. If the
//! [forecast](super::forecast) says that it pays, the program also *hands over*, and the thread takes over at once.

use std::sync::atomic::Ordering::SeqCst;

use super::Worker;
use super::task::Runs;
use crate::{Buffer, Completion, Engine, Request, Selector};

/// Unless the user sets a lower eager limit, every transport sends this much without its receiver's help.
pub(super) const LONG_BYTES: usize = 4 << 10;
/// Waking the thread takes tens of microseconds from a CPU, which only so long a message repays.
const VERY_LONG_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Send,
    Receive,
    Task,
}

/// What has been decided for an operation that is being started.
struct Start {
    operation: Operation,
    is_timed: bool,
    hands_over: bool,
    /// Whether even the first step is left to the thread, since that step may be a long copy.
    defers: bool,
}

impl Worker {
    /// A nonblocking receive with room for more than this must be [started](Self::start_receive) as such.
    pub fn long_bytes(&self) -> usize {
        self.long_bytes
    }

    /// As [`receive`](Self::receive), for a caller that returns to the program before the receive has completed.
    pub fn start_receive(&self, selector: Selector, data: Buffer) -> Request {
        self.start_receive_by(data.len(), move |engine| engine.receive(selector, data))
    }

    /// As [`start_receive`](Self::start_receive), for a receive of up to `bytes` that `receive` starts.
    pub fn start_receive_by(
        &self,
        bytes: usize,
        receive: impl FnOnce(&mut Engine) -> Request,
    ) -> Request {
        if bytes <= self.long_bytes {
            return self.with(receive);
        }
        let start = self.begin_start(Operation::Receive, bytes);
        let (is_complete, request) = self.with(|engine| {
            let request = engine.deferring_work_if(start.defers, receive);
            (engine.peek(&request).is_some(), request)
        });
        if is_complete {
            self.begin_absence(&start)
        } else {
            self.end_start(&start)
        }
        request
    }

    /// As [`spawn`](Self::spawn), for an operation on about so many `bytes` that the program leaves in flight.
    pub fn start_task(
        &self,
        runs: Runs,
        bytes: usize,
        future: impl Future<Output = Completion> + Send + 'static,
    ) -> Request {
        self.control.adopt_float_mode();
        let (start, request) = (self.begin_start(Operation::Task, bytes), self.open_outside());
        let task = self.tasks.add(request.id(), runs, Box::pin(future));
        if start.defers && runs == Runs::Anywhere {
            task.count_as_nonblocking(self);
            task.schedule();
        } else if !task.run_first(self) {
            // The absence still counts, since the next such task could be left to the thread whole.
            self.begin_absence(&start);
            return request;
        }
        self.end_start(&start);
        request
    }

    fn begin_start(&self, operation: Operation, bytes: usize) -> Start {
        // On an oversubscribed host an absence is mostly another rank's turn, and no CPU is free.
        let is_timed =
            !self.is_oversubscribed && !self.is_simulated && self.forecast.begin_start(bytes);
        let may_hand_over = is_timed && self.control.is_enabled && self.forecast.is_long();
        let (has_free_cpu, is_very_long) = (self.forecast.has_free_cpu(), bytes >= VERY_LONG_BYTES);
        // With no free CPU, the thread is only to set a NIC or a waiting sender to work.
        let has_helper = || {
            let has_network = || self.with(|engine| engine.transports.fabric().has_network());
            match operation {
                Operation::Send => false,
                Operation::Receive => !self.forecast.has_sent() || has_network(),
                Operation::Task => has_network(),
            }
        };
        let hands_over = may_hand_over
            && (has_free_cpu
                || is_very_long && self.forecast.computes_through(bytes) && has_helper());
        let defers = hands_over && has_free_cpu && is_very_long;
        Start { operation, is_timed, hands_over, defers }
    }

    fn end_start(&self, start: &Start) {
        self.begin_absence(start);
        if start.hands_over { self.control.hand_over() } else { self.control.watch() }
    }

    fn begin_absence(&self, start: &Start) {
        if start.is_timed {
            self.forecast.end_start(start.operation != Operation::Receive);
            self.is_poll_awaited.store(true, SeqCst);
        }
    }
}

impl Engine {
    /// The caller of a send of `bytes` is about to return to the program. This runs inside the guard, to keep it off the
    /// fast path. That does no harm, since a send is handed over only to a thread that preempts nobody.
    pub(crate) fn leave_send(&self, bytes: usize) {
        if bytes <= LONG_BYTES {
            self.work.need_progress_thread();
        } else if let Some(worker) = self.worker.upgrade() {
            worker.end_start(&worker.begin_start(Operation::Send, bytes));
        }
    }
}
