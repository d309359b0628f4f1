//! The unexpected queue: messages that wait for a receive.

use std::ops::Range;

use super::arena::Arena;
use super::chains::{Chains, Ticket};
use super::wildcards::{EXACT, PATTERNS, Pattern, pattern_of, with_pattern};
use crate::{ANY_SOURCE, ANY_TAG, Context, Envelope};

/// A queue that has been longer than this gives its memory back when it empties.
const MOST_SPARE_ENTRIES: usize = 1 << 14;
/// A queue that has never been longer than this is searched, which spares it another set of chains.
const MOST_ENTRIES_TO_SEARCH: usize = 256;

/// Messages, each carrying an `M`.
///
/// A message is in one chain for each pattern of receive that the program has used, so a program
/// with no wildcards pays for none.
pub struct Unexpected<M> {
    entries: Arena<Entry<M>>,
    chains: Chains,
    chained: [bool; PATTERNS],
    arrivals: u64,
}

struct Entry<M> {
    message: M,
    envelope: Envelope,
    arrival: u64,
    links: [Links; PATTERNS],
}

/// A message that has left the queue.
pub struct Removed<M> {
    /// Its envelope.
    pub envelope: Envelope,
    /// What it carries.
    pub message: M,
    arrival: u64,
}

/// Messages that arrive are numbered from here, which leaves room ahead of them all.
const FIRST_ARRIVAL: u64 = 1 << 63;

impl<M> Removed<M> {
    /// A message that is not from the queue. A low `position` is ahead of all that have arrived there.
    pub fn new(envelope: Envelope, message: M, position: u64) -> Self {
        Self { envelope, message, arrival: position }
    }

    /// Where it belongs in the queue, which is in the order of these numbers.
    pub fn position(&self) -> u64 {
        self.arrival
    }
}

#[derive(Clone, Copy)]
struct Links {
    before: Ticket,
    after: Ticket,
}

const UNLINKED: Links = Links { before: Ticket::NONE, after: Ticket::NONE };

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        let chained = std::array::from_fn(|pattern| pattern == EXACT);
        Self { entries: Arena::new(), chains: Chains::default(), chained, arrivals: FIRST_ARRIVAL }
    }
}

impl<M> Unexpected<M> {
    /// Whether no message waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many messages wait.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds a message, behind all that are there. `envelope` has no wildcards.
    #[inline]
    pub fn push(&mut self, envelope: Envelope, message: M) -> Ticket {
        self.arrivals += 1;
        let entry =
            Entry { message, envelope, arrival: self.arrivals, links: [UNLINKED; PATTERNS] };
        let ticket = Ticket(self.entries.insert(entry) as u32);
        for pattern in 0..PATTERNS {
            if self.chained[pattern] {
                self.link(ticket, pattern);
            }
        }
        ticket
    }

    /// The earliest message that a receive with `envelope` matches.
    #[inline]
    pub fn find(&mut self, envelope: Envelope) -> Option<Ticket> {
        if !self.chained[pattern_of(envelope)] {
            self.start_chaining(pattern_of(envelope));
        }
        self.chains.first(envelope)
    }

    /// Every message with its ticket, in no order.
    pub fn tickets(&self) -> impl Iterator<Item = (Ticket, &M)> {
        self.entries.iter().map(|(index, entry)| (Ticket(index as u32), &entry.message))
    }

    /// The message that has `ticket` now, if any has. A ticket is used again once its message has left.
    pub fn holder_of(&mut self, ticket: Ticket) -> Option<&M> {
        self.entries.get_mut(ticket.index()).map(|entry| &entry.message)
    }

