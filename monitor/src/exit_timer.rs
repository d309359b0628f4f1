//! Ends a rank's process at a set time. The timer has a thread of its own, so that nothing delays it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use weft_pmi::Manager;
use weft_process::detach;

use crate::time_limit;

pub struct ExitTimer {
    manager: Arc<Manager>,
    plan: Option<Arc<(Mutex<PlannedExit>, Condvar)>>,
}

struct PlannedExit {
    due: Instant,
    status: u8,
    /// The cause for the user, or nothing if the user has been told.
    message: String,
}

impl ExitTimer {
    pub fn new(manager: Arc<Manager>) -> Self {
        Self { manager, plan: None }
    }

    /// Has the process exit with `status` after `delay`. An earlier time that is already set stays.
    pub fn schedule(&mut self, delay: Duration, status: u8, message: String) {
        time_limit::disarm();
        let due = Instant::now() + delay;
        if let Some((plan, changed)) = self.plan.as_deref() {
            let mut plan = plan.lock();
            *plan = PlannedExit { due: due.min(plan.due), status, message };
            changed.notify_one();
            return;
        }
        let shared = Arc::new((Mutex::new(PlannedExit { due, status, message }), Condvar::new()));
        let (manager, kept) = (Arc::clone(&self.manager), Arc::clone(&shared));
        let keep_time = move || {
            let (mut plan, changed) = (kept.0.lock(), &kept.1);
            while let Some(left) = plan.due.checked_duration_since(Instant::now()) {
                changed.wait_for(&mut plan, left);
            }
            manager.exit_with(plan.status, &plan.message)
        };
        if detach("weft-exit", keep_time).is_err() {
            self.manager.exit_with(status, &shared.0.lock().message);
        }
        self.plan = Some(shared);
    }
}
