//! A log of what the matchers of this process do, for a tool. The engine runs no user's code, so a tool collects it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::{Context, Envelope, Rank, Tag};

/// The most events that wait to be collected. Later ones are only counted.
const CAPACITY: usize = 1 << 16;

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static LOG: Mutex<Log> = Mutex::new(Log::EMPTY);

/// What has happened to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has arrived before its receive.
    Unexpected,
    /// It has met its receive.
    Matched,
}

/// One entry of the log.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// What has happened.
    pub kind: Kind,
    /// The message's envelope.
    pub envelope: Envelope,
    /// The message's length.
    pub bytes: usize,
    /// When, by [`now`].
    pub time: i64,
}

/// The events since the last collection.
pub struct Log {
    /// The events that had room, oldest first.
    pub events: Vec<Event>,
    /// How many of each kind on each context had none.
    pub dropped: Vec<(Kind, Context, u64)>,
    watched: Vec<(Kind, Context)>,
}

impl Log {
    const EMPTY: Self = Self { events: Vec::new(), dropped: Vec::new(), watched: Vec::new() };
}

/// Has these kinds of event on these contexts recorded from now on, and no others.
pub fn watch(watched: Vec<(Kind, Context)>) {
    let mut log = LOG.lock();
    IS_RECORDING.store(!watched.is_empty(), Relaxed);
    log.watched = watched;
}

/// Whether any events are recorded.
#[inline(always)]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// Empties the log.
pub fn collect() -> Log {
    let log = &mut *LOG.lock();
    let (events, dropped) = (std::mem::take(&mut log.events), std::mem::take(&mut log.dropped));
    Log { events, dropped, ..Log::EMPTY }
}

/// The nanoseconds of the clock that stamps events, which is that of `MPI_Wtime`.
pub fn now() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[inline(always)]
pub(crate) fn note(kind: Kind, Envelope { context, source, tag }: Envelope, bytes: usize) {
    if is_recording() {
        record(kind, context, source, tag, bytes);
    }
}

/// The envelope comes in parts, in registers. Whole, it would pass through the stack on the fast path too.
#[cold]
#[inline(never)]
fn record(kind: Kind, context: Context, source: Rank, tag: Tag, bytes: usize) {
    let Log { events, dropped, watched } = &mut *LOG.lock();
    if !watched.contains(&(kind, context)) {
    } else if events.len() < CAPACITY {
        events.push(Event {
            kind,
            envelope: Envelope { context, source, tag },
            bytes,
            time: now(),
        });
    } else if let Some(entry) = dropped.iter_mut().find(|it| (it.0, it.1) == (kind, context)) {
        entry.2 += 1;
    } else {
        dropped.push((kind, context, 1));
    }
}
