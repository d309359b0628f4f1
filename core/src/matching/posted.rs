//! The posted queue: receives that wait for a message.

use super::arena::Arena;
use super::chains::{Chains, Ticket};
use super::wildcards::{EXACT, PATTERNS, Pattern, pattern_of, with_pattern};
use crate::{Context, Envelope, Rank, Tag};

/// Receives, each carrying an `R`.
pub struct Posted<R> {
    entries: Arena<Entry<R>>,
    chains: Chains,
    /// How many entries have each pattern. The exact ones are not counted.
    wildcards: [u32; PATTERNS],
    posts: u64,
}

struct Entry<R> {
    receive: R,
    envelope: Envelope,
    /// Orders entries across chains.
    post: u64,
    /// Meaningless for the first of a chain, so that a match need not write to the next entry.
    before: Ticket,
    next: Ticket,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self {
            entries: Arena::new(),
            chains: Chains::default(),
            wildcards: [0; PATTERNS],
            posts: 0,
        }
    }
}

impl<R> Posted<R> {
    /// Whether no receive waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds a receive, behind all that are there.
    #[inline(always)]
    pub fn post(&mut self, envelope: Envelope, receive: R) -> Ticket {
        self.posts += 1;
        let entry =
            Entry { receive, envelope, post: self.posts, before: Ticket::NONE, next: Ticket::NONE };
        let ticket = Ticket(self.entries.insert(entry) as u32);
        let before = self.chains.append(envelope, ticket);
        if before != Ticket::NONE {
            self.entries[before.index()].next = ticket;
            self.entries[ticket.index()].before = before;
        }
        if envelope.has_wildcard() {
            self.wildcards[pattern_of(envelope)] += 1;
        }
        ticket
    }

    /// Removes the earliest receive that a message with `envelope` matches.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<R> {
        self.take_if(envelope, |_| true)
    }

    /// As [`take`](Self::take), but leaves that receive unless it `fits`.
    #[inline(always)]
    pub fn take_if(&mut self, mut envelope: Envelope, fits: impl FnOnce(&R) -> bool) -> Option<R> {
        let mut pattern = EXACT;
        if self.wildcards != [0; PATTERNS] {
            pattern = self.earliest_pattern(envelope.context, envelope.source, envelope.tag)?;
            envelope = with_pattern(envelope, pattern);
        }
        let chain = self.chains.get(envelope);
        let entry = self.entries.remove_if(chain.first.index(), |entry| fits(&entry.receive))?;
        chain.first = entry.next;
        if pattern != EXACT {
            self.wildcards[pattern] -= 1;
        }
        Some(entry.receive)
    }

    /// The pattern of the earliest receive that matches. The envelope comes in parts, so that it stays in registers.
    #[inline(never)]
    fn earliest_pattern(&self, context: Context, source: Rank, tag: Tag) -> Option<Pattern> {
        let envelope = Envelope { context, source, tag };
        (0..PATTERNS)
            .filter(|&pattern| pattern == EXACT || self.wildcards[pattern] > 0)
            .filter_map(|pattern| {
                Some((pattern, self.chains.first(with_pattern(envelope, pattern))?))
            })
            .min_by_key(|(_, ticket)| self.entries[ticket.index()].post)
            .map(|(pattern, _)| pattern)
    }

    /// Every receive, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.entries.iter().map(|(_, entry)| &entry.receive)
    }

    /// A receive and its envelope.
    pub fn get(&self, ticket: Ticket) -> (Envelope, &R) {
        let entry = &self.entries[ticket.index()];
        (entry.envelope, &entry.receive)
    }

    /// Removes one receive.
    pub fn remove(&mut self, ticket: Ticket) -> R {
        let entry = self.entries.remove(ticket.index()).expect("a ticket names an entry");
        if entry.envelope.has_wildcard() {
            self.wildcards[pattern_of(entry.envelope)] -= 1;
        }
        let chain = self.chains.get(entry.envelope);
        if chain.first == ticket {
            chain.first = entry.next;
            return entry.receive;
        }
        self.entries[entry.before.index()].next = entry.next;
        match self.entries.get_mut(entry.next.index()) {
            Some(next) => next.before = entry.before,
            None => chain.last = entry.before,
        }
        entry.receive
    }

    /// Removes every receive that `picks` accepts, earliest first.
    pub fn remove_all(&mut self, picks: impl Fn(Envelope, &R) -> bool) -> Vec<R> {
        let picked = self.entries.iter().filter(|(_, entry)| picks(entry.envelope, &entry.receive));
        let mut picked: Vec<_> = picked.map(|(index, entry)| (entry.post, index)).collect();
        picked.sort_unstable();
        picked.into_iter().map(|(_, index)| self.remove(Ticket(index as u32))).collect()
    }
}
