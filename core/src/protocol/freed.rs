//! The contexts of freed communicators, whose messages are dropped.
//!
//! A message on any other context is kept, since its communicator may be about to be made. The contexts are
//! stored as ranges, so neighbours take one entry. Only the latest ranges are remembered.

use std::ops::Range;

use rangemap::RangeSet;

use super::Protocol;
use super::receive::Message;
use crate::{Context, Envelope, UnexpectedMessage};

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
    pub report: Option<DropReport>,
}

/// The messages that were dropped unreceived. While one is kept, only what it can report is dropped: a sender
/// that waits for a match goes on waiting, so that it shows as a deadlock unless it cancels.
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

    /// One for the messages whose envelopes it `covers`.
    pub fn new(covers: fn(Envelope) -> bool) -> Self {
        Self { covers, listed: Vec::new(), count: 0 }
    }
}

impl Freed {
    pub fn new() -> Self {
        Self { recent: RangeSet::new(), older: RangeSet::new(), open: EMPTY_CACHE, report: None }
    }

    #[inline(always)]
    pub fn is_known_open(&self, context: Context) -> bool {
        self.open[context as usize % CACHE_SLOTS] == context
    }

    /// Whether a message that has just found no receive is to be dropped.
    #[inline(never)]
    pub fn drops(&mut self, envelope: Envelope, message: &Message) -> bool {
        let context = envelope.context;
        if self.contains(context) {
            return self.may_drop(envelope, message);
        }
        self.open[context as usize % CACHE_SLOTS] = context;
        false
    }

    /// Whether every message on `context` is dropped.
    pub fn drops_all_on(&self, context: Context) -> bool {
        self.report.is_none() && self.contains(context)
    }

    fn contains(&self, context: Context) -> bool {
        self.recent.contains(&context) || self.older.contains(&context)
    }

    fn may_drop(&self, envelope: Envelope, message: &Message) -> bool {
        self.report.as_ref().is_none_or(|it| (it.covers)(envelope) && !message.holds_its_sender())
    }

    pub fn record(&mut self, stray: UnexpectedMessage) {
        if let Some(report) = &mut self.report {
            report.listed.extend((report.count < DropReport::MOST_LISTED).then_some(stray));
            report.count += 1;
        }
    }

    pub fn remove(&mut self, contexts: Range<Context>) {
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

impl Protocol {
    pub fn free_contexts(&mut self, contexts: Range<Context>) {
        self.freed.insert(contexts.clone());
        self.aborts.remove_descendants(contexts.clone());
        if self.freed.report.is_none() {
            self.aborts.remove(contexts.clone());
        }
        // A check may still be running on them.
        if !self.doomed.is_empty() && self.freed.report.is_none() {
            contexts.clone().for_each(|context| _ = self.doomed.remove(&context));
        }
        if self.unexpected.is_empty() {
            return;
        }
        let may_drop = |envelope, message: &Message| self.freed.may_drop(envelope, message);
        for left in self.unexpected.remove_on(contexts, may_drop) {
            self.discard(left.envelope, left.message);
        }
    }
}
