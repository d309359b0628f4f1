//! Log events for code that may run inside the engine.
//!
//! A `tracing` subscriber may be a user's code, which can panic or call weft, and so must not run inside the
//! engine. Once [`defer`] has been called, the macros here only queue their events, and [`deliver`] passes
//! them to the subscriber later.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
#[doc(hidden)]
pub use tracing;
pub use tracing::Level;
use tracing::level_filters::LevelFilter;

/// A message, and the function that emits it as a `tracing` event.
type Event = (String, fn(&str));

// The subscriber is global to the process, so the queue of its events is global too.
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
static QUEUE: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());
/// Lets [`deliver`] skip the lock when the queue is empty.
static HAS_EVENTS: AtomicBool = AtomicBool::new(false);
/// Held during delivery. It keeps the events in order, and keeps a subscriber that calls weft from being
/// re-entered.
static DELIVERY: Mutex<()> = Mutex::new(());

/// Starts queueing events, because the subscriber may be a user's. Until this call, events are emitted at
/// once.
pub fn defer() {
    IS_DEFERRED.store(true, Relaxed);
}

/// Passes the queued events to the subscriber. The caller must be outside the engine, and hold no lock.
#[inline(always)]
pub fn deliver() {
    if HAS_EVENTS.load(Relaxed) {
        deliver_queue();
    }
}

#[cold]
#[inline(never)]
fn deliver_queue() {
    let Some(_delivery) = DELIVERY.try_lock() else { return };
    while let Some((message, emit)) = pop() {
        emit_without_unwinding(&message, emit);
    }
}

/// Catches a subscriber's panic, because the caller may have buffers in flight or be a thread that the job
/// needs. Even weft's own subscriber panics if standard error is broken.
fn emit_without_unwinding(message: &str, emit: fn(&str)) {
    // Dropping a panic's payload could panic again.
    _ = catch_unwind(|| emit(message)).map_err(std::mem::forget);
}

fn pop() -> Option<Event> {
    let mut queue = QUEUE.lock();
    HAS_EVENTS.store(queue.len() > 1, Relaxed);
    queue.pop_front()
}

/// Whether any subscriber may want events of `level`. This calls no subscriber.
#[inline]
pub fn is_enabled(level: Level) -> bool {
    level <= LevelFilter::current()
}

#[doc(hidden)]
#[cold]
pub fn record(message: String, emit: fn(&str)) {
    if !IS_DEFERRED.load(Relaxed) {
        return emit_without_unwinding(&message, emit);
    }
    let mut queue = QUEUE.lock();
    queue.push_back((message, emit));
    HAS_EVENTS.store(true, Relaxed);
}

#[doc(hidden)]
#[macro_export]
macro_rules! event {
    ($level:ident, $($format:tt)+) => {
        if $crate::is_enabled($crate::Level::$level) {
            $crate::record(format!($($format)+), |message| {
                $crate::tracing::event!($crate::Level::$level, "{message}")
            })
        }
    };
}

/// Logs a problem that the user should fix. The arguments are those of `format!`.
#[macro_export]
macro_rules! warn {
    ($($format:tt)+) => { $crate::event!(WARN, $($format)+) };
}

/// Logs a choice of weft's that a user may want to know about.
#[macro_export]
macro_rules! info {
    ($($format:tt)+) => { $crate::event!(INFO, $($format)+) };
}

/// Logs a detail.
#[macro_export]
macro_rules! debug {
    ($($format:tt)+) => { $crate::event!(DEBUG, $($format)+) };
}
