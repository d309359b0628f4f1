//! Receives that wait for a message.

use slab::Slab;

use super::chains::Chains;
use super::{EXACT, SHAPES, Ticket, in_shape, shape_of};
use crate::Envelope;

/// Receives, each carrying an `R`.
pub struct Posted<R> {
    entries: Slab<Entry<R>>,
    chains: Chains,
    /// How many entries have each shape. The exact ones are not counted.
    wildcards: [u32; SHAPES],
    posts: u64,
}

struct Entry<R> {
    receive: R,
    envelope: Envelope,
    /// Orders entries across chains.
    post: u64,
    next: Ticket,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self { entries: Slab::new(), chains: Chains::default(), wildcards: [0; SHAPES], posts: 0 }
    }
}

impl<R> Posted<R> {
    /// Adds a receive, behind all that are there.
    #[inline(always)]
    pub fn post(&mut self, envelope: Envelope, receive: R) -> Ticket {
        self.posts += 1;
        let entry = Entry { receive, envelope, post: self.posts, next: Ticket::NONE };
        let ticket = Ticket(self.entries.insert(entry) as u32);
        let before = self.chains.append(envelope, ticket);
        if before != Ticket::NONE {
            self.entries[before.index()].next = ticket;
        }
        if shape_of(envelope) != EXACT {
            self.wildcards[shape_of(envelope)] += 1;
        }
        ticket
    }

    /// Removes the earliest receive that a message with `envelope` matches.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<R> {
        if self.wildcards != [0; SHAPES] {
            return self.take_among_wildcards(envelope);
        }
        let chain = self.chains.get(envelope)?;
        let entry = self.entries.try_remove(chain.first.index())?;
        chain.first = entry.next;
        Some(entry.receive)
    }

    #[inline(never)]
    fn take_among_wildcards(&mut self, envelope: Envelope) -> Option<R> {
        let earliest = (0..SHAPES)
            .filter(|&shape| shape == EXACT || self.wildcards[shape] > 0)
            .filter_map(|shape| self.chains.first(in_shape(envelope, shape)))
            .min_by_key(|ticket| self.entries[ticket.index()].post)?;
        Some(self.remove(earliest))
    }

    /// Removes one receive, in time that grows with those before it that have the same envelope.
    pub fn remove(&mut self, ticket: Ticket) -> R {
        let entry = self.entries.remove(ticket.index());
        if shape_of(entry.envelope) != EXACT {
            self.wildcards[shape_of(entry.envelope)] -= 1;
        }
        let chain = self.chains.get(entry.envelope).expect("an entry is in a chain");
        if chain.first == ticket {
            chain.first = entry.next;
            return entry.receive;
        }
        let mut before = chain.first;
        while self.entries[before.index()].next != ticket {
            before = self.entries[before.index()].next;
        }
        self.entries[before.index()].next = entry.next;
        if chain.last == ticket {
            chain.last = before;
        }
        entry.receive
    }

    /// Removes every receive that `picks` accepts, earliest first.
    pub fn remove_all(&mut self, picks: impl Fn(&R) -> bool) -> Vec<R> {
        let picked = self.entries.iter().filter(|(_, entry)| picks(&entry.receive));
        let mut picked: Vec<_> = picked.map(|(index, entry)| (entry.post, index)).collect();
        picked.sort_unstable();
        picked.into_iter().map(|(_, index)| self.remove(Ticket(index as u32))).collect()
    }
}
