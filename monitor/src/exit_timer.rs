//! Ends a rank's process at a set time. The timer has a thread of its own, so that nothing delays it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use weft_pmi::Manager;
use weft_process::detach;

use crate::time_limit;

/// The clones of a timer are one timer.
#[derive(Clone)]
pub struct ExitTimer {
    manager: Arc<Manager>,
    plan: Arc<(Mutex<Option<PlannedExit>>, Condvar)>,
}

struct PlannedExit {
    due: Instant,
    status: u8,
    /// The cause for the user, or nothing if the user has been told.
    message: String,
}

impl ExitTimer {
    pub fn new(manager: Arc<Manager>) -> Self {
        Self { manager, plan: Arc::default() }
    }

    /// Has the process exit with `status` after `delay`. An earlier time that is already set stays.
    pub fn schedule(&self, delay: Duration, status: u8, message: String) {
        time_limit::disarm();
        let (due, mut plan) = (Instant::now() + delay, self.plan.0.lock());
        let earlier = plan.as_ref().map(|it| it.due);
        *plan = Some(PlannedExit { due: due.min(earlier.unwrap_or(due)), status, message });
        drop(plan);
        self.plan.1.notify_all();
        let timer = self.clone();
        if earlier.is_none()
            && detach("weft-exit", move || timer.exit_within(delay)).is_err()
            && let Some(plan) = &*self.plan.0.lock()
        {
            self.manager.exit_with(plan.status, &plan.message);
        }
    }

    /// Waits for the exit, if that is due within `limit`. Otherwise this returns at once.
    pub fn exit_within(&self, limit: Duration) {
        let mut plan = self.plan.0.lock();
        while let Some(PlannedExit { due, status, message }) = &*plan {
            match due.checked_duration_since(Instant::now()) {
                Some(left) if left > limit => return,
                Some(left) => _ = self.plan.1.wait_for(&mut plan, left),
                // The lock stays held, so only one thread gets here.
                None => self.manager.exit_with(*status, message),
            }
        }
    }
}
