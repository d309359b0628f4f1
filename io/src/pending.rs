//! The nonblocking accesses of a file that have not ended.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// Counts the pending accesses, so that a sync covers even those whose requests the program has
/// freed.
#[derive(Default)]
pub struct PendingAccesses(Mutex<State>);

#[derive(Default)]
struct State {
    count: usize,
    /// Only a collective call waits here, so there is at most one waiter.
    waiter: Option<Waker>,
}

impl PendingAccesses {
    pub fn begin(&self) {
        self.0.lock().count += 1;
    }

    pub fn end(&self) {
        let mut state = self.0.lock();
        state.count -= 1;
        state.waiter.take().into_iter().for_each(Waker::wake);
    }

    pub async fn until_none(&self) {
        poll_fn(|context| {
            let mut state = self.0.lock();
            if state.count == 0 {
                return Poll::Ready(());
            }
            state.waiter = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
