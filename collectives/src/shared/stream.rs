//! A stream: calls that every rank makes in the same order, and that use one segment, one call at a time.
//!
//! A communicator has a stream for its blocking calls and one for its nonblocking calls, so that neither kind
//! waits for the other. A persistent call has its own, since ranks may start those in any order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::state::State;

/// The segment of a sequence of calls, once they have one.
#[derive(Default)]
pub struct Stream {
    /// It is taken out while a call uses it.
    pub(super) state: Mutex<Option<Box<State>>>,
    /// The call that last tried to make a segment.
    pub(super) last_attempt: Mutex<Option<u64>>,
    /// The serial numbers of the nonblocking calls that have not ended, in order, each with its task if that waits.
    in_flight: Mutex<VecDeque<(u64, Option<Waker>)>>,
}

/// A call's place in its stream.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    /// The stream.
    pub stream: &'a Stream,
    /// A number that is the same on all ranks, and higher than that of any earlier call of the stream.
    pub serial: u64,
}

impl Stream {
    /// Notes that a call has started which may still run when the next starts. Later calls wait for it before they
    /// use the segment, until it is [ended](Self::end).
    pub fn start(&self, serial: u64) {
        self.in_flight.lock().push_back((serial, None));
    }

    /// Notes that a call which was [started](Self::start) has ended.
    pub fn end(&self, serial: u64) {
        let mut in_flight = self.in_flight.lock();
        if let Ok(at) = in_flight.binary_search_by_key(&serial, |call| call.0) {
            in_flight.remove(at);
        }
        if let Some(next) = in_flight.front_mut().and_then(|call| call.1.take()) {
            next.wake();
        }
    }
}

impl Turn<'_> {
    /// Waits until the earlier calls have ended on this rank.
    pub(super) async fn come(self) {
        poll_fn(|task| {
            let mut in_flight = self.stream.in_flight.lock();
            match in_flight.binary_search_by_key(&self.serial, |call| call.0) {
                Ok(at) if at > 0 => in_flight[at].1 = Some(task.waker().clone()),
                _ => return Poll::Ready(()),
            }
            Poll::Pending
        })
        .await;
    }
}
