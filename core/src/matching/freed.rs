//! The contexts of freed communicators, whose messages are dropped.
//!
//! A message on any other context is kept, since its communicator may be about to be made. The contexts are
//! stored as ranges, so neighbours take one entry. Only the latest ranges are remembered.

use std::ops::Range;

use rangemap::RangeSet;

use super::message::StoredMessage;
use crate::{Context, Engine, Envelope, UnexpectedMessage};

/// At least this many ranges are remembered, and at most twice as many.
const RANGES_PER_GENERATION: usize = 1 << 14;
const CACHE_SLOTS: usize = 32;
/// Each slot holds a context that belongs in another, and so matches none.
const EMPTY_CACHE: [Context; CACHE_SLOTS] = {
    let mut cache = [0; CACHE_SLOTS];
    cache[0] = 1;
    cache
};

pub struct Freed {
    recent: RangeSet<Context>,
    older: RangeSet<Context>,
    /// Contexts that were found not to be freed, each in the slot of its low bits.
    open: [Context; CACHE_SLOTS],
    report: Option<DropReport>,
}

/// The messages that were dropped unreceived.
///
/// While a report is kept, only the messages that it covers are dropped, and only if their sends have completed. A
/// sender that waits for a match goes on waiting, so that it shows as a deadlock unless it cancels.
pub struct DropReport {
    covers: fn(Envelope) -> bool,
    /// The first [`MOST_LISTED`](Self::MOST_LISTED).
    pub listed: Vec<UnexpectedMessage>,
    /// How many there were in all.
    pub count: usize,
}

impl DropReport {
    /// How many messages it describes.
    pub const MOST_LISTED: usize = 8;

    /// A report of the messages whose envelopes it `covers`.
    pub fn new(covers: fn(Envelope) -> bool) -> Self {
        Self { covers, listed: Vec::new(), count: 0 }
    }
}

impl Default for Freed {
    fn default() -> Self {
        Self { recent: RangeSet::new(), older: RangeSet::new(), open: EMPTY_CACHE, report: None }
    }
}

impl Freed {
    /// Whether a message that has just found no receive is to be dropped.
    #[inline(always)]
    pub fn drops(&mut self, envelope: Envelope, message: &StoredMessage) -> bool {
        self.open[envelope.context as usize % CACHE_SLOTS] != envelope.context
            && self.look_up(envelope.context)
            && self.may_drop(envelope, message)
    }

    /// As [`contains`](Self::contains), and remembers a context that is open.
    #[inline(never)]
    fn look_up(&mut self, context: Context) -> bool {
        let is_freed = self.contains(context);
        if !is_freed {
            self.open[context as usize % CACHE_SLOTS] = context;
        }
        is_freed
    }

    fn contains(&self, context: Context) -> bool {
        self.recent.contains(&context) || self.older.contains(&context)
    }

    fn may_drop(&self, envelope: Envelope, message: &StoredMessage) -> bool {
        self.report.as_ref().is_none_or(|it| (it.covers)(envelope) && !message.holds_its_sender())
    }

    fn remove(&mut self, contexts: Range<Context>) {
        for generation in [&mut self.recent, &mut self.older] {
            if !generation.is_empty() && generation.overlaps(&contexts) {
                generation.remove(contexts.clone());
            }
        }
    }

    fn insert(&mut self, contexts: Range<Context>) {
        if self.recent.len() >= RANGES_PER_GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(contexts);
        self.open = EMPTY_CACHE;
    }
}

impl Engine {
    /// Drops the messages on a few `contexts`, now and later, unless a receive is already posted for them.
    pub fn free_contexts(&mut self, contexts: Range<Context>) {
        self.matcher.freed.insert(contexts.clone());
        self.aborts.remove_descendants(contexts.clone());
        // With a report, a collective check may still be running on the contexts.
        if self.matcher.freed.report.is_none() {
            self.aborts.remove(contexts.clone());
            self.failures.forget_contexts(contexts.clone());
        }
        if !self.matcher.unexpected.is_empty() {
            let may_drop = |envelope, it: &StoredMessage| self.matcher.freed.may_drop(envelope, it);
            for left in self.matcher.unexpected.remove_on(contexts, may_drop) {
                self.drop_unreceived(left.envelope, left.message);
            }
        }
        if self.run_work_if_any() {
            self.sleepers.wake();
        }
    }

    /// Keeps the messages on `contexts` from now on, even if the contexts were freed.
    pub fn open_contexts(&mut self, contexts: Range<Context>) {
        self.matcher.freed.remove(contexts);
    }

    /// The report of the messages dropped from freed contexts, if one is kept.
    pub fn drop_report(&mut self) -> &mut Option<DropReport> {
        &mut self.matcher.freed.report
    }

    /// Drops a message on a freed context, and reports it.
    #[cold]
    pub(super) fn drop_unreceived(&mut self, envelope: Envelope, message: StoredMessage) {
        if let Some(report) = &mut self.matcher.freed.report {
            let is_listed = report.count < DropReport::MOST_LISTED;
            report.listed.extend(is_listed.then(|| message.describe(envelope)));
            report.count += 1;
        }
        self.drop_message(message);
    }
}

impl super::Matcher {
    /// Whether every message on `context` is dropped.
    pub fn drops_all_on(&self, context: Context) -> bool {
        self.freed.report.is_none() && self.freed.contains(context)
    }
}
