//! The end that a rank is headed for. A thread of its own keeps the time, so that nothing delays it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use weft_pmi::Manager;
use weft_process::detach;

use crate::time_limit;

pub struct Fate {
    manager: Arc<Manager>,
    sentence: Option<Arc<(Mutex<Sentence>, Condvar)>>,
}

struct Sentence {
    due: Instant,
    status: u8,
    /// Why, unless the user has been told.
    words: String,
}

impl Fate {
    pub fn new(manager: Arc<Manager>) -> Self {
        Self { manager, sentence: None }
    }

    /// Has the process exit with `status` after `delay`, unless it is to sooner.
    pub fn seal(&mut self, delay: Duration, status: u8, words: String) {
        time_limit::disarm();
        let due = Instant::now() + delay;
        if let Some((sentence, changed)) = self.sentence.as_deref() {
            let mut sentence = sentence.lock();
            *sentence = Sentence { due: due.min(sentence.due), status, words };
            changed.notify_one();
            return;
        }
        let shared = Arc::new((Mutex::new(Sentence { due, status, words }), Condvar::new()));
        let (manager, kept) = (Arc::clone(&self.manager), Arc::clone(&shared));
        let keep_time = move || {
            let (mut sentence, changed) = (kept.0.lock(), &kept.1);
            while let Some(left) = sentence.due.checked_duration_since(Instant::now()) {
                changed.wait_for(&mut sentence, left);
            }
            manager.leave_for(sentence.status, &sentence.words)
        };
        if detach("weft-fate", keep_time).is_err() {
            self.manager.leave_for(status, &shared.0.lock().words);
        }
        self.sentence = Some(shared);
    }
}