    /// Every message with its envelope, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (Envelope, &M)> {
        self.entries.iter().map(|(_, entry)| (entry.envelope, &entry.message))
    }

    /// A message and its envelope.
    #[inline]
    pub fn get(&self, ticket: Ticket) -> (Envelope, &M) {
        let entry = &self.entries[ticket.index()];
        (entry.envelope, &entry.message)
    }

    /// Undoes a [`remove`](Self::remove), in time that grows at most with the messages ahead of it.
    #[cold]
    pub fn put_back(&mut self, Removed { envelope, message, arrival }: Removed<M>) {
        let entry = Entry { message, envelope, arrival, links: [UNLINKED; PATTERNS] };
        let (ticket, chained) = (Ticket(self.entries.insert(entry) as u32), self.chained);
        for pattern in (0..PATTERNS).filter(|&pattern| chained[pattern]) {
            match self.first_after(arrival, with_pattern(envelope, pattern)) {
                Some(after) => self.link_before(ticket, after, pattern),
                None => self.link(ticket, pattern),
            }
        }
    }

    /// The first message in the chain of `envelope` that came after `arrival`.
    fn first_after(&mut self, arrival: u64, envelope: Envelope) -> Option<Ticket> {
        let first = self.chains.first(envelope)?;
        let last = self.chains.get(envelope).last;
        let is_later = |ticket: &Ticket| self.entries[ticket.index()].arrival > arrival;
        let next = |it: &Ticket| Some(self.entries[it.index()].links[pattern_of(envelope)].after);
        is_later(&last).then(|| std::iter::successors(Some(first), next).find(is_later))?
    }

    fn link_before(&mut self, ticket: Ticket, after: Ticket, pattern: Pattern) {
        let before =
            std::mem::replace(&mut self.entries[after.index()].links[pattern].before, ticket);
        let entry = &mut self.entries[ticket.index()];
        entry.links[pattern] = Links { before, after };
        let chain = self.chains.get(with_pattern(entry.envelope, pattern));
        match self.entries.get_mut(before.index()) {
            Some(entry) => entry.links[pattern].after = ticket,
            None => chain.first = ticket,
        }
    }

    /// Removes a message.
    #[inline]
    pub fn remove(&mut self, ticket: Ticket) -> Removed<M> {
        for pattern in 0..PATTERNS {
            if self.chained[pattern] {
                self.unlink(ticket, pattern);
            }
        }
        let Entry { envelope, message, arrival, .. } =
            self.entries.remove(ticket.index()).expect("a ticket names an entry");
        if self.entries.peak() > MOST_SPARE_ENTRIES && self.is_empty() {
            self.release_memory();
        }
        Removed { envelope, message, arrival }
    }

    /// Removes the messages on a few `contexts` that `picks` accepts, in time that does not grow with
    /// the messages on others.
    pub fn remove_on(
        &mut self,
        contexts: Range<Context>,
        picks: impl Fn(Envelope, &M) -> bool,
    ) -> Vec<Removed<M>> {
        let mut found = Vec::new();
        if self.entries.peak() > MOST_ENTRIES_TO_SEARCH {
            for context in contexts {
                let any = Envelope { context, source: ANY_SOURCE, tag: ANY_TAG };
                let first = self.find(any);
                found.extend(std::iter::successors(first, |ticket| {
                    let after = self.entries[ticket.index()].links[pattern_of(any)].after;
                    (after != Ticket::NONE).then_some(after)
                }));
            }
        } else {
            let here =
                self.entries.iter().filter(|(_, it)| contexts.contains(&it.envelope.context));
            found.extend(here.map(|(index, _)| Ticket(index as u32)));
        }
        found.retain(|&ticket| {
            let (envelope, message) = self.get(ticket);
            picks(envelope, message)
        });
        found.into_iter().map(|ticket| self.remove(ticket)).collect()
    }

    #[cold]
    fn release_memory(&mut self) {
        *self = Self { arrivals: self.arrivals, ..Self::default() };
    }

    #[inline]
    fn link(&mut self, ticket: Ticket, pattern: Pattern) {
        let entry = &mut self.entries[ticket.index()];
        let before = self.chains.append(with_pattern(entry.envelope, pattern), ticket);
        entry.links[pattern].before = before;
        if before != Ticket::NONE {
            self.entries[before.index()].links[pattern].after = ticket;
        }
    }

    #[inline]
    fn unlink(&mut self, ticket: Ticket, pattern: Pattern) {
        let entry = &self.entries[ticket.index()];
        let Links { before, after } = entry.links[pattern];
        let chain = self.chains.get(with_pattern(entry.envelope, pattern));
        match self.entries.get_mut(before.index()) {
            Some(entry) => entry.links[pattern].after = after,
            None => chain.first = after,
        }
        match self.entries.get_mut(after.index()) {
            Some(entry) => entry.links[pattern].before = before,
            None => chain.last = before,
        }
    }

    #[cold]
    fn start_chaining(&mut self, pattern: Pattern) {
        self.chained[pattern] = true;
        let mut all: Vec<_> = self.entries.iter().map(|(at, entry)| (entry.arrival, at)).collect();
        all.sort_unstable();
        for (_, index) in all {
            self.link(Ticket(index as u32), pattern);
        }
    }
}
